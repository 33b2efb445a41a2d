"""Replay a logged conversation turn by turn, under any way of choosing what to send."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from contextkeel.compaction.conversation import Reader
from contextkeel.compaction.fitted import Fitted
from contextkeel.compaction.limits import ROOM_FOR_RECALL, room_for_recall
from contextkeel.compaction.offer import free_name
from contextkeel.compaction.spans import find_spans
from contextkeel.compaction.view import TOOL_TOKENS
from contextkeel.errors import CannotFit
from contextkeel.events import Target
from contextkeel.exchange import offline
from contextkeel.formats import Format
from contextkeel.jsonio import Json, as_text
from contextkeel.keel import Keel
from contextkeel.report.log import Log
from contextkeel.report.mentions import Mentions
from contextkeel.report.needs import Need, find_needs, plain_text
from contextkeel.report.prices import Charge
from contextkeel.report.turns import Turn, find_turns
from contextkeel.report.views import Seen, Stretch, View

DEFAULT_SHARE, LEAST_ROOM = 1 / 3, 600  # of the history and in tokens, in a budget that is not given

Viewer = Callable[[list[Json]], list[Json]]
"""From a history to the messages to send, both with their leading system messages."""


class Wrapping(Keel):
    def fit_as_wrapped(self, request: Json, format: Format) -> Fitted:
        """As `fit`, with the recall tool that a wrapped client's request gets."""
        conversation = self._services.fitter.read(request, format, Target(model=format.model(request)))
        conversation.may_offer_recall = self.settings.recall
        return offline.fit(self._services, conversation)


class Moment(NamedTuple):
    turn: Turn
    view: View
    charge: Charge
    needed: list[str]
    lost: list[str]
    is_cut: bool  # the view does not extend the one before it
    is_refused: bool  # the view is over the budget, or none could be made
    weight: float = 1  # how many turns it stands for


