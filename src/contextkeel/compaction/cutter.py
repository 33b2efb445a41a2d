"""Make one cut: draw it up, get notes, write the record, and check that the view fits."""

import dataclasses
import logging
import math
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from contextkeel.compaction import savings
from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.cut import Cut
from contextkeel.compaction.draft import CutTarget, Draft, draw_up
from contextkeel.compaction.files import FileArrivals
from contextkeel.compaction.index import CutIndex
from contextkeel.compaction.layout import Layout
from contextkeel.compaction.notes.jobs import NoteJobs, NotesAtHand
from contextkeel.compaction.notes.store import Written
from contextkeel.compaction.notes.summariser import AskModel
from contextkeel.compaction.passages import Passage
from contextkeel.compaction.record.frame import Frame
from contextkeel.compaction.record.rendering import render
from contextkeel.compaction.strategies import strategy_for
from contextkeel.compaction.view import View, build_view
from contextkeel.effects import Steps, Work
from contextkeel.errors import CannotFit
from contextkeel.events import Events
from contextkeel.jsonio import Json
from contextkeel.profiles.counting import MESSAGE_TOKENS, count, fitting_prefix
from contextkeel.settings import Settings

if TYPE_CHECKING:
    from contextkeel.compaction.record.compose import Excerpts

TRIES = 6
MOST_BYTES_PER_TOKEN = 12


class Made(NamedTuple):
    cut: Cut
    warnings: list[tuple[str, Json]]  # events for when it is used


