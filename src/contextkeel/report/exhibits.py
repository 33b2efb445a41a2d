"""Views to show beside their originals on the page: those of the largest conversations, and of every loss."""

import heapq
from collections import defaultdict
from collections.abc import Sequence

from contextkeel.jsonio import Json
from contextkeel.report.comparison import FULL
from contextkeel.report.mentions import first_mention
from contextkeel.report.replay import Moment, Recording
from contextkeel.report.views import Seen

LARGEST = 6  # conversations that are shown though they lost nothing
CHARACTERS = 4_000_000  # of text on a page, shared among its messages
LEAST_CHARACTERS, AROUND_A_VALUE = 40, 120


class Exhibits:
    """Watches a comparison."""

    def __init__(self, recordings: Sequence[Recording], budget: int | None) -> None:
        self._exhibits = {each: _Exhibit(each, budget or each.default_budget) for each in recordings}

    def watch(self, recording: Recording, strategy: str, moment: Moment) -> None:
        if exhibit := self._exhibits.get(recording):
            exhibit.add(strategy, moment)

    def data(self) -> list[Json]:
        largest = heapq.nlargest(LARGEST, self._exhibits, key=lambda recording: recording.conversation.tokens)
        shown = [exhibit for recording, exhibit in self._exhibits.items() if exhibit.has_losses or recording in largest]
        most = fair_length([len(seen.text) for exhibit in shown for seen in exhibit.messages], CHARACTERS)
        return [exhibit.data(max(LEAST_CHARACTERS, most)) for exhibit in shown]


class _Exhibit:
    """Each message is listed once. A stretch holds places in that list, and a view is the start of a stretch."""

    def __init__(self, recording: Recording, budget: int) -> None:
        self._recording, self._budget = recording, budget
        self.messages, self.has_losses = list(recording.originals), False
        self._made: dict[bytes, int] = {}
        self._stretches: list[list[list[int]]] = []  # as runs: a first place and a length
        self._newest: tuple[object, int] = (None, 0)  # the last stretch, and how much of it is listed
        self._turns = defaultdict[int, Json](lambda: {"views": {}})
        self._values = defaultdict[int, set[str]](set)  # that a clipped message must still show

    def add(self, strategy: str, moment: Moment) -> None:
        turn, (stretch, length) = self._turns[moment.turn.number], moment.view
        if strategy == FULL:
            needs = self._recording.needs(moment.turn) if moment.needed else []
            turn |= {"number": moment.turn.number, "reply": moment.turn.reply}
            turn["needed"] = [[need.value, need.source] for need in needs]
        for value, source in turn["needed"]:
            for index in (source, *moment.turn.reply) if value in moment.lost else ():
                self._values[index].add(value)
        self.has_losses |= bool(moment.lost)
        view = {"tokens": moment.charge.input, "lost": moment.lost, "cut": moment.is_cut, "refused": moment.is_refused}
        if not moment.is_refused and (strategy == FULL or stretch is not self._recording.whole):
            if self._newest[0] is not stretch:
                self._stretches.append([])
                self._newest = stretch, 0
            self._list(stretch.messages[self._newest[1] : length])
            self._newest = stretch, max(length, self._newest[1])
            view["stretch"] = len(self._stretches) - 1
        turn["views"][strategy] = {**view, "length": length}

    def data(self, most_characters: int) -> Json:
        conversation, strategies = self._recording.conversation, max(len(t["views"]) for t in self._turns.values())
        return {
            "name": self._recording.log.name,
            "all_turns": len(self._recording.turns),
            "budget": self._budget,
            "fixed_tokens": conversation.system_tokens + conversation.schema_tokens,
            "turns": [turn for turn in self._turns.values() if len(turn["views"]) == strategies],
            "stretches": self._stretches,
            "messages": [
                [seen.role, seen.original, seen.tokens, *_clipped(seen.text, most_characters, self._values[place])]
                for place, seen in enumerate(self.messages)
            ],
        }

    def _list(self, messages: list[Seen]) -> None:
        runs = self._stretches[-1]
        for seen in messages:
            place = self._made.setdefault(seen.digest, len(self.messages)) if seen.original is None else seen.original
            if place == len(self.messages):
                self.messages.append(seen)
            if runs and sum(runs[-1]) == place:
                runs[-1][1] += 1
            else:
                runs.append([place, 1])


def _clipped(text: str, most: int, values: set[str]) -> tuple[str, int]:
    """Its start and the surroundings of each value, and how many characters are left out."""
    found = sorted((at, at + len(value)) for value in values if (at := first_mention(value, text)) is not None)
    pieces, end = [text[:most]], most
    for start, stop in found:
        start, stop = max(end, start - AROUND_A_VALUE), max(end, stop + AROUND_A_VALUE)
        pieces += ["\n…\n" * (start > end), text[start:stop]]
        end = stop
    return "".join(pieces), len(text) - sum(map(len, pieces[::2]))


def fair_length(lengths: list[int], room: int) -> int:
    """The length to clip the longest texts to, so that all fit in `room` together."""
    for done, length in enumerate(sorted(lengths)):
        if length * (len(lengths) - done) > room:
            return room // (len(lengths) - done)
        room -= length
    return max(lengths, default=0)
