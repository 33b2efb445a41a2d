"""What streaming needs of a wire format: its framing, what each event is, and how two streams are joined."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar

from contextkeel.formats.reply import MISSHAPEN
from contextkeel.jsonio import Json, loads


class EventKind(Enum):
    PING = auto()
    FRAME = auto()  # structure that says nothing alone
    CLOSE = auto()  # the end of a block
    TEXT = auto()
    THOUGHT = auto()
    OPAQUE = auto()  # other content, such as audio or a hosted tool at work
    CALL = auto()
    STOP = auto()
    END = auto()
    ERROR = auto()


@dataclass(slots=True)
class StreamEvent:
    kind: EventKind
    raw: bytes  # one frame
    text: str = ""
    block: int | None = None


class Framing(ABC):
    """Cuts one byte stream into frames."""

    content_type: ClassVar[str]
    keep_alive: ClassVar[bytes]  # what a client skips between two frames; empty if there is no such thing
    separator: ClassVar[bytes]

    @abstractmethod
    def feed(self, chunk: bytes) -> list[bytes]:
        """The frames that `chunk` completes, each without its separator."""

    @property
    @abstractmethod
    def rest(self) -> bytes: ...

    @staticmethod
    @abstractmethod
    def data_of(frame: bytes) -> bytes:
        """The frame's JSON, or nothing."""

    @classmethod
    def payload_of(cls, frame: bytes) -> Any:
        return loads(cls.data_of(frame))

    @classmethod
    def joined(cls, frames: Iterable[bytes]) -> bytes:
        return cls.separator.join([*frames, b""])


class StreamParser(ABC):
    """Says what each event of one stream is, and puts together the body that a whole reply would have had."""

    framing: ClassVar[type[Framing]]

    def read(self, raw: bytes) -> StreamEvent:
        data = self.framing.data_of(raw)
        if not data:
            return StreamEvent(EventKind.PING, raw)
        if data.startswith(b"[DONE]"):
            return self.read_sentinel(raw)
        try:
            event = self.read_event(loads(data), raw)
            return event if isinstance(event.text, str) else StreamEvent(EventKind.OPAQUE, raw)
        except MISSHAPEN:
            return StreamEvent(EventKind.OPAQUE, raw)
        except (ValueError, RecursionError):
            return StreamEvent(EventKind.ERROR, raw)

    def is_end_marker(self, raw: bytes) -> bool:
        """For a frame seen alone, without those before it."""
        return self.framing.data_of(raw) == b"[DONE]" or self.read(raw).kind is EventKind.END

    @abstractmethod
    def read_event(self, event: Json, raw: bytes) -> StreamEvent: ...

    @abstractmethod
    def body(self) -> Json:
        """Of the events so far."""

    def read_sentinel(self, raw: bytes) -> StreamEvent:
        return StreamEvent(EventKind.PING, b":")  # passed on, it would end the client's stream early

    def missing_end(self) -> bytes | None:
        """The end marker, if the model has finished and nothing else is missing. Empty in a format without one."""
        return None


class Splice(ABC):
    """Rewrites a second stream so that it reads as the rest of the one that the client has begun."""

    thoughts_are_signed = True

    @abstractmethod
    def __init__(self, delivered: list[Json], request: Json) -> None: ...

    @abstractmethod
    def resume(self, event: Json, text: str) -> Json:
        """`event` carrying `text` alone. Its block goes on with the client's open one."""

    @abstractmethod
    def follow(self, block: int | None) -> None:
        """The client's last block is closed, and `block` of the second stream comes next."""

    @abstractmethod
    def rewrite(self, event: Json) -> Json: ...