class Recording:
    """A log, prepared once for any number of replays."""

    def __init__(self, log: Log, reader: Reader) -> None:
        self.log, self.conversation = log, log.read(reader)
        spans = find_spans(self.conversation.stats, self.conversation.head, log.format)
        self.turns = find_turns(self.conversation, spans, log)
        self.messages = log.messages
        self._needs: dict[int, list[Need]] = {}

    def budget_for(self, share: float) -> int:
        """Room for the parts that are always sent, and for `share` of the history."""
        fixed = self.conversation.fixed_tokens
        return fixed + max(LEAST_ROOM, int(share * (self.conversation.tokens - fixed)))

    @cached_property
    def default_budget(self) -> int:
        """The recall tool, and the room that is kept for its answers, take nothing from the history's share."""
        budget = self.budget_for(DEFAULT_SHARE)
        if not free_name(self.log.format, self.log.request):
            return budget
        return budget + TOOL_TOKENS + min(ROOM_FOR_RECALL, (budget - self.conversation.fixed_tokens + TOOL_TOKENS) // 7)

    def viewer(self, keel: Keel) -> Viewer:
        log, format = self.log, self.log.format

        def view(history: list[Json]) -> list[Json]:
            return format.history(keel.fit(format.with_history(log.request, history), format=format.name).request)

        return view

    def replay(self, viewer: Viewer | None, budget: int) -> Iterator[Moment]:
        """Without a viewer, the full history. Only turns over the budget are scored, since no other can lose."""
        replay = Replay(self, budget)
        for turn in self.turns:
            if viewer is None or turn.charge.input <= budget:
                yield replay.whole(turn)
                continue
            try:
                yield replay.moment(turn, replay.view_of(viewer(self.messages[: turn.sent])))
            except CannotFit:
                yield replay.whole(turn, is_refused=True)

    def needs(self, turn: Turn) -> list[Need]:
        if turn.number not in self._needs:
            reply = [self.conversation.entry(index) for index in turn.reply]
            self._needs[turn.number] = find_needs(reply, self._history, turn.sent, self._always_sent)
        return self._needs[turn.number]

    def seen(self, message: Json) -> Seen:
        if known := self._known.get(id(message)):
            return known
        stat = self.conversation.stats_of(message)
        return Seen(stat.digest, stat.role, stat.tokens, plain_text(self.log.format.read(message)), None)

    @cached_property
    def originals(self) -> list[Seen]:
        return [
            Seen(stat.digest, stat.role, stat.tokens, plain_text(self.conversation.entry(index)), index)
            for index, stat in enumerate(self.conversation.stats)
        ]

    @cached_property
    def whole(self) -> Stretch:
        return Stretch(self.originals[self.conversation.head :], self.conversation.fixed_tokens)

    @cached_property
    def _known(self) -> dict[int, Seen]:
        return {id(message): seen for message, seen in zip(self.messages, self.originals, strict=True)}

    @cached_property
    def _history(self) -> Mentions:
        return Mentions(seen.text * (index >= self.conversation.head) for index, seen in enumerate(self.originals))

    @cached_property
    def _always_sent(self) -> str:
        request, format = self.log.request, self.log.format
        opening = [seen.text for seen in self.originals[: self.conversation.head]]
        return "\n".join([format.system_text(request), *opening, *map(as_text, format.schemas(request))])


class Replay:
    """Scores one view after another."""

    def __init__(self, recording: Recording, budget: int) -> None:
        self._recording, self._budget, self._head = recording, budget, recording.conversation.head
        self._last: View | None = None

    def whole(self, turn: Turn, *, is_refused: bool = False) -> Moment:
        view = View(self._recording.whole, turn.sent - self._head)
        if is_refused:
            return self.moment(turn, view)._replace(is_cut=False, is_refused=True)
        self._last, needs = view, self._recording.needs(turn) if turn.charge.input > self._budget else []
        return Moment(turn, view, turn.charge, [need.value for need in needs], [], False, False)

    def view_of(self, history: Sequence[Json], tool_tokens: int = 0) -> View:
        """In the last view's stretch, if it extends that view."""
        recording, last = self._recording, self._last
        messages, fixed = (
            list(map(recording.seen, history[self._head :])),
            recording.conversation.fixed_tokens + tool_tokens,
        )
        is_open = last and last.stretch is not recording.whole and last.length == len(last.stretch.messages)
        if not (last and is_open and last.stretch.sizes[0] == fixed and last.shared_with(messages) == last.length):
            return View(Stretch(messages, fixed), len(messages))
        last.stretch.extend(messages[last.length :])
        return View(last.stretch, len(messages))

    def moment(self, turn: Turn, view: View) -> Moment:
        last, self._last, needs = self._last, view, self._recording.needs(turn)
        shared = min(view.length, last.shared_with(view.stretch.messages)) if last else 0
        # Tools come first in a prompt, so one more of them leaves nothing in the cache.
        is_warm = last and not turn.is_cold and last.stretch.sizes[0] == view.stretch.sizes[0]
        charge = Charge(view.tokens, view.stretch.sizes[shared] if is_warm else 0, turn.charge.output)
        is_refused = view.tokens > self._budget
        lost = [need.value for need in needs if is_refused or not view.stretch.shows(need, view.length)]
        is_cut = not is_refused and (last is None or shared < last.length)
        return Moment(turn, view, charge, [need.value for need in needs], lost, is_cut, is_refused)


class WrappedReplay(Replay):
    """What a wrapped client would send. Fitting reads the whole history, so it is done for as few turns as possible.

    Between two cuts each view extends the last. So one view, just before the next cut, holds all those before it.
    """

    def __init__(self, recording: Recording, budget: int, keel: Wrapping) -> None:
        super().__init__(recording, budget)
        self.turns, self._keel, self._sizes = recording.turns, keel, [turn.charge.input for turn in recording.turns]
        self._room = 0.0  # that the last view left
        self._stride, self._swelling = 2, 1.0  # a view may grow by more than the history, for what it brings back

    def moments(self, start: int = 0) -> Iterator[Moment]:
        turns, done, self._room = self.turns, start, 0
        while done < len(turns):
            for moment in self._run_from(done) or [self._one(turns[done])]:
                done += 1
                yield moment

    def _one(self, turn: Turn) -> Moment:
        self._room = 0
        if turn.charge.input <= self._budget:
            return self.whole(turn)
        view = self._fitted(turn) if self._recording.conversation.fixed_tokens < self._budget else None
        return self.moment(turn, view) if view else self.whole(turn, is_refused=True)

    def _run_from(self, start: int) -> list[Moment]:
        """The next turns that surely need no cut. Notes are asked for ahead of a cut, so they need every turn."""
        if not (last := self._last) or self._room <= 0 or self._keel.settings.summarizer:
            return []
        room = self._room if self._swelling == 1 else self._room / self._swelling / 2
        stop = min(start + self._stride, bisect_right(self._sizes, self._sizes[start - 1] + room))
        before, *turns = self.turns[start - 1 : max(start, stop)]
        if not turns:
            return []
        view = self._fitted(turns[-1])
        if not view or view.stretch is not last.stretch or view.length - last.length != turns[-1].sent - before.sent:
            self._stride = 1
            return [self._one(turn) for turn in turns]
        self._stride *= 2
        self._swelling = max(
            self._swelling, (view.tokens - last.tokens) / max(1, self._sizes[stop - 1] - before.charge.input)
        )
        return [self.moment(turn, View(view.stretch, last.length + turn.sent - before.sent)) for turn in turns]

    def _fitted(self, turn: Turn) -> View | None:
        log = self._recording.log
        request = log.format.with_history(log.request, self._recording.messages[: turn.sent])
        try:
            fitted = self._keel.fit_as_wrapped(request, log.format)
        except CannotFit:
            return None
        limit = self._budget * fitted.tokens / fitted.report.tokens_after
        self._room = min(limit, self._budget) - room_for_recall(fitted.view, limit) - fitted.tokens
        return self.view_of(log.format.history(fitted.request), TOOL_TOKENS * bool(fitted.view.recall_tool))


@dataclass(kw_only=True)
class Tally:
    """The sum of any number of replays."""

    steps: int = 0  # over the budget, and in need of a value
    broken_steps: int = 0
    needed_values: int = 0
    lost_values: int = 0
    lost_shares: float = 0
    cuts: float = 0
    refused: float = 0
    sent_tokens: float = 0
    charges: dict[str, list[tuple[Charge, float]]] = field(default_factory=dict)  # by model, with their weights

    def add(self, moment: Moment, model: str) -> None:
        if moment.needed:
            self.steps += 1
            self.broken_steps += bool(moment.lost)
            self.needed_values += len(moment.needed)
            self.lost_values += len(moment.lost)
            self.lost_shares += len(moment.lost) / len(moment.needed)
        self.cuts += moment.is_cut * moment.weight
        self.refused += moment.is_refused * moment.weight
        self.bill(moment.charge, model, moment.weight)

    def bill(self, charge: Charge, model: str, weight: float = 1) -> None:
        self.sent_tokens += charge.input * weight
        self.charges.setdefault(model, []).append((charge, weight))

    @property
    def lost(self) -> float:
        """Each step weighs the same, so that one reply with a long list cannot outweigh the rest."""
        return self.lost_shares / max(1, self.steps)

    @property
    def broken(self) -> float:
        return self.broken_steps / max(1, self.steps)
