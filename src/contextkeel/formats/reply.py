"""A model's reply, in any wire format."""

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from contextkeel.formats.entry import ToolCall
from contextkeel.jsonio import Json, loads

MISSHAPEN = (AttributeError, LookupError, TypeError)
"""What reading JSON of an unexpected shape raises."""


class Usage(NamedTuple):
    input_tokens: int  # cached ones included
    output_tokens: int = 0
    cached_tokens: int = 0


class Dropped(NamedTuple):
    """Some of a reply's calls."""

    positions: Collection[int]
    names: Collection[str]


class Stop(Enum):
    FINISHED = auto()
    PAUSED = auto()  # the provider goes on when the reply is sent back
    CUT_OFF = auto()  # by the output cap or the window
    FILTERED = auto()  # or refused
    FAILED = auto()  # an error in place of a reply
    UNCLEAR = auto()


@dataclass(slots=True, kw_only=True)
class ModelReply:
    stop: Stop
    messages: list[Json] = field(default_factory=list)  # as they go back into the history
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)  # those that the client is to run
    has_more: bool = False  # such as audio, readable reasoning, or a hosted tool's work
    has_broken_call: bool = False  # the provider says that the model failed to write one
    is_unfinished: bool = False  # it says that more is to come
    is_resumable: bool = False  # though cut off, its calls are whole, and a token goes on from them
    usage: Usage | None = None
    id: str = ""
    model: str = ""
    stop_reason: str = ""  # in the format's own words

    @property
    def was_interrupted(self) -> bool:
        return self.stop in (Stop.CUT_OFF, Stop.FILTERED)

    @property
    def is_empty(self) -> bool:
        return not (self.text.strip() or self.calls or self.has_more)


def count(value: object) -> int:
    return value if type(value) is int and value > 0 else 0


def error_message(body: bytes) -> str:
    """The sentence in an error body, or the start of the body."""
    try:
        parsed = loads(body)
        error = parsed.get("response", parsed).get("error") or parsed
        return str(error if isinstance(error, str) else error["message"])[:2000]
    except (ValueError, RecursionError, *MISSHAPEN):
        return body[:500].decode(errors="replace")
