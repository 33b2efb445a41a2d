"""Turns what was noted of a request into frames in the right file, within the folder's limit."""

import errno
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from contextkeel.events import Event, Events, Target
from contextkeel.jsonio import dumps
from contextkeel.traces import folder
from contextkeel.traces.file import FileGone, TraceFile
from contextkeel.traces.keys import bare_url, keys_of_call, masked
from contextkeel.traces.pieces import Pieces, Splitter
from contextkeel.traces.stored import Came, Happened, Note, Sent, TurnPart

FILES_IN_A_FOLDER = 8  # of one tenant who fills it alone
MOST_KNOWN_FILES = 256
# Each process measures the folder whenever it has written one share of the limit, and then leaves some shares free.
SHARES, FREE_SHARES = 256, 16


class Unwritten(NamedTuple):
    """A note whose body has yet to be stored, and whose URL may still hold a key."""

    note: Came | Sent
    body: bytes
    headers: Mapping[str, str]
    other_keys: Iterable[str] = ()


@dataclass(slots=True)
class UnwrittenTurn:
    id: bytes
    target: Target
    events: Events
    max_bytes: int
    keys: set[str]
    notes: deque[Note | Unwritten | Event] = field(default_factory=deque)
    url: str = ""
    file: TraceFile | None = None  # all of a turn goes to one file, so that it is evicted whole
    is_lost: bool = False


class Appender:
    def __init__(self, path: Path) -> None:
        self._folder, self._max_bytes, self._may_write = path, 0, 0
        self._files: dict[str, TraceFile] = {}  # by tenant, the one used last at the end
        self._came, self._sent = Splitter(), Splitter()  # apart, so that each body follows one of its own kind
        self._has_written, self.was_removed = False, False

    def write(self, turn: UnwrittenTurn) -> None:
        self._max_bytes = turn.max_bytes
        notes = [turn.notes.popleft() for _ in range(len(turn.notes))]
        if turn.is_lost or not notes:
            return
        for each in notes:
            if isinstance(each, Unwritten):
                turn.keys.update(keys_of_call(each.note.url, each.headers), each.other_keys)
        bodies: list[Pieces] = []
        part = TurnPart(turn.id, [self._stored(note, turn, bodies) for note in notes])
        if turn.file:
            with suppress(FileGone):  # the rest of a turn goes the way of its start
                turn.file.add(bodies, part)
        else:
            turn.file = self._begin(turn.target.tenant, bodies, part)

    def _stored(self, unwritten: Note | Unwritten | Event, turn: UnwrittenTurn, bodies: list[Pieces]) -> Note:
        if isinstance(unwritten, Event):
            return Happened(unwritten.kind, _text(unwritten.model, turn), dumps(dict(unwritten.data)))
        if not isinstance(unwritten, Unwritten):
            return unwritten
        note, body = unwritten.note, masked(unwritten.body, turn.keys)
        if not (bodies and bodies[-1].body == body):
            bodies.append((self._came if isinstance(note, Came) else self._sent).split(body))
        url = _text(bare_url(note.url), turn)
        if isinstance(note, Came):
            note, turn.url = replace(note, model=_text(turn.target.model, turn)), url
        elif url == turn.url:
            url = ""
        return replace(note, url=url, body=bodies[-1].id, is_masked=body != unwritten.body)

    def _begin(self, tenant: str, bodies: list[Pieces], part: TurnPart) -> TraceFile:
        for _ in range(3):  # the file that we knew may be gone, and making room may evict the newest that is left
            with suppress(FileGone):
                file = self._files.pop(tenant, None)
                if not file or self._is_full(file):
                    file = self._newest_file(tenant)
                file.add(bodies, part)
                self._files[tenant] = file
                if len(self._files) > MOST_KNOWN_FILES:
                    del self._files[next(iter(self._files))]
                return file
        raise OSError(errno.EFBIG, "A request does not fit in trace_max_bytes")

    def _newest_file(self, tenant: str) -> TraceFile:
        self.was_removed |= self._has_written and not self._folder.exists()
        folder.make_private(self._folder)
        self._has_written = True
        number = max((file.number for file in folder.trace_files(self._folder, tenant)), default=1)
        file = TraceFile(folder.path_of(self._folder, tenant, number), tenant, self._make_room)
        if self._is_full(file):
            return TraceFile(folder.path_of(self._folder, tenant, number + 1), tenant, self._make_room)
        return file

    def _is_full(self, file: TraceFile) -> bool:
        return file.has_grown_by(self._max_bytes // FILES_IN_A_FOLDER)

    def _make_room(self, size: int) -> None:
        share = self._max_bytes // SHARES
        if size > self._may_write:
            if (room := self._max_bytes - FREE_SHARES * share - size) < 0:
                raise OSError(errno.EFBIG, "A request does not fit in trace_max_bytes")
            folder.shrink_to(self._folder, room)
            self._may_write = share + size
        self._may_write -= size


def _text(text: str, turn: UnwrittenTurn) -> str:
    return masked(text.encode(errors="replace"), turn.keys).decode()
