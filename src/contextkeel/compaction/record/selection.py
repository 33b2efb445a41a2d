"""Choose rows: first those that the record is bound to hold, then by expected need for each token (lazy greedy)."""

from collections.abc import Callable, Collection, Iterable
from heapq import heapify, heappop, heappush

import numpy as np

from contextkeel.compaction.record.book import RESULT, USER, Book, Figures
from contextkeel.compaction.record.needs import Needs
from contextkeel.compaction.record.pages import Numbers
from contextkeel.compaction.record.scorer import Scores

QUOTE = 2.0  # what a torn quotation costs, against an action that lacks all its values
DEFINITION = 0.15  # the worth that is left in a value's own row once speech has mentioned it
ROW_TOKENS = 1.8  # line breaks, labels and gap marks
NEAR_ENOUGH = 0.85  # taking a choice that is nearly the best saves most rechecks
GIVE_UP_AFTER = 60  # choices in a row that do not fit


# Negated worth for each token, negated first row (so that newer ones win ties), end, and worth apart from its terms.
_Choice = tuple[float, int, int, float]


class Selection:
    """`picks` grows in order of worth, so any prefix of it is a sound record."""

    def __init__(self, book: Book, scores: Scores, whole: Collection[int], hidden: Collection[int], tokens: float):
        """`whole` are the pages that the view shows anyway, and `hidden` those that it must not."""
        self.book, self.needs, self.spare = book, Needs(book, {*whole, *hidden}), tokens
        self.picks: list[list[int]] = []
        self.is_open = ~np.isin(np.arange(len(book.pages)), [*whole, *hidden])
        self._scores, self._lines = scores, set[int]()
        self._costs: list[float] = (book.row_tokens + ROW_TOKENS).tolist()
        self._terms: list[int] = book.mention_term.tolist()
        self._starts: list[int] = book.row_start.tolist()
        self._line_keys: list[int] = book.row_line.tolist()
        self._defines: list[bool] = ((book.page_voice[book.row_page] == RESULT) & book.row_is_text).tolist()
        # What a term is still worth in speech, and in the result that defines it.
        self._in_speech, self._in_results = scores.terms.copy(), scores.terms.copy()
        is_shown = np.isin(book.mention_page, list(whole))
        self.mention(book.mention_term[is_shown])
        self._in_results[book.mention_term[is_shown & (book.mention_voice == RESULT)]] = 0
        self._lines.update(book.row_line[np.isin(book.row_page, list(whole))].tolist())

    def mention(self, terms: Numbers) -> None:
        """A mention leaves the row that defines a value still worth showing."""
        self._in_results[terms] = np.minimum(self._in_results[terms], DEFINITION * self._scores.terms[terms])
        self._in_speech[terms] = 0

    def take_in_order(self, groups: Iterable[Iterable[int]], tokens: float, *, skips: bool = False) -> None:
        """Each group of rows whole. The first that does not fit ends it, unless it `skips` those."""
        tokens, misses = min(tokens, self.spare), 0
        for group in groups:
            if (cost := self.cost(rows := self.needs.of(*group))) <= tokens:
                tokens -= cost
                self._take(rows)
            elif not skips or (misses := misses + 1) > GIVE_UP_AFTER:
                return

    def take_by_worth(self, price: Callable[[float], float]) -> None:
        """While a token is worth its price, which rises as less is to spare."""
        worth = [self._in_speech.tolist(), self._in_results.tolist()]
        self._cover([row for rows in self.picks for row in rows], worth)
        self._greedy(self._choices(np.array(worth), price(self.spare)), worth, price)

    def _choices(self, worth: Figures, least: float) -> list[_Choice]:
        book, costs = self.book, np.array(self._costs)
        gains = book.by_row(worth[np.array(self._defines, int)[book.mention_row], book.mention_term])
        # An old line of the user's may have been taken back since, so it is shown only for a value.
        in_fields = book.by_term((book.page_voice[book.mention_page] == RESULT) * (book.mention_field != 0) * 1.0)
        has_value = book.by_row((book.term_is_exact | (in_fields > 0))[book.mention_term] * 1.0) > 0
        is_open = self.is_open[book.row_page] & (has_value | (book.page_voice[book.row_page] != USER))
        rows = np.flatnonzero(is_open & (gains > max(least, 1e-9) * costs))
        choices = [
            (-worth, -row, row + 1, 0.0)
            for worth, row in zip((gains / costs)[rows].tolist(), rows.tolist(), strict=True)
        ]

        is_open = (self.is_open & (book.page_voice == RESULT))[book.stretch_page]
        quoted, starts = QUOTE * self._scores.stretches, book.stretch_start.tolist()
        densities = (quoted + np.bincount(book.row_stretch, gains)) / np.bincount(book.row_stretch, costs)
        stretches = np.flatnonzero(is_open & (densities > least)).tolist()
        return choices + [(-float(densities[n]), -starts[n], starts[n + 1], float(quoted[n])) for n in stretches]

    def drop_last(self) -> list[int]:
        self.needs.shown.difference_update(rows := self.picks.pop())
        return rows

    def cost(self, rows: Iterable[int]) -> float:
        return sum(map(self._costs.__getitem__, rows))

    def _greedy(self, heap: list[_Choice], worth: list[list[float]], price: Callable[[float], float]) -> None:
        heapify(heap)
        waiting: dict[int, list[_Choice]] = {}  # choices that get cheaper once a row is shown
        misses = 0
        while heap and misses < GIVE_UP_AFTER and -heap[0][0] >= (least := price(self.spare)):
            _, start, stop, bonus = choice = heappop(heap)
            own, bar = range(-start, stop), max(least, -heap[0][0] * NEAR_ENOUGH if heap else 0)
            if not bonus and self._is_said_already(-start):
                continue
            if not bonus and (density := self._gain(own, worth) / self._costs[-start]) < bar:
                if density >= least:
                    heappush(heap, (-density, start, stop, bonus))
                continue
            if (not bonus and self.needs.is_repeated(-start)) or not (rows := self.needs.of(*own)):
                continue
            cost = self.cost(rows)
            if cost > self.spare:
                misses += 1
            elif (density := (bonus + self._gain(rows, worth)) / cost) < bar and density < -choice[0]:
                heappush(heap, (-density, start, stop, bonus))
                if len(rows) > len(own):
                    waiting.setdefault(rows[len(own)], []).append(choice)
            else:
                misses = 0
                self._take(rows)
                self._cover(rows, worth)
                for row in rows:
                    for other in waiting.pop(row, ()):
                        heappush(heap, other)

    def _is_said_already(self, row: int) -> bool:
        """The same line under another call may describe another thing, so only speech counts."""
        return bool(self._line_keys[row]) and self._line_keys[row] in self._lines and not self._defines[row]

    def _gain(self, rows: Iterable[int], worth: list[list[float]]) -> float:
        terms, starts, found = self._terms, self._starts, dict[int, float]()
        for row in rows:
            of_term = worth[self._defines[row]]
            found.update([(term, of_term[term]) for term in terms[starts[row] : starts[row + 1]]])
        return sum(found.values())

    def _cover(self, rows: list[int], worth: list[list[float]]) -> None:
        in_speech, in_results = worth
        for row in rows:
            for term in self._terms[self._starts[row] : self._starts[row + 1]]:
                if in_speech[term] or self._defines[row]:
                    in_results[term] *= 0 if self._defines[row] else DEFINITION
                    in_speech[term] = 0

    def _take(self, rows: list[int]) -> None:
        self.picks.append(rows)
        self.needs.shown.update(rows)
        self._lines.update(map(self._line_keys.__getitem__, rows))
        self.spare -= self.cost(rows)
