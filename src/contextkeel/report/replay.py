"""Replay a logged conversation turn by turn, under any way of choosing what to send."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, takewhile
from typing import NamedTuple

from contextkeel.compaction.conversation import Reader
from contextkeel.compaction.spans import find_spans
from contextkeel.errors import CannotFit
from contextkeel.jsonio import Json, as_text
from contextkeel.keel import Keel
from contextkeel.report.logs import Log
from contextkeel.report.needs import SEPARATOR, Need, find_needs, plain_text
from contextkeel.report.prices import Charge
from contextkeel.report.turns import Turn, find_turns

LEAST_ROOM = 600  # tokens of history, in a budget that is not given

Viewer = Callable[[list[Json]], list[Json]]
"""From a history to the messages to send, both with their leading system messages."""


class Seen(NamedTuple):
    """A message of a view."""

    digest: bytes
    role: str
    tokens: int
    text: str
    original: int | None  # its index in the history, where it is unchanged


class Moment(NamedTuple):
    turn: Turn
    view: list[Seen]  # after the system prompt
    charge: Charge
    needed: list[str]
    lost: list[str]
    is_cut: bool  # the view does not extend the one before it
    is_refused: bool  # the view is over the budget, or none could be made


class Recording:
    """A log, prepared once for any number of replays."""

    def __init__(self, log: Log, reader: Reader) -> None:
        self.log, self.conversation = log, log.read(reader)
        spans = find_spans(self.conversation.stats, self.conversation.head, log.format)
        self.turns = find_turns(self.conversation, spans, log)
        self._needs: dict[int, list[Need]] = {}

    def budget_for(self, share: float) -> int:
        """Room for the parts that are always sent, and for `share` of the history."""
        fixed = self.conversation.fixed_tokens
        return fixed + max(LEAST_ROOM, int(share * (self.conversation.tokens - fixed)))

    def viewer(self, keel: Keel) -> Viewer:
        log, format = self.log, self.log.format

        def view(history: list[Json]) -> list[Json]:
            return format.history(keel.fit(format.with_history(log.request, history), format=format.name).request)

        return view

    def replay(self, viewer: Viewer | None, budget: int) -> Iterator[Moment]:
        """Without a viewer, the full history. Only turns over the budget are scored, since no other can lose."""
        head, fixed, messages = self.conversation.head, self.conversation.fixed_tokens, self.log.messages
        known = {id(message): seen for message, seen in zip(messages, self.originals, strict=True)}
        last: list[Seen] | None = None
        for turn in self.turns:
            view, is_pressed, is_refused = self.originals[head : turn.sent], turn.charge.input > budget, False
            needs = self.needs(turn) if is_pressed else []
            if viewer is None or not is_pressed:
                yield Moment(turn, view, turn.charge, [need.value for need in needs], [], False, False)
                last = view
                continue
            try:
                view = [
                    known.get(id(message)) or self._seen(message) for message in viewer(messages[: turn.sent])[head:]
                ]
            except CannotFit:
                is_refused = True
            shared = list(takewhile(lambda pair: pair[0].digest == pair[1].digest, zip(view, last or (), strict=False)))
            cached = 0 if last is None or turn.is_cold else fixed + sum(seen.tokens for seen, _ in shared)
            charge = Charge(fixed + sum(seen.tokens for seen in view), cached, turn.charge.output)
            is_refused, texts = is_refused or charge.input > budget, [seen.text for seen in reversed(view)]
            lost = [need.value for need in needs if is_refused or not need.is_met_by(texts)]
            is_cut = not is_refused and (last is None or len(shared) < len(last))
            yield Moment(turn, view, charge, [need.value for need in needs], lost, is_cut, is_refused)
            last = view

    def needs(self, turn: Turn) -> list[Need]:
        if turn.number not in self._needs:
            history, stops = self._history
            reply = [self.conversation.entry(index) for index in turn.reply]
            stop = stops[turn.sent - self.conversation.head]
            self._needs[turn.number] = find_needs(reply, history, stop, self._always_sent)
        return self._needs[turn.number]

    @cached_property
    def originals(self) -> list[Seen]:
        return [
            Seen(stat.digest, stat.role, stat.tokens, plain_text(self.conversation.entry(index)), index)
            for index, stat in enumerate(self.conversation.stats)
        ]

    @cached_property
    def _history(self) -> tuple[str, list[int]]:
        texts = [seen.text + SEPARATOR for seen in self.originals[self.conversation.head :]]
        return "".join(texts), list(accumulate(map(len, texts), initial=0))

    @cached_property
    def _always_sent(self) -> str:
        request, format = self.log.request, self.log.format
        opening = [seen.text for seen in self.originals[: self.conversation.head]]
        return "\n".join([format.system_text(request), *opening, *map(as_text, format.schemas(request))])

    def _seen(self, message: Json) -> Seen:
        stat = self.conversation.stats_of(message)
        return Seen(stat.digest, stat.role, stat.tokens, plain_text(self.log.format.read(message)), None)


@dataclass(kw_only=True)
class Tally:
    """The sum of any number of replays."""

    steps: int = 0  # over the budget, and in need of a value
    broken_steps: int = 0
    needed_values: int = 0
    lost_values: int = 0
    lost_shares: float = 0
    cuts: int = 0
    refused: int = 0
    sent_tokens: int = 0
    charges: dict[str, list[Charge]] = field(default_factory=dict)  # by model

    def add(self, moment: Moment, model: str) -> None:
        if moment.needed:
            self.steps += 1
            self.broken_steps += bool(moment.lost)
            self.needed_values += len(moment.needed)
            self.lost_values += len(moment.lost)
            self.lost_shares += len(moment.lost) / len(moment.needed)
        self.cuts += moment.is_cut
        self.refused += moment.is_refused
        self.sent_tokens += moment.charge.input
        self.charges.setdefault(model, []).append(moment.charge)

    @property
    def lost(self) -> float:
        """Each step weighs the same, so that one reply with a long list cannot outweigh the rest."""
        return self.lost_shares / max(1, self.steps)

    @property
    def broken(self) -> float:
        return self.broken_steps / max(1, self.steps)
