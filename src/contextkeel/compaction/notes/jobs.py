"""When notes are written, and who waits for them. There is one job between two cuts, and it runs in the background."""

import secrets
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from contextkeel.compaction import savings
from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.draft import CutTarget, Draft
from contextkeel.compaction.notes import checks
from contextkeel.compaction.notes.store import NoteStore, Written
from contextkeel.compaction.notes.summariser import AskModel, Summariser
from contextkeel.compaction.notes.writer import NoteWriter, longest_notes
from contextkeel.compaction.rewriting_clients import RewritingClients
from contextkeel.compaction.view import View
from contextkeel.effects import Await, Steps, Work, in_background
from contextkeel.errors import CannotFit
from contextkeel.events import Events
from contextkeel.memo import Memo
from contextkeel.settings import Settings
from contextkeel.stores import Store

GRACE_S = 0.05  # for a model's notes, which may be all but done
MOST_WORK_S = 5  # for our own work around a function that answers at once
CLAIM_OUTLIVES_S = 30


@dataclass(frozen=True)
class _Job:
    done: Future[None] = field(default_factory=Future)
    done_or_slow: Future[None] = field(default_factory=Future)

    def note_slow(self) -> None:
        if not self.done_or_slow.done():
            self.done_or_slow.set_result(None)


class NotesAtHand(NamedTuple):
    written: Written = Written()
    cost: int = 0  # of those asked for since the last cut
    are_coming: bool = False


class NoteJobs:
    def __init__(self, settings: Settings, events: Events, store: Store | None) -> None:
        self._settings, self._events = settings, events
        self.store = NoteStore(store, events, settings.cut_fingerprint())
        self._jobs: Memo[str, _Job] = Memo(20_000)
        self._rewriting = RewritingClients()

    def start_ahead(
        self, sent: View, cut_target: CutTarget, ask: AskModel | None, draw_up: Callable[[], Draft]
    ) -> Steps[None]:
        """For a view that the provider has just cached, and that is near its next cut."""
        conversation, length = sent.conversation, len(sent.conversation.own_keys) - 1
        if not self._can_write(ask) or length < _since(sent) or (sent.cut and sent.cut.unsteady):
            return
        if self.store.in_memory(conversation, _since(sent)) or not self._is_worth_it(sent, cut_target):
            return  # whatever prompt they were asked under, since some clients change theirs on every turn
        is_rewritten = self._rewriting.unsteady_messages(conversation)
        self._rewriting.note_cut(conversation)
        if not is_rewritten and not self._job_for(sent):
            yield from self._start(sent, cut_target, ask, draw_up, [length])

    def for_cut(self, current: View, cut_target: CutTarget, ask: AskModel | None, draft: Draft) -> Steps[NotesAtHand]:
        """The newest notes that are ready. Whatever goes wrong, the cut goes ahead with earlier notes or none."""
        if not self._settings.summarizer:
            return NotesAtHand()
        if cut_target.is_for_notes:
            return (yield from self.ready(current))
        found, wait_s = (yield from self._found(current)), 0.0
        is_wanted = draft.has_cut_since(_newest(current, found).covers) and self._is_worth_it(current, cut_target)
        if is_wanted and self._can_write(ask) and not _are_asked_for(current, found) and not self._job_for(current):
            job: _Job | None = yield from self._start(current, cut_target, ask, lambda: draft, _stops(current, draft))
            wait_s = cut_target.wait_s * cut_target.arrived_over
        elif not (job := self._job_for(current)):  # it may have ended just now
            return (yield from self.ready(current)) if self._can_write(ask) else _at_hand(current, found)
        assert job
        yield from self._wait(job, wait_s, cut_target.wait_s)
        is_running = not job.done.done()
        written, cost, are_coming = yield from self.ready(current)
        return NotesAtHand(written, cost, are_coming or is_running)

    def ready(self, view: View) -> Steps[NotesAtHand]:
        return _at_hand(view, (yield from self._found(view)))

    def ready_in_memory(self, view: View) -> Written:
        found = self.store.in_memory(view.conversation, view.cut.notes_cover + 1 if view.cut else 0)
        return _newest(view, [written for written in found if written.applies(view.conversation)])

    def _found(self, view: View) -> Steps[list[Written]]:
        found = yield from self.store.anywhere(view.conversation, view.cut.notes_cover + 1 if view.cut else 0)
        return [written for written in found if written.applies(view.conversation)]

    def _can_write(self, ask: AskModel | None) -> bool:
        return callable(self._settings.summarizer) or bool(self._settings.summarizer and ask)

    def _is_worth_it(self, view: View, cut_target: CutTarget) -> bool:
        if callable(self._settings.summarizer) or cut_target.arrived_over or not cut_target.is_to_save_money:
            return True
        return savings.so_far(view) >= self._cost(view, cut_target)

    def _cost(self, view: View, cut_target: CutTarget) -> int:
        is_cached = self._settings.summarizer == "same"
        return savings.price_of_notes(view, longest_notes(self._settings, cut_target), is_cached)

    def _job_for(self, view: View) -> _Job | None:
        """The one that this process has under way."""
        keys = _job_keys(view.conversation, _since(view))
        jobs = filter(None, map(self._jobs.get, self._jobs.held(keys)))
        return next((job for job in jobs if not job.done.done()), None)

    def _wait(self, job: _Job, wait_s: float, patience_s: float) -> Steps[None]:
        with suppress(TimeoutError):
            if wait_s:
                yield Await(job.done, wait_s)
            elif callable(self._settings.summarizer):
                yield Await(job.done_or_slow, max(GRACE_S, min(MOST_WORK_S, patience_s)))
            else:
                yield Await(job.done, GRACE_S)

    def _start(
        self, view: View, cut_target: CutTarget, ask: AskModel | None, draw_up: Callable[[], Draft], stops: list[int]
    ) -> Steps[_Job]:
        job = self._jobs.put(_job_keys(view.conversation, max(stops))[0], _Job())
        yield in_background(self._run(job, view, cut_target, ask, draw_up, stops))
        return job

    def _run(
        self,
        job: _Job,
        view: View,
        cut_target: CutTarget,
        ask: AskModel | None,
        draw_up: Callable[[], Draft],
        stops: list[int],
    ) -> Steps[None]:
        conversation, settings = view.conversation, self._settings
        saw = conversation.prompt.marks if settings.summarizer == "same" else frozenset()
        mine = Written(asked_at=max(stops), claim=secrets.token_hex(8), saw=saw, cost=self._cost(view, cut_target))
        try:
            found = yield from self._found(view)
            if _are_asked_for(view, found):
                return
            if not (yield from self.store.claim(conversation, mine, settings.notes.timeout_s + CLAIM_OUTLIVES_S)):
                return
            draft: Draft = yield Work(draw_up)
            summariser, text, covers = Summariser(settings, ask, job.note_slow), "", 0
            if draft.plan.notes:
                writer = NoteWriter(settings, self._events, draft, cut_target, summariser)
                text, covers = yield from writer.write(view.cut, _newest(view, found), stops)
            cost = mine.cost if summariser.usage["input_tokens"] else 0
            yield from self.store.save(conversation, replace(mine, claim="", text=text, covers=covers, cost=cost))
        except CannotFit:  # the request that needs the cut will say so
            pass
        except Exception as error:
            self._events.degraded(conversation.target, "notes", error)
        finally:
            job.done.set_result(None)
            job.note_slow()


