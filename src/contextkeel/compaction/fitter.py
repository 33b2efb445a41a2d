"""Fit a request to its limits: reuse the stored cut while it fits, else make a new one."""

import logging
import math
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from contextkeel.compaction.conversation import Conversation, Reader
from contextkeel.compaction.cut import Cut
from contextkeel.compaction.cut_store import CutStore, applies, prefix_keys
from contextkeel.compaction.cutter import Cutter
from contextkeel.compaction.draft import Demand
from contextkeel.compaction.fitted import Fitted
from contextkeel.compaction.rewrites import Rewrites
from contextkeel.compaction.view import View, build_view
from contextkeel.dialects import Dialect
from contextkeel.effects import Await, Steps, Work
from contextkeel.events import Events, Target
from contextkeel.jsonio import Json
from contextkeel.memo import Memo
from contextkeel.settings import Settings
from contextkeel.stores import Store

NEAR_BUDGET = 0.8
LEAST_USEFUL_ROOM = 1 / 3  # of the room under the ceiling


@dataclass(frozen=True, kw_only=True)
class Allowance:
    """The limits of one attempt, in the provider's tokens. `None` means that none is known."""

    budget: int | None = None
    ceiling: int | None = None  # the most input that can be sent; used when fixed parts leave no room in the budget
    window: int | None = None  # input and output together, for a call for notes
    max_bytes: int | None = None
    ratio: float = 1.0  # the provider's tokens for one of ours
    short_system: bool = False
    minimal: bool = False  # the last two rounds and a minimal record
    replace_cut: bool = False  # the provider refused the view: cut afresh, which also drops stale signed thinking
    online: bool = True  # the driver can fulfil `Ask`


