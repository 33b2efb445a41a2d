"""One JSON object a line, framed on bytes so that no character is ever split or taken for a line end."""

from contextkeel.formats.stream import Framing


class Ndjson(Framing):
    """Blank lines are left out, since clients parse every line."""

    content_type, keep_alive, separator = "application/x-ndjson", b"", b"\n"

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        *lines, last = chunk.split(b"\n")
        if lines and self._pending:
            lines[0] = bytes(self._pending) + lines[0]
            self._pending.clear()
        self._pending += last
        return list(filter(None, map(bytes.strip, lines)))

    @property
    def rest(self) -> bytes:
        return bytes(self._pending)

    @staticmethod
    def data_of(frame: bytes) -> bytes:
        return frame
