"""A trace folder as conversations, turns and calls. Bodies are rebuilt only when they are asked for."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from contextkeel.errors import StoreError
from contextkeel.events import Event
from contextkeel.jsonio import loads
from contextkeel.traces import stored
from contextkeel.traces.bodies import Bodies
from contextkeel.traces.folder import Listed, folder_at, trace_files
from contextkeel.traces.lineage import in_conversations
from contextkeel.traces.writer import writer_for


@dataclass(kw_only=True)
class _Request:
    time: float  # Unix time
    url: str  # without its query
    is_masked: bool  # the body held a key, which asterisks have replaced
    _bodies: Bodies = field(repr=False)
    _body_id: bytes = field(repr=False)

    @property
    def body(self) -> bytes:
        return self._bodies.rebuilt(self._body_id)


@dataclass(kw_only=True)
class TracedCall(_Request):
    """A request that went out."""

    purpose: str  # "reply", "notes", "counting" or "look-up"; "fit" for what `Keel.fit` gave
    status: int | None = None


@dataclass(kw_only=True)
class TracedTurn(_Request):
    """A request that came in, and all that was done for it."""

    tenant: str
    format: str
    model: str
    calls: list[TracedCall] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    status: int | None = None  # the one that the client got
    seconds: float | None = None  # None if it had not ended
    _lineage: stored.Lineage | None = field(default=None, repr=False)

    @property
    def messages(self) -> int | None:
        """How many its history has, without the system prompt. None for a request that could not be read."""
        return self._lineage.messages if self._lineage else None

    @property
    def was_answered(self) -> bool:
        return self.status < 300 if self.status else any(call.purpose == "fit" for call in self.calls)

    @property
    def view(self) -> TracedCall | None:
        """The last request for the reply. None if nothing could be sent."""
        return next((call for call in reversed(self.calls) if call.purpose in ("reply", "fit")), None)


@dataclass(kw_only=True)
class TracedConversation:
    number: int  # from 1, in the order in which they began
    tenant: str
    turns: list[TracedTurn]


def read_trace(folder: str | os.PathLike[str]) -> list[TracedConversation]:
    """All that the folder holds now, while others may go on writing to it. Raises `StoreError`."""
    writer_for(path := folder_at(folder)).wait()
    try:
        turns = sorted((turn for file in trace_files(path) for turn in _turns_in(file)), key=lambda turn: turn.time)
    except OSError as error:
        raise StoreError(f"Cannot read the trace {folder}: {error.strerror}.") from None
    groups = in_conversations([((t.tenant, t.format), t._lineage, t.was_answered) for t in turns])
    return [
        TracedConversation(number=number, tenant=turns[places[0]].tenant, turns=[turns[place] for place in places])
        for number, places in enumerate(groups, 1)
    ]


def _turns_in(file: Listed) -> Iterator[TracedTurn]:
    if file.version > stored.VERSION:
        raise StoreError(f"{file.path} has format {file.version}, newer than this version reads. Upgrade contextkeel.")
    bodies, tenant, notes = Bodies(), None, dict[bytes, list[stored.Note]]()
    for frame, _ in stored.frames_in(_content(file.path)):
        match frame:
            case stored.Header():
                tenant = frame.tenant.decode(errors="surrogatepass")
            case stored.Body():
                bodies.add(frame)
            case stored.TurnPart():
                notes.setdefault(frame.turn, []).extend(frame.notes)
    for came, *later in notes.values():
        named = [note.body for note in (came, *later) if isinstance(note, stored.Came | stored.Sent)]
        if isinstance(came, stored.Came) and tenant is not None and all(body in bodies for body in named):
            yield _turn(came, later, tenant, bodies)


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:  # it has just been evicted
        return b""


def _turn(came: stored.Came, later: list[stored.Note], tenant: str, bodies: Bodies) -> TracedTurn:
    turn = TracedTurn(
        time=came.time,
        url=came.url,
        is_masked=came.is_masked,
        tenant=tenant,
        format=came.format,
        model=came.model,
        _bodies=bodies,
        _body_id=came.body,
    )
    for note in later:
        match note:
            case stored.Lineage():
                turn._lineage = note
            case stored.Sent(time, purpose, url, body, is_masked):
                url = url or came.url
                turn.calls.append(
                    TracedCall(time=time, url=url, is_masked=is_masked, purpose=purpose, _bodies=bodies, _body_id=body)
                )
            case stored.Answered(sent_at, status):
                for call in [call for call in turn.calls if call.time == sent_at][-1:]:
                    call.status = status
            case stored.Happened(kind, model, details):
                turn.events.append(Event(kind, tenant, model, loads(details)))
            case stored.Ended(time, ended_with):
                turn.status, turn.seconds = ended_with, time - came.time
    return turn