class Fitter:
    """Safe across threads and conversations."""

    def __init__(self, settings: Settings, events: Events, store: Store | None) -> None:
        self._settings, self._events = settings, events
        self._reader, self._rewrites = Reader(), Rewrites(settings)
        self._cutter, self._cuts = Cutter(settings, events), CutStore(store, events)
        self._fingerprint = settings.cut_fingerprint()
        self._cutting: dict[str, Future[None]] = {}
        self._warned: Memo[tuple[str, str], bool] = Memo(20_000)

    def read(self, request: Json, dialect: Dialect, target: Target) -> Conversation:
        return self._reader.read(request, dialect, target)

    def forget(self, tenant: str) -> None:
        """Drop what this process remembers. The shared store is the caller's to clear."""
        self._cuts.memory.forget(tenant)
        self._cutter.pages.clear()
        self._rewrites.clear()

    def fit(self, original: Conversation, allowance: Allowance) -> Steps[Fitted]:
        conversation, dialect = original, original.dialect
        if allowance.short_system and self._settings.short_system:
            conversation = self.read(
                dialect.with_system(original.request, self._settings.short_system), dialect, original.target
            )
            conversation.changed = True
        if self._rewrites.may_apply(conversation):
            conversation = yield Work(partial(self._rewrites.apply, conversation))
        if dialect.history_is_on_server(conversation.request):
            return Fitted(original, build_view(conversation, None), allowance.budget, allowance.ratio, is_new=False)

        keys = prefix_keys(conversation, (self._fingerprint, allowance.budget, allowance.max_bytes, allowance.minimal))
        view = yield from self._stored_view(conversation, keys, allowance)
        is_new = False
        if self._demand(view, keys, allowance):
            view, is_new = yield from self._cut_once(conversation, keys, allowance)
        elif not view.cut and 2 * view.tokens > (allowance.budget or math.inf):
            self._cutter.files.watch(conversation)
        fitted = Fitted(original, view, allowance.budget, allowance.ratio, is_new=is_new)
        self._announce(fitted, view, keys, allowance)
        return fitted

    def _stored_view(self, conversation: Conversation, keys: list[str], allowance: Allowance) -> Steps[View]:
        # Far below every limit no cut can exist, so small requests never wait for the store.
        may_be_cut = (
            2 * conversation.tokens * max(1, allowance.ratio) > (allowance.budget or math.inf)
            or conversation.size_bytes > (allowance.max_bytes or math.inf)
            or self._settings.max_rounds is not None
        )
        return build_view(conversation, (yield from self._cuts.latest(conversation, keys, may_be_cut)))

    def _demand(self, view: View, keys: list[str], allowance: Allowance) -> Demand | None:
        """What a new cut must achieve, or `None` where the view can go as it is."""
        tokens, limit = view.tokens, self._limit(view, keys, allowance)
        size_bytes = allowance.max_bytes or math.inf
        too_large = tokens > limit or (allowance.max_bytes is not None and view.size_bytes > size_bytes)
        by_rounds = self._settings.max_rounds is not None and view.rounds > self._settings.max_rounds
        forced = allowance.replace_cut or (allowance.minimal and not view.cut)
        if not (too_large or by_rounds or (forced and view.messages)):
            return None
        window = allowance.window or allowance.ceiling or allowance.budget
        return Demand(
            tokens=int(min(limit, 4 * view.conversation.tokens + 10_000)),
            size_bytes=size_bytes,
            window=int(window / allowance.ratio) if window else None,
            by_rounds=by_rounds,
            minimal=allowance.minimal,
            repair_only=allowance.replace_cut and not (too_large or by_rounds or view.cut or allowance.minimal),
            online=allowance.online,
            ratio=allowance.ratio,
        )

    def _limit(self, view: View, keys: list[str], allowance: Allowance) -> float:
        if allowance.budget is None:
            return math.inf
        budget, conversation = allowance.budget / allowance.ratio, view.conversation
        if view.tokens <= budget or not allowance.ceiling or allowance.ceiling <= allowance.budget:
            return budget
        ceiling, shapes = allowance.ceiling / allowance.ratio, conversation.shapes
        request = [index for index, shape in enumerate(shapes) if shape.role == "user"][-1:]
        floor = conversation.fixed_tokens + sum(shapes[index].tokens for index in {*request, *conversation.pinned})
        if budget - floor >= LEAST_USEFUL_ROOM * (ceiling - floor) > 0:
            return budget
        sizes = {"fixed_tokens": round(floor * allowance.ratio), "budget": allowance.budget}
        self._warn_once("little_room", "".join(keys[: conversation.head + 2]), conversation.target, **sizes)
        return ceiling

    def _cut_once(self, conversation: Conversation, keys: list[str], allowance: Allowance) -> Steps[tuple[View, bool]]:
        """The view, and whether its cut is new. One thread cuts while the others wait."""
        mine: Future[None] = Future()
        first = self._cutting.setdefault(keys[-1], mine)
        try:
            if first is not mine:
                with suppress(TimeoutError):
                    yield Await(first, self._settings.notes.timeout_s + 30)
                allowance = replace(allowance, replace_cut=False)
            view = yield from self._stored_view(conversation, keys, allowance)  # another may have finished just now
            demand = self._demand(view, keys, allowance)
            return ((yield from self._cut(view, keys, demand, allowance)), True) if demand else (view, False)
        finally:
            if first is mine:
                del self._cutting[keys[-1]]
            mine.set_result(None)

    def _cut(self, current: View, keys: list[str], demand: Demand, allowance: Allowance) -> Steps[View]:
        conversation, previous = current.conversation, current.cut
        cut: Cut = yield from self._cutter.cut(current, demand)
        # The latest cut is the one that covers the most, so a new one must not cover less.
        cut = cut.covering(min(previous.covers + 1, cut.made_at) if previous else 0)
        standing = yield from self._cuts.save(conversation, keys, cut, bool(previous and previous.covers == cut.covers))
        if standing != cut and applies(standing, conversation):
            view = build_view(conversation, standing)
            if view.tokens <= demand.tokens and not self._demand(view, keys, replace(allowance, replace_cut=False)):
                return view
        if standing != cut:
            cut = cut.covering(cut.made_at)
            yield from self._cuts.save(conversation, keys, cut, replace=True)
        return build_view(conversation, cut)

    def _announce(self, fitted: Fitted, view: View, keys: list[str], allowance: Allowance) -> None:
        target, budget = view.conversation.target, allowance.budget
        if fitted.is_new_cut:
            report = fitted.report
            sizes = {"tokens_before": report.tokens_before, "tokens_after": report.tokens_after, "budget": budget}
            self._events.emit(
                "cut", target, **sizes, messages_cut=report.messages_cut, results_shortened=report.results_shortened
            )
        elif budget and not view.cut and fitted.tokens * allowance.ratio >= NEAR_BUDGET * budget:
            opening = "".join(keys[: view.conversation.head + 2])
            self._warn_once(
                "near_budget", opening, target, tokens=round(fitted.tokens * allowance.ratio), budget=budget
            )
        for span in view.repaired:
            counts = {"unanswered_calls": len(span.unanswered), "stray_results": len(span.strays)}
            self._warn_once("repaired", keys[span.stop], target, message=span.start, **counts)

    def _warn_once(self, kind: str, key: str, target: Target, /, **data: object) -> None:
        if not self._warned.get((kind, key)):
            self._warned.put((kind, key), True)
            self._events.emit(kind, target, logging.WARNING, **data)
