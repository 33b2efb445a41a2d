"""Where the tokens of logged conversations go. One pass over each, and no text is kept but short previews."""

import heapq
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import median_low
from typing import NamedTuple

from contextkeel.compaction.conversation import Conversation, Reader
from contextkeel.compaction.spans import Span, find_spans
from contextkeel.effects import run_offline
from contextkeel.profiles.catalogue import likely_window
from contextkeel.profiles.counting import MESSAGE_TOKENS, REPLY_TOKENS, count_each
from contextkeel.report.faults import HistoryFault, faults_in_message, faults_of_order, unknown_roles
from contextkeel.report.logs import Log
from contextkeel.report.turns import Turn, find_turns

LARGEST_RESULTS = 10
PREVIEW_CHARACTERS = 110
LAYERS = ("system", "schemas", "user", "assistant", "tool", "unlogged")
LEAST_JUMP = 4  # times the growth of a usual turn


class Contributor(NamedTuple):
    layer: str
    tool: str = ""


class Portion(NamedTuple):
    index_in_history: int
    source: Contributor
    tokens: int
    text: str = ""  # of a result


class LargeResult(NamedTuple):
    tokens: int
    sent_tokens: int  # over all the requests that held it
    conversation: str
    message: int
    tool: str
    preview: str
    turn: int | None  # the first that sent it


class Jump(NamedTuple):
    """A turn whose input grew far more than usual, and the largest thing that it added."""

    turn: int
    growth: int
    source: Contributor
    tokens: int
    message: int | None
    preview: str


@dataclass(frozen=True, kw_only=True)
class Course:
    """One conversation, turn by turn."""

    name: str
    model: str
    format: str
    window: int | None
    turns: list[Turn]
    layers: list[tuple[int, ...]]  # each turn's input, split as LAYERS
    jumps: list[Jump]
    faults: list[HistoryFault]

    @property
    def window_hit_at(self) -> int | None:
        """The first turn whose request and reply do not fit together."""
        over = (turn for turn in self.turns if self.window and turn.billed.input + turn.billed.output > self.window)
        return next((turn.number for turn in over), None)

    @property
    def window_due_at(self) -> int | None:
        """The turn at which the window would be hit, if the history went on growing at its average rate."""
        first, last = self.turns[0].billed.input, self.turns[-1].billed.input
        if not self.window or self.window_hit_at or last <= first:
            return None
        return len(self.turns) + (self.window - last) * (len(self.turns) - 1) // (last - first) + 1


@dataclass(kw_only=True)
class Growth:
    model: str | None = None
    window: int | None = None
    courses: list[Course] = field(default_factory=list)
    held: Counter[Contributor] = field(default_factory=Counter)  # each message once
    sent: Counter[Contributor] = field(default_factory=Counter)  # as often as it was sent
    largest: list[LargeResult] = field(default_factory=list)
    merged_requests: int = 0
    _reader: Reader = field(default_factory=Reader)

    def add(self, log: Log) -> None:
        conversation, model = log.read(self._reader), self.model or log.model
        spans = find_spans(conversation.stats, conversation.head, log.format)
        turns, (portions, faults) = find_turns(conversation, spans, log), _examine(conversation, spans)
        self._tally(log.name, portions, turns)
        self.merged_requests += log.earlier_requests
        course = Course(
            name=log.name,
            model=model,
            format=log.format.name,
            window=self.window or (run_offline(likely_window(model, 1 << 30)) if model else None),
            turns=turns,
            layers=_layers(portions, turns),
            jumps=_jumps(conversation, portions, turns),
            faults=sorted([*unknown_roles(log), *faults_of_order(conversation, spans), *faults]),
        )
        self.courses.append(course)

    def _tally(self, name: str, portions: list[Portion], turns: list[Turn]) -> None:
        lengths = [turn.sent for turn in turns]
        times_sent = list(accumulate(map(_scale, reversed(turns)), initial=0.0))[::-1]

        def sent_tokens(portion: Portion) -> int:
            return round(portion.tokens * times_sent[bisect_right(lengths, portion.index_in_history)])

        def first_turn(portion: Portion) -> int | None:
            before = bisect_right(lengths, portion.index_in_history)
            return before + 1 if before < len(turns) else None

        self.held[Contributor("unlogged")] += max(map(_unlogged, turns))
        self.sent[Contributor("unlogged")] += sum(map(_unlogged, turns))
        for portion in portions:
            self.held[portion.source] += portion.tokens
            self.sent[portion.source] += sent_tokens(portion)
        results = heapq.nlargest(LARGEST_RESULTS, (p for p in portions if p.source.tool), key=lambda p: p.tokens)
        self.largest += (
            LargeResult(
                p.tokens, sent_tokens(p), name, p.index_in_history, p.source.tool, _preview(p.text), first_turn(p)
            )
            for p in results
        )
        self.largest = heapq.nlargest(LARGEST_RESULTS, self.largest, key=lambda result: result.tokens)


