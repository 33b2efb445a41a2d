"""What a test tells the model to say, and the record of what it was asked."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from contextkeel.jsonio import Json, as_text
from contextkeel.testing.counting import messages_read, texts_in
from contextkeel.testing.faults import Fault
from contextkeel.testing.rules import FormatName


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    """A string is sent as it is, valid JSON or not."""
    _: KW_ONLY
    id: str | None = None
    kind: Literal["function", "custom", "tool_search"] = "function"
    """Only Responses tells these apart. A custom call's arguments are its free text."""
    namespace: str | None = None

    @property
    def arguments_text(self) -> str:
        return self.arguments if isinstance(self.arguments, str) else as_text(self.arguments)


@dataclass(frozen=True)
class Reply:
    text: str = ""
    _: KW_ONLY
    calls: Sequence[Call] = ()
    reasoning: str | None = None
    compaction: str | None = None
    """A summary that the provider puts in place of the history. Chat has no such thing."""
    stop: str | None = None
    """"length" and "content_filter" are put in each format's words; any other reason is sent as it is."""
    usage: bool = True
    input_tokens: int | None = None
    """Reported in place of the true count."""


@dataclass(kw_only=True)
class Request:
    method: str
    path: str
    query: str
    headers: dict[str, str]
    raw: bytes = field(repr=False)
    body: Json = field(default_factory=dict, repr=False)
    number: int = 0
    format: FormatName = "chat"
    route: Literal["reply", "count", "models", "load", "unknown"] = "unknown"
    model: str = ""
    tokens: int = 0
    cached_tokens: int = 0
    truncated: bool = False
    """Whether a part of the input was dropped without a word."""
    problems: list[str] = field(default_factory=list)
    status: int | None = None
    reply: Reply | None = None
    fault: Fault | None = None
    disconnected: bool = False
    stream: bool = False
    countable: Json = field(default_factory=dict, repr=False)
    """The body in the field names that counting knows."""

    @property
    def refused(self) -> str | None:
        """What is wrong with the request itself. A scripted fault is not a refusal."""
        return self.problems[0] if self.problems else None

    @property
    def text(self) -> str:
        """Everything the model reads apart from tool schemas, whatever the format."""
        body = self.countable
        conversation = [body.get("system"), body.get("instructions"), messages_read(body)]
        return "\n".join(text for text in texts_in(conversation) if text)


@dataclass(kw_only=True)
class BilledReply:
    """A reply with all that a format needs to write it."""

    request: Request
    reply: Reply
    input_tokens: int
    output_tokens: int
    finishes: bool

    def calls(self, prefix: str) -> list[tuple[str, Call]]:
        number = self.request.number
        return [(call.id or f"{prefix}_{number}_{index}", call) for index, call in enumerate(self.reply.calls)]
