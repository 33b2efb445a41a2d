"""Whether a provider would accept a request body."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from contextkeel.jsonio import Json, dumps, loads
from contextkeel.testing import anthropic, chat, converse, gemini, ollama, responses, signatures
from contextkeel.testing.counting import Part, parts_of
from contextkeel.testing.faults import Fault
from contextkeel.testing.rules import FormatName, Rules
from contextkeel.testing.script import BilledReply


class Api(Protocol):
    PING: bytes
    STREAM_TYPE: str

    def countable(self, body: Json) -> Json:
        """The prompt and the output cap in the field names of Chat, Responses or Messages."""

    def problems(self, body: Json, rules: Rules) -> Iterator[str]: ...
    def thinks(self, body: Json, rules: Rules) -> bool: ...
    def overflow_message(self, window: int, tokens: int, cap: int) -> str: ...
    def error(self, fault: Fault) -> tuple[int, Json]: ...
    def error_event(self, body: Json, position: int) -> bytes: ...
    def whole(self, turn: BilledReply, rules: Rules) -> Json: ...
    def events(self, turn: BilledReply, rules: Rules) -> Iterator[bytes]: ...


APIS: dict[FormatName, Api] = {
    "chat": chat,
    "anthropic": anthropic,
    "responses": responses,
    "converse": converse,
    "gemini": gemini,
    "ollama": ollama,
}
_WINDOW_IS_FOR_INPUT = ("gemini",)
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document")


@dataclass(kw_only=True)
class Verdict:
    format: FormatName
    problems: list[str]
    tokens: int = 0
    overflows: bool = False
    parts: list[Part] = field(default_factory=list, repr=False)
    countable: Json = field(default_factory=dict, repr=False)

    @property
    def ok(self) -> bool:
        return not self.problems


def judge(body: Json, format: FormatName | None = None, **rules: Any) -> Verdict:
    """Judge a body without sending it. `rules` are the fields of `Rules`; the format is guessed if not given."""
    body = loads(dumps(body))
    return examine(body, format or _guess_format(body), Rules(**rules))


def sign_thinking(body: Json) -> Json:
    """A copy of a recorded or hand-written request, with its thinking signed as the simulator would have."""
    return converse.sign_reasoning(body) if converse.is_own(body) else signatures.sign_thinking(body)


def examine(body: Json, format: FormatName, rules: Rules, model: str | None = None) -> Verdict:
    api, rules = APIS[format], rules_for(body, format, rules)
    for name in ("reasoning", "thinking", "stream_options"):
        if not isinstance(body.get(name), dict | None):
            return Verdict(format=format, problems=[f"Invalid type for '{name}': expected an object."])
    try:
        problems, countable = (
            list(api.problems({**body, "model": model} if model else body, rules)),
            api.countable(body),
        )
        parts, cap = parts_of(countable), output_cap(countable)
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
        cause = f"the field {error} is required" if isinstance(error, KeyError) else str(error)
        return Verdict(format=format, problems=[f"Malformed request: {cause}."])
    tokens = total(parts, rules)
    window = rules.window_of(model or body.get("model") or body.get("modelId", ""))
    needed = tokens + cap if rules.cap_counts and format not in _WINDOW_IS_FOR_INPUT else tokens
    overflows = window is not None and needed > window and not rules.truncate_silently
    if window is not None and overflows:
        problems.append(api.overflow_message(window, tokens, cap))
    return Verdict(
        format=format, problems=problems, tokens=tokens, overflows=overflows, parts=parts, countable=countable
    )


def rules_for(body: Json, format: FormatName, rules: Rules) -> Rules:
    return ollama.rules_for(body, rules) if format == "ollama" else rules


def total(parts: list[Part], rules: Rules) -> int:
    return round(sum(part.tokens for part in parts) * rules.token_ratio)


def output_cap(body: Json) -> int:
    return int(body.get("max_completion_tokens") or body.get("max_output_tokens") or body.get("max_tokens") or 0)


def _guess_format(body: Json) -> FormatName:
    if "contents" in body:
        return "gemini"
    if "messages" not in body:
        return "responses"
    if converse.is_own(body):
        return "converse"
    if body.keys() & {"options", "keep_alive", "think", "truncate"}:
        return "ollama"
    blocks = [
        block
        for message in body["messages"] or ()
        if isinstance(message, dict) and isinstance(message.get("content"), list)
        for block in message["content"]
        if isinstance(block, dict)
    ]
    is_anthropic = (
        "system" in body
        or any("input_schema" in tool for tool in body.get("tools") or ())
        or any(block.get("type") in _ANTHROPIC_BLOCKS or "cache_control" in block for block in blocks)
        or ("max_tokens" in body and str(body.get("model")).startswith("claude"))
    )
    return "anthropic" if is_anthropic else "chat"
