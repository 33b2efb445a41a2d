"""Make one cut: draw it up, get notes, write the record, and check that the view fits."""

import logging
from functools import partial

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.cut import Cut
from contextkeel.compaction.draft import Demand, Draft, draw_up
from contextkeel.compaction.files import FileArrivals
from contextkeel.compaction.layout import Layout
from contextkeel.compaction.material import Material
from contextkeel.compaction.notes.writer import NoteWriter, Written
from contextkeel.compaction.passages import Passage
from contextkeel.compaction.record.compose import add_excerpts
from contextkeel.compaction.record.frame import Frame
from contextkeel.compaction.record.pages import Pages
from contextkeel.compaction.record.rendering import render
from contextkeel.compaction.strategies import strategy_for
from contextkeel.compaction.view import View, build_view
from contextkeel.effects import Steps, Work
from contextkeel.errors import CannotFit
from contextkeel.events import Events
from contextkeel.settings import Settings
from contextkeel.tokens.counting import MESSAGE_TOKENS, count

TRIES = 6


class Cutter:
    def __init__(self, settings: Settings, events: Events) -> None:
        self._settings, self._events = settings, events
        self._strategy = strategy_for(settings.strategy)
        self.pages, self.files = Pages(), FileArrivals()

    def cut(self, current: View, demand: Demand) -> Steps[Cut]:
        conversation, previous = current.conversation, current.cut
        draft: Draft = yield Work(partial(self._draft, conversation, demand))
        notes = Written()
        if draft.plan.notes and not demand.minimal:
            writer = NoteWriter(self._settings, self._events, draft.material, draft.notes_tokens, demand.window)
            notes = yield from writer.write(previous, draft.layout.start, demand.online)
        finished: tuple[Cut, Layout] = yield Work(partial(self._finish, draft, notes, demand))
        cut, layout = finished
        if layout.pins_dropped:
            self._events.emit("pins_dropped", conversation.target, logging.WARNING, count=layout.pins_dropped)
        for kind, passages in layout.gave_way.items():
            if passages:
                where = {"what": kind, "count": len(passages), "messages": sorted({p.index for p in passages})[-20:]}
                self._events.emit("instructions_dropped", conversation.target, logging.WARNING, **where)
        return cut

    def _draft(self, conversation: Conversation, demand: Demand, squeeze: int = 0) -> Draft:
        material = Material(conversation)
        if not material.spans or conversation.fixed_tokens >= demand.tokens:
            raise _too_many_tokens(material, demand)
        self.files.rank(material)
        return draw_up(material, demand, self._strategy, self._settings, squeeze)

    def _finish(self, draft: Draft, notes: Written, demand: Demand) -> tuple[Cut, Layout]:
        """A layout rests on estimates, so each view is measured."""
        conversation, squeeze = draft.material.conversation, 0
        for attempt in range(TRIES):
            if attempt:
                draft = self._draft(conversation, demand, squeeze)
            cut = self._write(draft, notes if attempt < TRIES // 2 else Written())
            view = build_view(conversation, cut)
            excess = view.tokens - demand.tokens
            if excess <= 0 and view.size_bytes <= demand.size_bytes:
                return cut, draft.layout
            squeeze += max(excess, 8 << attempt) if excess > 0 else draft.room.tokens // 3
        if excess > 0:
            raise _too_many_tokens(draft.material, demand, view.tokens)
        fixed = conversation.other_bytes
        sizes = {"system prompt and tools": fixed, "newest messages and pins": view.size_bytes - fixed}
        raise CannotFit(int(demand.size_bytes), sizes, "bytes")

    def _write(self, draft: Draft, notes: Written) -> Cut:
        material, layout = draft.material, draft.layout
        conversation, start, record = material.conversation, layout.start, ""
        head, length = conversation.head, len(conversation.messages)
        cut_off = [passage for passage in material.passages if passage.index < start]
        attachments = _attachments(draft, cut_off)
        if start == head + 1 and conversation.shapes[head].role == "user" and layout.quoted.issuperset(cut_off):
            start, attachments = head, ()  # only the request would be cut, so it stays as it is
        elif start > head:
            media = sum(item.tokens for index in attachments for item in conversation.entry(index).media)
            record = self._record(draft, notes, len(cut_off), draft.record_tokens - media - MESSAGE_TOKENS)
        elif conversation.shapes[head].role != "user":
            record = Frame().enclose("(the assistant spoke first)")  # some providers want a user message first
        edited = [*layout.shortened, *layout.dropped_media, *_detached(conversation, start)]
        edited += [passage.index for passage in material.standing.guidance]  # a fork may lack its newest version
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
        )

    def _record(self, draft: Draft, written: Written, cut: int, tokens: int) -> str:
        material, quoted, notes = draft.material, draft.layout.quoted, written.text
        passages, conversation = material.passages, material.conversation
        frame = Frame.around([passage for passage in passages[:cut] if passage in quoted], material.offers_recall)
        bare = render(frame, notes, passages[:cut], quoted)
        # A summary whose notes failed, or a newest step that had to go, would otherwise leave nothing.
        lacks_notes = draft.plan.notes and (not notes or written.is_behind)
        wants_excerpts = draft.plan.excerpts or lacks_notes or cut == len(passages)
        opens_with_user = cut < len(passages) and conversation.shapes[draft.layout.start].role == "user"
        if not quoted and opens_with_user and (count(bare) > tokens or not (wants_excerpts or notes)):
            return ""
        if not wants_excerpts or not cut:
            return bare
        pages = self.pages.of(passages, conversation.target.tenant)
        hidden = {*material.standing.replaced, *material.standing.files}
        return add_excerpts(frame, notes, passages, cut, quoted, hidden, pages, tokens)


def _attachments(draft: Draft, cut_off: list[Passage]) -> tuple[int, ...]:
    """The messages whose images and files go with the record: the request's, pins' and the newest step's."""
    material, conversation = draft.material, draft.material.conversation
    whole = [p for p in cut_off if p in draft.layout.quoted and material.brings_media(p)]
    indexes = dict.fromkeys(passage.index for passage in whole)
    return tuple(index for index in indexes if conversation.dialect.attachments(conversation.messages[index]))


def _detached(conversation: Conversation, start: int) -> list[int]:
    tail = conversation.messages[start:]
    pairs = zip(conversation.dialect.detach(tail), tail, strict=True)
    return [index for index, (new, old) in enumerate(pairs, start) if new is not old]


def _too_many_tokens(material: Material, demand: Demand, smallest_view: int = 0) -> CannotFit:
    conversation = material.conversation
    sizes = {
        "system prompt": conversation.system_tokens,
        "tool schemas": conversation.schema_tokens,
        "current request": sum(conversation.shapes[passage.index].tokens for passage in material.request[:1]),
        "pins": material.quotes_tokens(passage for passage in material.pins if passage not in material.request),
        "compaction items": material.carried_tokens,
    }
    sizes["framing"] = max(0, max(smallest_view, conversation.fixed_tokens) - sum(sizes.values()))
    return CannotFit(round(demand.tokens * demand.ratio), {name: round(n * demand.ratio) for name, n in sizes.items()})