class Cutter:
    def __init__(self, settings: Settings, events: Events, notes: NoteJobs) -> None:
        self._settings, self._events, self._notes = settings, events, notes
        self._strategy = strategy_for(settings.strategy)
        self.files = FileArrivals()

    @cached_property
    def _excerpts(self) -> "Excerpts":
        from contextkeel.compaction.record.compose import Excerpts  # it loads numpy, which only a cut needs

        return Excerpts()

    def forget(self) -> None:
        vars(self).pop("_excerpts", None)

    def cut(self, current: View, cut_target: CutTarget, ask: AskModel | None) -> Steps[Cut]:
        conversation = current.conversation
        draft: Draft = yield Work(partial(self.draft, conversation, cut_target))
        notes = NotesAtHand()
        if draft.plan.notes and not cut_target.minimal:
            try:
                notes = yield from self._notes.for_cut(current, cut_target, ask, draft)
            except Exception as error:
                self._events.degraded(conversation.target, "notes", error)
        made: Made = yield Work(partial(self._finish, draft, notes.written, cut_target))
        return self.put_to_use(made, current, cut_target, notes)

    def cut_ahead(self, conversation: Conversation, cut_target: CutTarget, notes: Written) -> Made:
        draft = self.draft(conversation, cut_target)
        return self._finish(draft, notes if draft.plan.notes else Written(), cut_target)

    def brought_forward(self, made: Made, conversation: Conversation) -> Made:
        """A cut that was made ahead, for the history as it is now. The thinking since then is stale as well."""
        covers = max([made.cut.covers, *(index + 1 for index in _detached(conversation, made.cut.start))])
        return made._replace(cut=replace(made.cut, covers=covers, made_at=len(conversation.messages)))

    def put_to_use(self, made: Made, current: View, cut_target: CutTarget, notes: NotesAtHand) -> Cut:
        conversation = current.conversation
        for kind, data in made.warnings:
            self._events.emit(kind, conversation.target, logging.WARNING, **data)
        change = savings.of_cutting(current, build_view(conversation, made.cut), not cut_target.arrived_over)
        awaits_notes = notes.are_coming and not notes.written.text and bool(made.cut.record)
        return replace(made.cut, saved=savings.so_far(current) + change - notes.cost, awaits_notes=awaits_notes)

    def draft(self, conversation: Conversation, cut_target: CutTarget, squeeze: int = 0) -> Draft:
        cut_index = CutIndex(conversation, cut_target.is_plain)
        if not cut_index.spans or conversation.fixed_tokens >= cut_target.tokens:
            raise _too_many_tokens(cut_index, cut_target)
        self.files.rank(cut_index)
        return draw_up(cut_index, cut_target, self._strategy, self._settings, squeeze)

    def _finish(self, draft: Draft, notes: Written, cut_target: CutTarget) -> Made:
        """A layout rests on estimates, so each view is measured."""
        conversation, squeeze = draft.cut_index.conversation, 0
        if notes.text and not draft.plan.excerpts and draft.has_cut_since(notes.covers):
            cut_target = dataclasses.replace(cut_target, keeps_from=notes.covers)  # nothing else would tell of it
            draft = self.draft(conversation, cut_target)
        for attempt in range(TRIES):
            if attempt:
                draft = self.draft(conversation, cut_target, squeeze)
            cut = self._write(draft, cut_target, _within(notes, draft.notes_tokens * (attempt < TRIES // 2)))
            view = build_view(conversation, cut)
            excess = view.tokens - cut_target.tokens
            if excess <= 0 and view.size_bytes <= cut_target.size_bytes:
                spare = int(min(-excess, (cut_target.size_bytes - view.size_bytes) / MOST_BYTES_PER_TOKEN))
                return Made(replace(cut, spare=spare, adds_matches=self._settings.recall), _warnings(draft.layout))
            squeeze += max(excess, 8 << attempt) if excess > 0 else draft.room.tokens // 3
        if excess > 0:
            raise _too_many_tokens(draft.cut_index, cut_target, view.tokens)
        fixed = conversation.other_bytes
        sizes = {"system prompt and tools": fixed, "newest messages and pins": view.size_bytes - fixed}
        raise CannotFit(int(cut_target.size_bytes), sizes, "bytes")

    def _write(self, draft: Draft, cut_target: CutTarget, notes: Written) -> Cut:
        cut_index, layout = draft.cut_index, draft.layout
        conversation, start, record = cut_index.conversation, layout.start, ""
        head, length = conversation.head, len(conversation.messages)
        cut_off = [passage for passage in cut_index.passages if passage.index < start]
        attachments = _attachments(draft, cut_off)
        if start == head + 1 and conversation.stats[head].role == "user" and layout.quoted.issuperset(cut_off):
            start, attachments = head, ()  # only the request would be cut, so it stays as it is
        elif start > head:
            media = sum(conversation.stats[index].guessed_tokens for index in attachments)
            record = self._record(
                draft, notes, len(cut_off), draft.record_tokens - media - MESSAGE_TOKENS, cut_target.is_plain
            )
        elif conversation.stats[head].role != "user":
            record = Frame().enclose("(the assistant spoke first)")  # some providers want a user message first
        edited = [*layout.shortened, *layout.dropped_media, *_detached(conversation, start)]
        edited += [passage.index for passage in cut_index.standing.guidance]  # a fork may lack its newest version
        requests = [passage for passage in cut_off if passage.speaker == "user" and passage.origin == "speaker"]
        return Cut(
            covers=max(start, notes.covers, *(index + 1 for index in edited)) if start > head else length,
            made_at=length,
            start=start,
            record=record,
            attachments=attachments,
            holds_request=layout.quoted.issuperset(requests[-1:]),
            shortened=layout.shortened,
            dropped_media=layout.dropped_media,
            notes=notes.text if record else "",
            notes_cover=notes.covers if record else 0,
            notes_saw=notes.saw if record else frozenset(),
            unsteady=cut_target.unsteady or 0,
        )

    def _record(self, draft: Draft, written: Written, cut: int, tokens: int, is_plain: bool) -> str:
        cut_index, quoted, notes = draft.cut_index, draft.layout.quoted, written.text
        passages, conversation = cut_index.passages, cut_index.conversation
        frame = Frame.around([passage for passage in passages[:cut] if passage in quoted], cut_index.offers_recall)
        frame = frame.with_notes_lead(
            sum((span.start < written.covers) - (span.start < draft.layout.start) for span in cut_index.spans)
        )
        bare = render(frame, notes, passages[:cut], quoted)
        # A summary whose notes failed, or a newest step that had to go, would otherwise leave nothing.
        lacks_notes = draft.plan.notes and (not notes or draft.has_cut_since(written.covers))
        wants_excerpts = draft.plan.excerpts or lacks_notes or cut == len(passages)
        opens_with_user = cut < len(passages) and conversation.stats[draft.layout.start].role == "user"
        if not quoted and opens_with_user and (count(bare) > tokens or not (wants_excerpts or notes)):
            return ""
        if is_plain or not wants_excerpts or not cut:
            return bare
        return self._excerpts.record(cut_index, frame, notes, cut, quoted, tokens, draft.room.tokens)


def _within(notes: Written, tokens: int) -> Written:
    """Notes were written before the room for them was known. They begin with what matters most."""
    lines = notes.text.splitlines()
    if count(notes.text) > tokens:
        lines = fitting_prefix(notes.text, max(0, tokens)).splitlines()[:-1]
    return replace(notes, text="\n".join(lines)) if lines else Written()


def _warnings(layout: Layout) -> list[tuple[str, Json]]:
    warnings: list[tuple[str, Json]] = [("pins_dropped", {"count": layout.pins_dropped})] if layout.pins_dropped else []
    for kind, passages in layout.gave_way.items():
        if passages:
            where = {"what": kind, "count": len(passages), "messages": sorted({p.index for p in passages})[-20:]}
            warnings.append(("instructions_dropped", where))
    return warnings


def _attachments(draft: Draft, cut_off: list[Passage]) -> tuple[int, ...]:
    """The messages whose images and files go with the record: the request's, pins' and the newest step's."""
    cut_index, conversation = draft.cut_index, draft.cut_index.conversation
    whole = [p for p in cut_off if p in draft.layout.quoted and cut_index.brings_media(p)]
    indexes = dict.fromkeys(passage.index for passage in whole)
    found = [index for index in indexes if conversation.format.attachments(conversation.messages[index])]
    kept = range(draft.layout.start, len(conversation.stats))
    while found and sum(conversation.stats[index].media for index in (*found, *kept)) > (draft.room.media or math.inf):
        del found[0]
    return tuple(found)


def _detached(conversation: Conversation, start: int) -> list[int]:
    tail = conversation.messages[start:]
    pairs = zip(conversation.format.detach(tail), tail, strict=True)
    return [index for index, (new, old) in enumerate(pairs, start) if new is not old]


def _too_many_tokens(cut_index: CutIndex, cut_target: CutTarget, smallest_view: int = 0) -> CannotFit:
    conversation = cut_index.conversation
    sizes = {
        "system prompt": conversation.system_tokens,
        "tool schemas": conversation.schema_tokens,
        "current request": sum(conversation.stats[passage.index].tokens for passage in cut_index.request[:1]),
        "pins": cut_index.quotes_tokens(passage for passage in cut_index.pins if passage not in cut_index.request),
        "compaction items": cut_index.carried_tokens,
    }
    sizes["framing"] = max(0, max(smallest_view, conversation.fixed_tokens) - sum(sizes.values()))
    return CannotFit(
        round(cut_target.tokens * cut_target.ratio), {name: round(n * cut_target.ratio) for name, n in sizes.items()}
    )