def _preview(text: str) -> str:
    return text[:PREVIEW_CHARACTERS] + ("…" if len(text) > PREVIEW_CHARACTERS else "")


def _examine(conversation: Conversation, spans: list[Span]) -> tuple[list[Portion], list[HistoryFault]]:
    """Every token of the request, in order, and what is wrong within its messages."""
    portions = [
        Portion(-1, Contributor("system"), conversation.system_tokens),
        Portion(-1, Contributor("schemas"), conversation.schema_tokens),
        Portion(-1, Contributor("assistant"), REPLY_TOKENS),  # which open the reply
    ]
    faults: list[HistoryFault] = []
    names: dict[str, str] = {}
    for span in spans:
        # Not `conversation.entry`, which would keep them all in memory.
        entries = {i: conversation.format.read(conversation.messages[i]) for i in range(span.start, span.stop)}
        answered = {result: entries[index].calls[at].name for (index, at), result in span.answers.items()}
        for index, entry in entries.items():
            names.update((call.id, call.name) for call in entry.calls)
            results = [
                (answered.get((index, at)) or names.get(r.call_id), r.text) for at, r in enumerate(entry.results)
            ]
            portions += _split(conversation, index, [*results, *((call.name, r.text) for call, r in entry.hosted)])
            faults += faults_in_message(entry, index)
    return portions, faults


def _split(conversation: Conversation, index: int, results: list[tuple[str | None, str]]) -> Iterator[Portion]:
    stat = conversation.stats[index]
    layer = "user" if stat.from_user else stat.role
    if layer == "tool":  # the last result takes the rest, so a lone one is not counted again
        sizes = [size + MESSAGE_TOKENS for size in count_each([text for _, text in results[:-1]])]
        sizes.append(stat.tokens - sum(sizes))
    else:
        sizes = count_each([text for _, text in results]) if results else []
        yield Portion(index, Contributor(layer), stat.tokens - sum(sizes))
    for (name, text), size in zip(results, sizes, strict=True):
        yield Portion(index, Contributor("tool", (name or "(no call)")[:80]), size, text)


def _layers(portions: list[Portion], turns: list[Turn]) -> list[tuple[int, ...]]:
    """Each turn's input, by layer."""
    sums, done, rows = dict.fromkeys(LAYERS, 0), 0, []
    for turn in turns:
        while done < len(portions) and portions[done].index_in_history < turn.sent:
            sums[portions[done].source.layer] += portions[done].tokens
            done += 1
        row = [int(tokens * _scale(turn)) for tokens in sums.values()]
        row[-1 if _unlogged(turn) else row.index(max(row))] += turn.billed.input - sum(row)
        rows.append(tuple(row))
    return rows


def _scale(turn: Turn) -> float:
    """Where the provider counted less than the log holds, every part shrinks alike."""
    return min(1, turn.billed.input / turn.charge.input)


def _unlogged(turn: Turn) -> int:
    return max(0, turn.billed.input - turn.charge.input)


def _jumps(conversation: Conversation, portions: list[Portion], turns: list[Turn]) -> list[Jump]:
    steps = [(after.billed.input - before.billed.input, before, after) for before, after in pairwise(turns)]
    if not steps:
        return []
    usual, peak = median_low(step[0] for step in steps), max(turn.billed.input for turn in turns)
    # The largest is always told. Any other must stand out from the rest, or be a good part of the whole.
    steps.sort(key=lambda step: -step[0])
    least = min(max(LEAST_JUMP * usual, peak / 100), max(2 * usual, peak / 10))
    large = [step for step in steps if step[0] >= least] or steps[: steps[0][0] > 0]
    places, jumps = [portion.index_in_history for portion in portions], []
    for growth, before, after in large:
        added = portions[bisect_left(places, before.sent) : bisect_left(places, after.sent)]
        rest = Portion(-1, Contributor("unlogged"), _unlogged(after) - _unlogged(before))
        index, source, tokens, text = max([*added, rest], key=lambda portion: portion.tokens)
        text = text or (conversation.entry(index).full_text if index >= 0 else "")
        jumps.append(Jump(after.number, growth, source, tokens, index if index >= 0 else None, _preview(text)))
    return jumps