def _job_keys(conversation: Conversation, first: int) -> list[str]:
    scope = str(hash((conversation.target, conversation.prompt.key)))
    return [scope + key for key in conversation.keys[first:]]


def _are_asked_for(view: View, found: list[Written]) -> bool:
    return any(written.asked_at >= _since(view) for written in found)


def _since(view: View) -> int:
    return view.cut.made_at + 1 if view.cut else 0


def _stops(current: View, draft: Draft) -> list[int]:
    """Where notes for this very cut may end: after the last request, which is cached, or else after what is cut."""
    spans, start, least = draft.cut_index.spans, draft.layout.start, current.cut.start if current.cut else 0
    last_reply = next((span.start for span in reversed(spans) if span.role == "assistant"), 0)
    # A newest step that is cut stands in the record itself, so the notes need not wait for it.
    suffices = last_reply >= start or (last_reply == spans[-1].start and draft.has_cut_since(least, last_reply))
    return list(dict.fromkeys([max(least, last_reply if suffices else start), max(least, start)]))


def _at_hand(view: View, found: list[Written]) -> NotesAtHand:
    cost = sum(written.cost for written in found if written.asked_at >= _since(view))
    return NotesAtHand(_newest(view, found), cost, any(written.claim for written in found))


def _newest(view: View, found: list[Written]) -> Written:
    """A model that went on with the task gave the reply that follows, which its writer could not know."""
    conversation, cut = view.conversation, view.cut
    for written in found:
        if written.text and not checks.repeats(written.text, checks.replies(conversation, written.covers + 4)):
            return written
    return Written(text=cut.notes, covers=cut.notes_cover, saw=cut.notes_saw) if cut else Written()
