"""What must be shown together with a row, so that it tells no lie."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import repeat

import numpy as np

from contextkeel.compaction.record.book import RESULT, USER, Book
from contextkeel.compaction.record.outcomes import Outcomes, is_decoration

MOST_NEWER_ROWS = 12
MOST_LINES_WITH_A_WORD = 4  # a word that the user writes more often does not tie two lines together


class Needs:
    """Rows are numbered as in the book. `whole` are the pages that the view shows anyway."""

    def __init__(self, book: Book, whole: Collection[int]) -> None:
        self.shown: set[int] = set()
        self.outcomes = Outcomes(book)
        self._stamps = self.outcomes.stamps()
        self._book, self._whole = book, whole
        self._pages: list[int] = book.row_page.tolist()
        self._parents: list[int] = book.row_parent.tolist()
        self._starts: list[int] = book.page_start.tolist()
        self._latest: dict[str, int] = {}
        for number, page in enumerate(book.pages):
            self._latest.update(zip(page.subjects, repeat(number)))
        self._ties = _user_ties(book)
        # Plain dictionaries: a cached method would be a cycle, and keep the whole book until a full collection.
        self._direct: dict[int, list[int]] = {}
        self._newer: dict[int, dict[int, list[int]]] = {}

    def of(self, *wanted: int) -> list[int]:
        """These rows and all that they need, as far as not yet shown."""
        rows = [row for row in wanted if row not in self.shown and row not in self._stamps]
        found = set(rows)
        for row in rows:
            if row not in self._direct:
                self._direct[row] = self._find_direct(row)
            for needed in self._direct[row]:
                if needed not in found and needed not in self.shown and self._pages[needed] not in self._whole:
                    found.add(needed)
                    rows.append(needed)
        return rows

    def later_words(self, row: int) -> list[int]:
        """The user's later lines that may have changed this one: they share a rare word, or a value's shape."""
        later = (rows[bisect_right(rows, row) :] for rows in self._ties.get(row, ()))
        return [
            other
            for rows in later
            for other in rows[-MOST_LINES_WITH_A_WORD:]
            if self._pages[other] != self._pages[row]
        ]

    def is_repeated(self, row: int) -> bool:
        """Whether a later result says the same of the same thing."""
        newer = self._outdated(self._pages[row]).get(row, ())
        return any(self._text(other) == self._text(row) for other in newer)

    def _find_direct(self, row: int) -> list[int]:
        """Its parent, its call's outcome, and what changed it later."""
        page, start = self._pages[row], self._starts[self._pages[row]]
        if row == start:
            is_call = self._book.page_voice[page] == RESULT
            return [start + place for place in self.outcomes.of(page)] if is_call else []
        newer = () if self.is_repeated(row) else self._outdated(page).get(row, ())
        return [self._parent(row), *newer, *self.later_words(row), *self._replacing(row)]

    def _parent(self, row: int) -> int:
        """A fence, a rule or a bare line number explains nothing."""
        parent = self._parents[row]
        while self._book.row_is_text[parent] and self.is_decoration(parent):
            parent = self._parents[parent]
        return parent

    def is_decoration(self, row: int) -> bool:
        return bool((text := self._text(row)) and is_decoration(text))

    def _replacing(self, row: int) -> Iterator[int]:
        """The call that quoted this line, as an edit does, stands with it."""
        if (page := self._book.row_quoted_at[row]) > self._pages[row]:
            yield self._starts[page]

    def _outdated(self, page: int) -> dict[int, list[int]]:
        """For each row of the page, the rows of the newest result that describe the same thing."""
        if page in self._newer:
            return self._newer[page]
        newer = self._newer[page] = defaultdict[int, list[int]](list)
        for subject, places in self._book.pages[page].subjects.items():
            if (latest := self._latest[subject]) > page:
                rows = [
                    self._starts[latest] + at for at in self._book.pages[latest].subjects[subject][:MOST_NEWER_ROWS]
                ]
                for place in places:
                    newer[self._starts[page] + place] += rows
        return newer

    def _text(self, row: int) -> str:
        page = self._pages[row]
        return self._book.pages[page].rows[row - self._starts[page]].text.strip()


def _user_ties(book: Book) -> dict[int, list[list[int]]]:
    """For each of the user's lines, the groups of lines with which it shares something."""
    chosen = np.flatnonzero(book.mention_voice == USER)
    groups: defaultdict[tuple[bool, int], list[int]] = defaultdict(list)
    terms = book.mention_term[chosen]
    traits = zip(terms.tolist(), book.term_shape[terms].tolist(), book.term_has_digit[terms].tolist(), strict=True)
    for row, (term, shape, has_digit) in zip(book.mention_row[chosen].tolist(), traits, strict=True):
        groups[has_digit, shape if has_digit else term].append(row)
    ties: defaultdict[int, list[list[int]]] = defaultdict(list)
    for rows in groups.values():
        if 1 < len(set(rows)) <= MOST_LINES_WITH_A_WORD:
            for row in rows:
                ties[row].append(rows)
    return ties
