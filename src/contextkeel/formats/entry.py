"""A message of any wire format, as the rest of contextkeel sees it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Role = Literal["system", "user", "assistant", "tool"]


class Media(NamedTuple):
    label: str
    tokens: int


class ToolResult(NamedTuple):
    call_id: str
    text: str
    failed: bool = False
    name: str = ""  # the tool's, where a result states it


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str
    kind: str = ""  # the format's own name for this sort of call

    @property
    def is_function(self) -> bool:
        """Whether its arguments are JSON that the model wrote."""
        return self.kind in ("", "function", "function_call")


@dataclass(slots=True, kw_only=True)
class Entry:
    role: Role
    text: str = ""
    name: str = ""  # the speaker's
    calls: list[ToolCall] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)
    hosted: list[tuple[ToolCall, ToolResult]] = field(default_factory=list)  # tools that the provider ran
    media: list[Media] = field(default_factory=list)
    unquoted: str = ""  # reasoning and unknown blocks: counted, never put in a record
    doubtful_text: str = ""  # the part of `text` that a server may leave out
    sealed_tokens: int = 0  # an estimate for encrypted content
    turn_tokens: int = 0  # the same for what is read only until the user speaks again
    is_piece: bool = False  # its text goes straight on from that of the reply's message before it
    bound: bool = False  # holds reasoning that is signed together with everything before it
    needs_next: bool = False  # valid only directly before another item of the same reply
    needs_previous: bool = False  # goes on with work that the step before it left open
    disordered: bool = False  # something stands before its results
    carried: bool = False  # opaque state that every view must hold
    restarts: bool = False  # the provider ignores all messages before it
    loads: list[str] = field(default_factory=list)  # deferred tools that it brings into the prompt

    @property
    def full_text(self) -> str:
        """All that a model can read and a record may quote."""
        calls = [*self.calls, *(call for call, _ in self.hosted)]
        results = [*self.results, *(result for _, result in self.hosted)]
        parts = [self.text, *(f"{call.name} {call.arguments}" for call in calls), *(result.text for result in results)]
        return "\n".join(filter(None, parts))
