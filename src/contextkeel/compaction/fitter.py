"""Fit a request to its limits: reuse the stored cut while it fits, else make a new one."""

import logging
import math
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgspec

from contextkeel.compaction.ahead import LEAST_HELD_TOKENS, NOTES_FILL, HeldCuts, Nearness
from contextkeel.compaction.conversation import Conversation, Reader
from contextkeel.compaction.cut import Cut, Recalled
from contextkeel.compaction.cut_store import CutStore, applies, prefix_keys
from contextkeel.compaction.cutter import Cutter
from contextkeel.compaction.draft import CutTarget
from contextkeel.compaction.fitted import Fitted
from contextkeel.compaction.index import ends_in_signed_tool_round
from contextkeel.compaction.limits import Limits, arrived_over, room_for_recall, with_attachments_trusted
from contextkeel.compaction.notes.jobs import NoteJobs
from contextkeel.compaction.notes.summariser import AskModel
from contextkeel.compaction.rewrites import Rewrites
from contextkeel.compaction.rewriting_clients import RewritingClients
from contextkeel.compaction.view import View, build_view
from contextkeel.effects import Await, Steps, Work
from contextkeel.errors import KeelError
from contextkeel.events import Events, Target
from contextkeel.formats import Format
from contextkeel.jsonio import Json
from contextkeel.memo import Memo
from contextkeel.settings import Settings
from contextkeel.stores import Store

NEAR_BUDGET = 0.8
LEAST_WAIT_FOR_A_CUT_S = 5
LEAST_USEFUL_ROOM = 1 / 3  # of the room under the ceiling


