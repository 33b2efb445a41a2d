"""One tenant's file, as a writer sees it.

Processes share it without a lock: each frame is one appending write, and a writer knows only what it has read back.
Two that store the same piece at the same moment waste its bytes, and nothing more.
"""

import errno
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path

from contextkeel.traces.bodies import BodyIndex
from contextkeel.traces.pieces import Pieces
from contextkeel.traces.stored import Body, Frame, Header, TurnPart, framed, frames_in

_OPENING_BYTES = 24  # enough to hold the first header's nonce


class FileGone(Exception):
    """It was evicted, forgotten or removed by hand."""


class TraceFile:
    def __init__(self, path: Path, tenant: str, make_room: Callable[[int], None]) -> None:
        self.path, self.size, self._largest_frame = path, 0, 0
        self._make_room, self._bodies, self._opening, self._has_header = make_room, BodyIndex(), b"", False
        with self._opened(os.O_CREAT) as stream:
            if not self._has_header:
                self._append(stream, Header(secrets.token_bytes(8), tenant.encode(errors="surrogatepass")))

    def has_grown_by(self, size: int) -> bool:
        """Beyond its largest request, which the next file would have to hold again."""
        return self.size - self._largest_frame > size

    def add(self, bodies: list[Pieces], part: TurnPart) -> None:
        with self._opened() as stream:
            for pieces in bodies:
                if pieces.id not in self._bodies:
                    self._append(stream, self._bodies.encoded(pieces))
            self._append(stream, part)

    @contextmanager
    def _opened(self, flags: int = 0) -> Iterator[FileIO]:
        """Never held open, so that deleting it frees its space."""

        def open_private(path: str, usual: int) -> int:
            return os.open(path, usual | flags | os.O_APPEND | getattr(os, "O_NOFOLLOW", 0), 0o600)

        try:
            stream = FileIO(self.path, "r+", opener=open_private)
        except FileNotFoundError:
            raise FileGone from None
        with stream:
            if not self._opening and os.name == "posix" and os.fstat(stream.fileno()).st_uid != os.geteuid():
                raise PermissionError(errno.EACCES, "A file in it is another user's")
            if not (opening := stream.read(_OPENING_BYTES)).startswith(self._opening):
                raise FileGone
            self._opening = opening
            self._catch_up(stream)
            yield stream

    def _catch_up(self, stream: FileIO) -> None:
        start = stream.seek(self.size)
        for frame, end in frames_in(stream.readall()):
            self._largest_frame, self.size = max(self._largest_frame, start + end - self.size), start + end
            self._has_header |= isinstance(frame, Header)
            if isinstance(frame, Body):
                self._bodies.add(frame)

    def _append(self, stream: FileIO, frame: Frame) -> None:
        self._make_room(len(data := framed(frame)))
        if stream.write(data) != len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if not os.fstat(stream.fileno()).st_nlink:
            raise FileGone
        if not self._opening:
            stream.seek(0)
            self._opening = stream.read(_OPENING_BYTES)
        self._catch_up(stream)
