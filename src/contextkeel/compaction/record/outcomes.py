"""The rows that say how a call went. They are found by where they stand, never by what they say alone."""

import re
from collections import Counter, defaultdict

import numpy as np

from contextkeel.compaction.outlines.rows import ERROR
from contextkeel.compaction.record.book import RESULT, Book
from contextkeel.compaction.record.pages import EDGE_ROWS

FEWEST_RESULTS = 3
FEWEST_STAMPS, USED_BY_CHANCE = 12, 0.05
SHORT_PROSE, SHORT_DATA = 500, 160  # characters
is_decoration = re.compile(r"\s*(?:[-=*_~#`{}\s]*|\d+[\t→]?|(?:```|~~~)\w+)").fullmatch
_CODE = re.compile(r"-?\d{1,3}")


class Outcomes:
    """A tool may wrap each result in the same lines. Of those, only a status tells a reader anything."""

    def __init__(self, book: Book) -> None:
        self._book = book
        self._tools: list[int] = book.page_tool.tolist()
        results = Counter[int]()
        self._fillings: defaultdict[tuple[int, str], list[list[str]]] = defaultdict(list)
        self._is_status: dict[tuple[int, str], bool] = {}
        for tool, passage, page in zip(self._tools, book.passages, book.pages, strict=True):
            if passage.call and len(page.rows) > page.first:
                results[tool] += 1
                for form, values in page.edge_forms.values():
                    self._fillings[tool, form].append(values)
        self._wrappings = {
            (tool, form)
            for (tool, form), fillings in self._fillings.items()
            if len(fillings) >= max(FEWEST_RESULTS, results[tool] / 2)
        }

    def of(self, number: int) -> list[int]:
        """By their places in the page."""
        page = self._book.pages[number]
        rows, body = page.rows, range(page.first, len(page.rows))
        if not body:
            return []
        wrapping = [row for row in page.edge_forms if self.is_wrapping(number, row)]
        statuses = [row for row in wrapping if self._tells_status(number, row)]
        own = [row for row in body[: EDGE_ROWS + 9] if row not in wrapping and rows[row].text]
        is_data, size = any(rows[row].subjects for row in body[:2]), sum(len(rows[row].text) for row in own)
        lines = sum(not rows[row].joint for row in own)
        is_one_text = is_data or not any(rows[row].joint == ", " or rows[row].rivals != 1 for row in own)
        if (
            len(body) <= EDGE_ROWS + 8
            and is_one_text
            and (size <= SHORT_DATA if is_data else size <= SHORT_PROSE and lines <= 3)
        ):
            return [*statuses, *own]
        errors = [row for row in (*own[:2], *body[:-3:-1]) if ERROR.search(rows[row].text, 0, 60)][:1]
        last = body[-1:] if self._book.passages[number].failed else ()
        is_usual = statuses or (is_data and (wrapping or len(body) > 4))
        telling = [row for row in own if not is_decoration(rows[row].text)]
        return [*statuses, *errors, *last, *telling[: not is_usual]]

    def stamps(self) -> set[int]:
        """Rows of the book with a serial number or a time that nobody uses, and that a tool puts beside the status of
        longer results. Without those it may be what the call was made for, such as a new ticket's number."""
        book, by_form = self._book, defaultdict[tuple[int, str], list[int]](list)
        is_used = book.term_is_exact & (book.by_term((book.mention_voice != RESULT) * 1.0) > 0)
        is_used &= ~book.term_has_digit | (book.term_traits[:, 2] > 0.5)  # short numbers are everywhere
        has_use, around_more = book.by_row(is_used[book.mention_term] * 1.0) > 0, Counter[tuple[int, str]]()
        for number, page in enumerate(book.pages):
            wrapping = [row for row in page.edge_forms if not page.rows[row].joint and self.is_wrapping(number, row)]
            others = [row for row in wrapping if not self._tells_status(number, row)]
            for row in others:
                form, values = page.edge_forms[row]
                if values:
                    by_form[key := (self._tools[number], form)].append(int(book.page_start[number]) + row)
                    around_more[key] += len(others) < len(wrapping) and len(page.rows) > 2 * EDGE_ROWS
        forms = (by_form[key] for key, pages in around_more.items() if pages >= FEWEST_STAMPS)
        return {row for rows in forms if np.mean(has_use[rows]) <= USED_BY_CHANCE for row in rows}

    def is_wrapping(self, number: int, row: int) -> bool:
        form, _ = self._book.pages[number].edge_forms.get(row, ("", []))
        return (self._tools[number], form) in self._wrappings

    def _tells_status(self, number: int, row: int) -> bool:
        """It holds a small number that is mostly the same."""
        key = self._tools[number], self._book.pages[number].edge_forms[row][0]
        if key not in self._is_status:
            columns = [
                column for column in zip(*self._fillings[key], strict=False) if all(map(_CODE.fullmatch, column))
            ]
            is_numbered = key[1].lstrip().startswith("#")
            self._is_status[key] = not is_numbered and any(2 * max(Counter(c).values()) >= len(c) for c in columns)
        return self._is_status[key]
