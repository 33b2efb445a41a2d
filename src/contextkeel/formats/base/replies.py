"""Reading and rewriting replies, whole and streamed."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from contextkeel.formats import sse
from contextkeel.formats.reply import MISSHAPEN, Dropped, ModelReply, Stop
from contextkeel.formats.stream import Framing, Splice, StreamEvent, StreamParser
from contextkeel.jsonio import Json, loads


class Replies(ABC):
    parser: ClassVar[type[StreamParser]]
    splice: ClassVar[type[Splice]]

    def parse_reply(self, body: bytes | Json) -> ModelReply:
        try:
            return self.read_reply(loads(body) if isinstance(body, bytes) else body)
        except (ValueError, RecursionError, *MISSHAPEN):
            return ModelReply(stop=Stop.FAILED)

    @abstractmethod
    def read_reply(self, body: Json) -> ModelReply:
        """The one parser of replies. A stream's `parser` puts together a body for it."""

    @abstractmethod
    def is_reply(self, body: Json) -> bool: ...

    @abstractmethod
    def without_calls(self, payload: Json, dropped: Dropped) -> Json:
        """A reply or one of its events, without some of the calls that the client was to run."""

    @abstractmethod
    def opening_with(self, body: Json, text: str) -> Json:
        """A whole reply, with `text` before its own."""

    def error_body(self, status: int, code: str, message: str) -> Json:
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    # Streams

    def reworded(self, error: bytes, message: str) -> Json | None:
        """The provider's error with its codes and another message, if it has the usual shape."""
        try:
            parsed = loads(error)
            return {**parsed, "error": {**parsed["error"], "message": message}}
        except (ValueError, RecursionError, *MISSHAPEN):
            return None

    def error_headers(self, body: Json) -> dict[str, str]:
        """For a response with this `error_body`."""
        return {}

    @property
    def framing(self) -> type[Framing]:
        return self.parser.framing

    def frame(self, payload: Json) -> bytes:
        return sse.write(payload, payload.get("type"))

    def payload_of(self, event: StreamEvent) -> Json:
        """An event as a splice needs it."""
        payload: Json = self.framing.payload_of(event.raw)
        return payload

    @abstractmethod
    def events_of(self, body: Json) -> Iterator[Json]:
        """A whole reply as the events that would have streamed it, for a server that ignores the wish for a stream."""

    def moved_up(self, event: Json, blocks: int) -> Json:
        """`event` after so many blocks before it were dropped, where a client cannot cope with a gap."""
        return event

    def error_frame(self, status: int, code: str, message: str) -> bytes:
        """An event on which the official SDKs raise."""
        return self.frame(self.error_body(status, code, message))
