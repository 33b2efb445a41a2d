"""One streamed reply as the client sees it, however many upstream calls it takes.

Text goes out as it comes. Events that only give structure wait for the content after them, and everything from the
first tool call on waits for the end marker. So when a stream breaks, the client has either nothing or an open block
of text, which a second stream can go on with.
"""

from contextkeel.formats import Format
from contextkeel.formats.parts import paragraphs
from contextkeel.formats.reply import MISSHAPEN, Dropped, ModelReply, Stop
from contextkeel.formats.stream import EventKind, Splice, StreamEvent
from contextkeel.jsonio import Json, loads
from contextkeel.streaming.seam import Approach, Seam, Unjoinable

_LIVE = (EventKind.TEXT, EventKind.THOUGHT, EventKind.OPAQUE)
_ENDINGS = (EventKind.STOP, EventKind.END)
_NOT_OF_THE_REPLY = (EventKind.PING, EventKind.ERROR)
_AFTER_THOUGHTS = (EventKind.TEXT, EventKind.CALL, *_ENDINGS)


class Relay:
    def __init__(self, format: Format, request: Json, *, buffered: bool) -> None:
        self._format, self._request, self._buffered = format, request, buffered
        self._delivered: list[StreamEvent] = []
        self._closing: list[StreamEvent] | None = (
            None  # what closes the client's open block, if a broken stream got so far
        )
        self._delivered_lately = False
        self._earlier: list[StreamEvent] = []  # what the client has of replies that ended in a recall
        self.broken_id = ""  # of the stream that the client began with, once that has broken
        self.begin(Approach.START_OVER)

    def begin(self, approach: Approach) -> None:
        """Start on the next upstream stream."""
        if self._delivered_lately:
            self.broken_id = self.broken_id or self.reply.id
            self._closing, self._delivered_lately = self._closing_events(self._waiting), False
        self._framer, self._parser = self._format.framing(), self._format.parser()
        self._waiting: list[StreamEvent] = []
        self._ready = 0  # how many of the waiting events may go out
        self._holding, self._pings = self._buffered, b""
        self._splice: Splice | None = None
        self._seam = Seam(self._said(self._delivered[-1].kind), approach) if self._delivered else None
        self._is_opening = bool(self._earlier) and not self._delivered  # the next reply must follow those
        if self._is_opening:
            self._splice = self._splice_after([])
        self._has_spoken = bool(self.text)
        self._skipping = False  # past reasoning that differs from what the client has
        self.ended = False
        self.error: bytes | None = None
        self.progress = 0  # grows with every event that carries content

    @property
    def reply(self) -> ModelReply:
        """Of the newest upstream stream, so far."""
        try:
            return self._format.parse_reply(self._parser.body())
        except (ValueError, RecursionError, *MISSHAPEN):  # pieces that do not add up
            return ModelReply(stop=Stop.FAILED)

    @property
    def started(self) -> bool:
        return bool(self._delivered)

    @property
    def text(self) -> str:
        """The answer text that the client has."""
        return self._said(EventKind.TEXT)

    @property
    def has_ready(self) -> bool:
        """Blank text alone opens no stream, so that an answer of nothing else can still be asked for again."""
        if not self._ready or self._delivered:
            return self._ready > 0
        return any(e.text.strip() or e.kind is not EventKind.TEXT for e in self._waiting if e.kind in _LIVE)

    @property
    def can_go_on(self) -> bool:
        kind = self._delivered[-1].kind
        return kind is EventKind.TEXT or (kind is EventKind.THOUGHT and not self.text)

    @property
    def unframed(self) -> bytes:
        return self._framer.rest

    def feed(self, chunk: bytes) -> None:
        """Raises `Unjoinable` when a second stream does not go on from the first."""
        read, text = self._parser.read, EventKind.TEXT
        for raw in self._framer.feed(chunk):
            event = read(raw)
            if event.kind is text and not (self._seam or self._splice or self._holding):  # nearly every event
                self._waiting.append(event)
                self._ready = len(self._waiting)
                self.progress += 1
            elif not self._take(event):
                return

    def feed_end(self) -> None:
        """The upstream has no more to say. The reply may still be whole."""
        last = self._parser.read(self.unframed.strip()) if self.unframed else None
        marker = self._parser.missing_end()
        if last and last.kind not in _NOT_OF_THE_REPLY and (last.kind is EventKind.END or marker is not None):
            self._take(last)  # it lacks only its separator
        if marker is not None and not self.ended:
            self._take(StreamEvent(EventKind.END, marker))

    def feed_whole(self, body: bytes) -> None:
        """Take a plain body as if it had been streamed, if it is a reply."""
        try:
            whole = loads(body)
            if self.progress or self._waiting or self._format.read_reply(whole).stop is Stop.FAILED:
                return
            events = [*map(self._format.frame, self._format.events_of(whole))]
        except (ValueError, RecursionError, *MISSHAPEN):
            return
        self._framer = self._format.framing()
        self.feed(self._format.framing.joined(events))
        if not self.ended:
            self.feed_end()

    def take_ready(self) -> bytes:
        """Whole events, which now count as delivered."""
        count = len(self._waiting) if self.ended else self._ready if self.has_ready else 0
        pings, self._pings = self._pings, b""
        if not count:
            return pings
        ready = self._waiting[:count]
        del self._waiting[:count]
        self._delivered += ready
        self._ready, self._delivered_lately = 0, True
        return (
            ready[0].raw + self._framer.separator if count == 1 else self._framer.joined([event.raw for event in ready])
        )

    def end_round(self) -> bytes:
        """For a stream that ended in calls that the client must not see. Gives what closes its last block."""
        is_open = not self._buffered and (self._ready or self._delivered)
        closing = self._closing_events(self._waiting[self._ready :]) or ()
        self._waiting = self._waiting[: self._ready + len(closing)] if is_open else []
        last = self.take_ready()
        if self._delivered:
            self.broken_id = self.broken_id or self.reply.id
        self._earlier, self._delivered = self._earlier + self._delivered, []
        self._closing, self._delivered_lately = None, False
        return last

    @property
    def earlier_text(self) -> str:
        return "".join(event.text for event in self._earlier if event.kind is EventKind.TEXT)

    def drop_calls(self, dropped: Dropped) -> None:
        """Leave out some tool calls of a stream that has ended."""
        of_calls = dict.fromkeys(e.block for e in self._waiting if e.kind is EventKind.CALL and e.block is not None)
        blocks = {block for position, block in enumerate(of_calls) if position in dropped.positions}
        kept = [event for event in self._waiting if event.block not in blocks]
        self._waiting = [self._without_calls(self._moved_up(event, blocks), dropped) for event in kept]

    def _moved_up(self, event: StreamEvent, dropped: set[int]) -> StreamEvent:
        if event.block is None or not (gap := sum(block < event.block for block in dropped)):
            return event
        return self._rewritten(event, self._format.moved_up(self._format.framing.payload_of(event.raw), gap))

    def _without_calls(self, event: StreamEvent, dropped: Dropped) -> StreamEvent:
        if event.kind in (EventKind.CALL, EventKind.END) and self._holds_json(event):
            return self._rewritten(
                event, self._format.without_calls(self._format.framing.payload_of(event.raw), dropped)
            )
        return event

    def _take(self, event: StreamEvent) -> bool:
        if event.kind is EventKind.ERROR:
            self.error = self._format.framing.data_of(event.raw)
        elif event.kind is EventKind.PING:
            self._pings = self._format.framing.joined([event.raw]) if self._delivered or self._earlier else b""
        else:
            self.progress += event.kind is not EventKind.FRAME
            try:
                if self._seam:
                    self._join(event, self._seam)
                else:
                    self._pass(event)
            except MISSHAPEN as error:  # events that a splice cannot rewrite
                raise Unjoinable from error
        return not self.ended and self.error is None

    def _pass(self, event: StreamEvent) -> None:
        if self._is_opening and self._splice:
            if event.kind is EventKind.FRAME and event.block is None:  # the client has the start of a stream already
                return
            self._splice.follow(event.block)
            self._is_opening = False
        if self._splice and self._holds_json(event):
            payload, said = self._format.payload_of(event), self._as_new_paragraph(event)
            event = self._rewritten(
                event, self._splice.resume(payload, said) if said else self._splice.rewrite(payload)
            )
        self._queue(event)

    def _as_new_paragraph(self, event: StreamEvent) -> str:
        """The first words after a recall, with a break before them, in a format whose text has no blocks."""
        if event.kind is not EventKind.TEXT or event.block is not None or not self._earlier or self._has_spoken:
            return ""
        self._has_spoken, earlier = True, self.earlier_text
        return paragraphs(earlier, event.text)[len(earlier) :]

    def _queue(self, event: StreamEvent) -> None:
        self._waiting.append(event)
        self._holding |= event.kind is EventKind.CALL
        self.ended = event.kind is EventKind.END
        if event.kind in _LIVE and not self._holding:
            self._ready = len(self._waiting)

    def _join(self, event: StreamEvent, seam: Seam) -> None:
        """Drop what the second stream repeats. Until the seam is found, `_waiting` holds its newest events."""
        channel = self._delivered[-1].kind
        carries = (
            bool(event.text)
            and (event.kind is EventKind.THOUGHT) == (channel is EventKind.THOUGHT)
            and not self._skipping
        )
        if carries:
            self._waiting.clear()
        self._waiting.append(event)
        over = event.kind in _AFTER_THOUGHTS and event.kind is not channel
        try:
            rest = seam.feed(event.text) if carries else None
            if rest is None and over and not self._skipping:
                rest = None if seam.untouched else seam.finish()
                self._skipping = rest is None
        except Unjoinable:
            if self._delivered[-1].kind is EventKind.TEXT or not self._may_leave_open_block():
                raise
            rest, self._skipping = None, True
        if rest is not None:
            self._resume(rest)
        elif over:
            self._follow(event)

    def _may_leave_open_block(self) -> bool:
        if self._closing is not None:
            return True
        unsigned = not self._splice_after(self._delivered).thoughts_are_signed
        return unsigned and self._delivered[-1].kind is EventKind.THOUGHT

    def _resume(self, text: str) -> None:
        (carrier, *later), self._waiting, self._seam = self._waiting, [], None
        self._splice = self._splice_after(self._delivered)
        resumed = self._rewritten(carrier, self._splice.resume(self._format.payload_of(carrier), text))
        resumed.text = text
        if text or carrier.kind not in _LIVE:
            self._queue(resumed)
        for event in later:
            self._pass(event)

    def _follow(self, first: StreamEvent) -> None:
        """The client's open block was whole after all. Close it, and go on from the block of `first`."""
        if not self._may_leave_open_block():
            raise Unjoinable
        kept = [event for event in self._waiting if event is first or event.block == first.block is not None]
        self._waiting, self._seam = [*(self._closing or ())], None
        self._splice = self._splice_after(self._delivered + self._waiting)
        self._splice.follow(first.block)
        for event in kept:
            self._pass(event)

    def _closing_events(self, waiting: list[StreamEvent]) -> list[StreamEvent] | None:
        for position, event in enumerate(waiting):
            if event.kind is EventKind.CLOSE:
                return waiting[: position + 1]
            if event.kind is not EventKind.FRAME:
                return [] if event.kind is EventKind.CALL and event.block is None and not event.text else None
        return None

    def _holds_json(self, event: StreamEvent) -> bool:
        return self._format.framing.data_of(event.raw).rstrip().endswith(b"}")

    def _said(self, kind: EventKind) -> str:
        return "".join(event.text for event in self._delivered if event.kind is kind)

    def _rewritten(self, event: StreamEvent, payload: Json) -> StreamEvent:
        return StreamEvent(event.kind, self._format.frame(payload), event.text, event.block)

    def _splice_after(self, events: list[StreamEvent]) -> Splice:
        return self._format.splice(list(map(self._format.payload_of, self._earlier + events)), self._request)
