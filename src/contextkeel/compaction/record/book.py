"""The pages of a history, as flat arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contextkeel.compaction.passages import Passage
from contextkeel.compaction.record.pages import Numbers, Page
from contextkeel.compaction.record.terms import SHAPE_TRAITS, SHAPES

Figures = NDArray[np.float64]
USER, ASSISTANT, ARGUMENT, RESULT, CLIENT = range(5)
STRETCH_TOKENS = 320


class Book:
    """Pages, rows, terms and mentions are each numbered through. An array's name says by which it is indexed."""

    def __init__(self, passages: Sequence[Passage], pages: Sequence[Page]) -> None:
        self.passages, self.pages = passages, pages
        lengths = [len(page.rows) for page in pages]
        self.page_start: Numbers = np.cumsum([0, *lengths])
        self.page_age: Numbers = np.array([passages[-1].step - passage.step for passage in passages])
        self.page_voice: Numbers = np.array(list(map(_voice, passages)))
        names = [passage.call.name if passage.call else "" for passage in passages]
        tools = {name: number for number, name in enumerate(dict.fromkeys(names))}
        self.page_tool: Numbers = np.array([tools[name] for name in names])

        self.row_page: Numbers = np.repeat(np.arange(len(pages)), lengths)
        facts = np.concatenate([page.row_facts for page in pages]).T
        self.row_tokens, parents, self.row_rivals, self.row_line, self.row_is_code = facts
        self.row_head: Numbers = self.page_start[self.row_page]
        self.row_parent: Numbers = self.row_head + parents
        self.row_is_text = np.arange(len(parents)) - self.row_head >= np.repeat([page.first for page in pages], lengths)
        self.page_tokens: Figures = np.bincount(self.row_page, self.row_tokens).astype(float)

        keys, shapes, rows, self.mention_field, is_argument = np.concatenate([page.mentions for page in pages]).T
        self.mention_page: Numbers = np.repeat(np.arange(len(pages)), [len(page.mentions) for page in pages])
        self.mention_row: Numbers = self.page_start[self.mention_page] + rows
        self.mention_voice: Numbers = np.where(is_argument, ARGUMENT, self.page_voice[self.mention_page])
        self.row_start: Numbers = np.searchsorted(self.mention_row, np.arange(len(parents) + 1))
        self.term_key, self.mention_term = np.unique(keys, return_inverse=True)
        first = np.full(len(self.term_key), len(keys))  # `return_index` would need a stable sort, which is slow
        np.minimum.at(first, self.mention_term, np.arange(len(keys)))
        self.term_first_page: Numbers = self.mention_page[first]
        used, places = np.unique(shapes[first], return_inverse=True)
        self.term_shape: Numbers = np.array([SHAPES[n].key for n in used], np.int64)[places]
        self.term_traits: Figures = np.array([SHAPES[n].traits for n in used]).reshape(-1, len(SHAPE_TRAITS))[places]
        self.term_is_exact, self.term_is_identifier = self.term_traits[:, 0] > 0, self.term_traits[:, 1] > 0

        self.term_has_digit = self.term_traits[:, 3] > 0

        self.quoting_page: Numbers = np.repeat(np.arange(len(pages)), [len(page.quoted_lines) for page in pages])
        quoted = np.concatenate([page.quoted_lines for page in pages])
        self.row_quoted_at = last_place(self.row_line, quoted, self.quoting_page)  # by the last call that did

        # A stretch is a run of rows that an edit might quote, or a call with all its arguments.
        before = np.cumsum(self.row_tokens) - self.row_tokens
        part = np.where(
            self.row_is_text,
            2 + (before - before[self.row_head]) // STRETCH_TOKENS,
            np.arange(len(before)) - self.row_head,
        )
        opens = np.diff(self.row_page * (1 << 20) + part, prepend=-1) != 0
        self.row_stretch: Numbers = np.cumsum(opens) - 1
        self.stretch_start: Numbers = np.append(np.flatnonzero(opens), len(opens))
        self.stretch_page: Numbers = self.row_page[opens]

    def by_row(self, of_mentions: NDArray[Any]) -> Figures:
        return np.bincount(self.mention_row, of_mentions, len(self.row_page)).astype(float)

    def by_term(self, of_mentions: NDArray[Any]) -> Figures:
        return np.bincount(self.mention_term, of_mentions, len(self.term_key)).astype(float)

    def last_by_term(self, chosen: NDArray[np.bool_]) -> Numbers:
        """The last of the chosen mentions of each term, or -1."""
        last = np.full(len(self.term_key), -1)
        np.maximum.at(last, self.mention_term[chosen], np.flatnonzero(chosen))
        return last

    def rows_of(self, page: int) -> range:
        return range(self.page_start[page], self.page_start[page + 1])

    def terms_of(self, start: int, stop: int) -> Numbers:
        """Of these rows."""
        terms: Numbers = self.mention_term[self.row_start[start] : self.row_start[stop]]
        return terms


def last_place(wanted: Numbers, keys: Numbers, places: Numbers) -> Numbers:
    """For each wanted key, the greatest place at which it stands, or -1. The key 0 stands nowhere."""
    _, numbers = np.unique(np.concatenate([wanted, keys]), return_inverse=True)
    last = np.full(numbers.max() + 1, -1)
    np.maximum.at(last, numbers[len(wanted) :], np.where(keys != 0, places, -1))
    found: Numbers = last[numbers[: len(wanted)]]
    return found


def _voice(passage: Passage) -> int:
    if passage.speaker == "user" and passage.origin == "speaker":
        return USER
    return {"assistant": ASSISTANT, "tool": RESULT}.get(passage.speaker, CLIENT)