class Fitter:
    """Safe across threads and conversations."""

    def __init__(self, settings: Settings, events: Events, store: Store | None) -> None:
        self._settings, self._events = settings, events
        self._reader, self._rewrites = Reader(), Rewrites(settings, events)
        self._notes, self._held = NoteJobs(settings, events, store), HeldCuts()
        self._cutter, self._cuts = Cutter(settings, events, self._notes), CutStore(store, events)
        self._rewriting = RewritingClients()
        self._fingerprint = settings.cut_fingerprint()
        self._cutting: dict[str, Future[None]] = {}
        self._warned: Memo[tuple[str, str], bool] = Memo(20_000)

    def read(self, request: Json, format: Format, target: Target) -> Conversation:
        return self._reader.read(request, format, target)

    def forget(self, tenant: str) -> int:
        """Drop what this process remembers. The shared store is the caller's to clear. Gives the number of cuts."""
        self._cutter.forget()
        self._rewrites.clear()
        self._held.clear()
        self._notes.store.memory.forget(tenant)
        return self._cuts.forget(tenant)

    def fit(self, original: Conversation, limits: Limits, ask: AskModel | None) -> Steps[Fitted]:
        """Without `ask`, only a function of the user's can write notes."""
        conversation, format = original, original.format
        if limits.short_system and self._settings.short_system:
            conversation = self.read(
                format.with_system(original.request, self._settings.short_system), format, original.target
            )
            conversation.changed = True
        if self._rewrites.may_apply(conversation):
            conversation = yield Work(partial(self._rewrites.apply, conversation))
        if format.history_is_on_server(conversation.request):
            return Fitted(original, build_view(conversation, None), limits.budget, limits.ratio, is_new=False)

        conversation = with_attachments_trusted(conversation, limits)
        conversation.may_offer_recall, keys = original.may_offer_recall, self._keys(conversation, limits)
        view = yield from self._stored_view(conversation, keys, limits)
        cause = ""
        if self._cut_target(view, keys, limits, (yield from self._notes_have_come(view, limits))):
            view, cause = yield from self._cut_once(conversation, keys, limits, ask)
        elif not view.cut and 2 * view.tokens > (limits.budget or math.inf):
            self._cutter.files.watch(conversation)
        fitted = Fitted(original, view, limits.budget, limits.ratio, is_new=bool(cause))
        self._announce(fitted, view, keys, limits, cause)
        return fitted

    def keep_recalls(self, view: View, limits: Limits, recalled: Recalled) -> Steps[None]:
        """Have later views hold the reply to this one as the model gave it."""
        conversation, cut, length = view.conversation, view.cut, len(view.conversation.own_keys) - 1
        if cut:
            cut = msgspec.structs.replace(
                cut.covering(length), recalled=cut.recalled | {len(conversation.messages): recalled}
            )
            yield from self._cuts.save(conversation, self._keys(conversation, limits), cut, replace=True)

    def look_ahead(self, view: View, limits: Limits, ask: AskModel | None) -> Steps[None]:
        """Prepare for the next cut of a view that has just been answered, if that is near."""
        conversation, most_rounds = view.conversation, self._settings.max_rounds
        budget = limits.budget / limits.ratio if limits.budget else math.inf
        if limits.minimal or (2 * view.tokens < budget and not most_rounds):
            return
        keys = self._keys(conversation, limits)
        limit = self._limit(view, keys, limits)
        near = Nearness.of(view, limit - room_for_recall(view, limit), most_rounds)
        if not near.wants_notes or conversation.format.history_is_on_server(conversation.request):
            return
        by_rounds = bool(most_rounds) and 2 * view.tokens < limit
        cut_target = replace(self._target(view, limit, limits), by_rounds=by_rounds)
        yield from self._notes.start_ahead(view, cut_target, ask, partial(self._cutter.draft, conversation, cut_target))
        # `fit` holds no cut, so that what it gives does not depend on timing.
        is_steady = not (view.cut and view.cut.unsteady)
        if ask and near.wants_cut and is_steady and not by_rounds and cut_target.tokens >= LEAST_HELD_TOKENS:
            notes = self._notes.ready_in_memory(view)
            make = partial(self._cutter.cut_ahead, conversation, cut_target, notes)
            yield from self._held.prepare(view, keys, notes.covers, make)

    def _notes_have_come(self, view: View, limits: Limits) -> Steps[bool]:
        """A cut that had to go without any is replaced, once."""
        if limits.is_sent or not (view.cut and view.cut.awaits_notes):
            return False
        notes = (yield from self._notes.ready(view)).written
        return bool(notes.text) and notes.asked_at <= view.cut.made_at

    def _keys(self, conversation: Conversation, limits: Limits) -> list[str]:
        others = limits.max_bytes, limits.max_media, limits.max_messages, limits.minimal
        return prefix_keys(conversation, (self._fingerprint, limits.basis, others))

    def _stored_view(self, conversation: Conversation, keys: list[str], limits: Limits) -> Steps[View]:
        # Far below every limit no cut can exist, so small requests never wait for the store.
        may_be_cut = (
            2 * conversation.tokens * max(1, limits.ratio) > (limits.budget or math.inf)
            or not limits.allows(conversation.stats[conversation.head :], conversation.other_bytes)
            or self._settings.max_rounds is not None
        )
        return build_view(conversation, (yield from self._cuts.latest(conversation, keys, may_be_cut)))

    def _cut_target(self, view: View, keys: list[str], limits: Limits, for_notes: bool = False) -> CutTarget | None:
        """What a new cut must achieve, or `None` where the view can go as it is."""
        tokens, limit = view.tokens, self._limit(view, keys, limits)
        if view.cut and view.cut.made_at < len(view.conversation.messages):
            tokens += room_for_recall(view, limit)
        too_large = tokens > limit or not limits.allows(view.stats, view.conversation.other_bytes)
        by_rounds = self._settings.max_rounds is not None and view.rounds > self._settings.max_rounds
        forced = for_notes or limits.replace_cut or (limits.minimal and not view.cut)
        if not (too_large or by_rounds or (forced and view.messages)):
            return None
        was_by_rounds = for_notes and self._settings.max_rounds is not None and view.conversation.tokens <= limit
        causes = {
            "budget": view.tokens > limit,
            "room_for_recall": tokens > limit,
            "provider_limit": too_large,
            "max_rounds": by_rounds,
            "late_notes": for_notes,
        }
        return replace(
            self._target(view, limit, limits),
            cause=next((cause for cause, holds in causes.items() if holds), "refused"),
            by_rounds=by_rounds or was_by_rounds,
            repair_only=limits.replace_cut and not (too_large or by_rounds or view.cut or limits.minimal),
            is_for_notes=for_notes and not (too_large or by_rounds),
            arrived_over=arrived_over(view, limit, self._settings.max_rounds),
        )

    def _target(self, view: View, limit: float, limits: Limits) -> CutTarget:
        window, settings = limits.window or limits.ceiling or limits.budget, self._settings
        would_fit = view.conversation.tokens * limits.ratio < (limits.window or math.inf)
        return CutTarget(
            tokens=int(min(limit, 4 * view.conversation.tokens + 10_000)),
            size_bytes=limits.max_bytes or math.inf,
            window=int(window / limits.ratio) if window else None,
            minimal=limits.minimal,
            is_to_save_money=bool(settings.budget or settings.max_rounds) and would_fit,
            wait_s=limits.wait_s,
            media=limits.max_media,
            messages=limits.max_messages and limits.max_messages - view.conversation.head,
            ratio=limits.ratio,
        )

    def _limit(self, view: View, keys: list[str], limits: Limits) -> float:
        if limits.budget is None:
            return math.inf
        budget, conversation = limits.budget / limits.ratio, view.conversation
        if view.tokens <= budget or not limits.ceiling or limits.ceiling <= limits.budget:
            return budget
        ceiling, stats = limits.ceiling / limits.ratio, conversation.stats
        request = [index for index, stat in enumerate(stats) if stat.role == "user"][-1:]
        floor = conversation.fixed_tokens + sum(stats[index].tokens for index in {*request, *conversation.pinned})
        if budget - floor >= LEAST_USEFUL_ROOM * (ceiling - floor) > 0:
            return budget
        sizes = {"fixed_tokens": round(floor * limits.ratio), "budget": limits.budget}
        self._warn_once("little_room", "".join(keys[: conversation.head + 2]), conversation.target, **sizes)
        return ceiling

    def _cut_once(
        self, conversation: Conversation, keys: list[str], limits: Limits, ask: AskModel | None
    ) -> Steps[tuple[View, str]]:
        """The view, and its cut's cause if that is new. One thread cuts while the others wait."""
        mine: Future[None] = Future()
        first = self._cutting.setdefault(keys[-1], mine)
        try:
            if first is not mine:
                with suppress(TimeoutError):
                    yield Await(first, limits.wait_s + LEAST_WAIT_FOR_A_CUT_S)
                limits = replace(limits, replace_cut=False, wait_s=0)
            view = yield from self._stored_view(conversation, keys, limits)  # another may have finished just now
            cut_target = self._cut_target(view, keys, limits, (yield from self._notes_have_come(view, limits)))
            made = (yield from self._cut(view, keys, cut_target, limits, ask)) if cut_target else view
            return made, cut_target.cause if cut_target and made is not view else ""
        finally:
            if first is mine:
                del self._cutting[keys[-1]]
            mine.set_result(None)

    def _cut(
        self, current: View, keys: list[str], cut_target: CutTarget, limits: Limits, ask: AskModel | None
    ) -> Steps[View]:
        conversation, previous = current.conversation, current.cut
        unsteady = (previous.unsteady or None) if previous else self._rewriting.unsteady_messages(conversation)
        cut_target = replace(cut_target, unsteady=unsteady)
        try:
            cut = yield from self._held_cut(current, keys, cut_target, limits)
            cut = cut or (yield from self._cutter.cut(current, cut_target, ask))
        except KeelError:
            raise
        except Exception as error:  # a fault in the user's own strategy or pin rule comes again, and is raised
            cut = yield from self._cutter.cut(current, replace(cut_target, is_plain=True), None)
            self._events.degraded(conversation.target, "record", error)
        if cut_target.repair_only and build_view(conversation, cut).request == current.request:
            return current  # nothing was broken, and a stored cut would touch every later request
        self._rewriting.note_cut(conversation)
        # The latest cut is the one that covers the most, so a new one must not cover less.
        cut = cut.covering(min(previous.covers + 1, cut.made_at) if previous else 0)
        standing = yield from self._cuts.save(conversation, keys, cut, bool(previous and previous.covers == cut.covers))
        if standing != cut and applies(standing, conversation):
            view = build_view(conversation, standing)
            if view.tokens <= cut_target.tokens and not self._cut_target(
                view, keys, replace(limits, replace_cut=False)
            ):
                return view
        if standing != cut:
            cut = cut.covering(cut.made_at)
            yield from self._cuts.save(conversation, keys, cut, replace=True)
        return build_view(conversation, cut)

    def _held_cut(self, current: View, keys: list[str], cut_target: CutTarget, limits: Limits) -> Steps[Cut | None]:
        """The cut that was made ahead, where it serves as well as a new one would."""
        conversation, made = current.conversation, self._held.find(keys)
        is_special = limits.replace_cut or cut_target.by_rounds or cut_target.unsteady is not None
        if not made or is_special or not applies(made.cut, conversation) or ends_in_signed_tool_round(conversation):
            return None
        notes, made = (yield from self._notes.ready(current)), self._cutter.brought_forward(made, conversation)
        view = build_view(conversation, made.cut)
        if notes.written.covers != made.cut.notes_cover or self._cut_target(view, keys, limits):
            return None
        if Nearness.of(view, cut_target.tokens, None).fill > NOTES_FILL:  # the next cut would follow too soon
            return None
        return self._cutter.put_to_use(made, current, cut_target, notes)

    def _announce(self, fitted: Fitted, view: View, keys: list[str], limits: Limits, cause: str) -> None:
        target, budget = view.conversation.target, limits.budget
        if fitted.is_new_cut:
            report = fitted.report
            sizes = {"tokens_before": report.tokens_before, "tokens_after": report.tokens_after, "budget": budget}
            counts = {"messages_cut": report.messages_cut, "results_shortened": report.results_shortened}
            self._events.emit("cut", target, **sizes, **counts, cause=cause)
        elif budget and not view.cut and fitted.tokens * limits.ratio >= NEAR_BUDGET * budget:
            opening = "".join(keys[: view.conversation.head + 2])
            self._warn_once("near_budget", opening, target, tokens=round(fitted.tokens * limits.ratio), budget=budget)
        for span in view.repaired:
            counts = {"unanswered_calls": len(span.unanswered), "stray_results": len(span.strays)}
            self._warn_once("repaired", keys[span.stop], target, message=span.start, **counts)

    def _warn_once(self, kind: str, key: str, target: Target, /, **data: object) -> None:
        if not self._warned.get((kind, key)):
            self._warned.put((kind, key), True)
            self._events.emit(kind, target, logging.WARNING, **data)
