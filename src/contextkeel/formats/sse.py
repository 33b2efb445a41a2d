"""Server-sent events, framed on bytes so that no character is ever split or taken for a line end."""

from codecs import BOM_UTF8

from contextkeel.formats.stream import Framing
from contextkeel.jsonio import Json, dumps


class Sse(Framing):
    """CR and CRLF become LF."""

    content_type, keep_alive, separator = "text/event-stream", b": keep-alive\n\n", b"\n\n"

    def __init__(self) -> None:
        self._pending = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr or b"\r" in chunk:
            chunk = self._with_plain_line_ends(chunk)
        if self._pending:
            searched = len(self._pending) - 1
            self._pending += chunk
            if self._pending.find(b"\n\n", searched) < 0:
                return []
            chunk = bytes(self._pending)
        events = chunk.split(b"\n\n")
        self._pending[:] = events.pop()
        return events

    @property
    def rest(self) -> bytes:
        return bytes(self._pending)

    @staticmethod
    def data_of(frame: bytes) -> bytes:
        if frame[:6] == b"data: " and b"\n" not in frame:
            return frame[6:]
        head, _, last = frame.rpartition(b"\n")
        if last.startswith(b"data: ") and b"data:" not in head:
            return last[6:]
        lines = frame.removeprefix(BOM_UTF8).split(b"\n")
        return b"\n".join(line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:"))

    def _with_plain_line_ends(self, chunk: bytes) -> bytes:
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def write(payload: Json, name: str | None = None) -> bytes:
    """One event, without its blank line."""
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + dumps(payload)
