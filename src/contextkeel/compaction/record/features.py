"""What the scorer sees of each term and each stretch. Nothing here knows a domain, a tool's name or a language."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contextkeel.compaction.record.book import ARGUMENT, ASSISTANT, CLIENT, RESULT, USER, Book, Figures, last_place
from contextkeel.compaction.record.pages import Numbers

Table = NDArray[np.float32]


class Features:
    """`room` is the tokens that a view's history may take, and so tells how far off the next cut is."""

    def __init__(self, book: Book, room: int) -> None:
        self._book, self._room = book, room
        voice, page, term = book.mention_voice, book.mention_page, book.mention_term
        self._last = [book.last_by_term(voice == each) for each in (USER, ASSISTANT, ARGUMENT, RESULT, CLIENT)]
        self._last_page = [np.where(last >= 0, page[last], -1) for last in self._last]
        self._page_distance = (book.page_tokens.sum() - np.cumsum(book.page_tokens)) / room
        is_user = book.page_voice == USER
        page_turns = is_user.sum() - np.cumsum(is_user)

        pages_with = np.bincount(
            np.unique(term * len(book.pages) + page) // len(book.pages), minlength=len(book.term_key)
        )
        self._pages_with = pages_with
        self.rarity: Figures = np.log((len(book.pages) + 1) / pages_with) / np.log(len(book.pages) + 1)
        weight = self.rarity**2 * (0.3 + book.term_is_exact)
        # How lately and how often the agent has used a term, and the user.
        self._heat = weight * np.tanh(
            book.by_term(((voice == ASSISTANT) | (voice == ARGUMENT)) * 0.75 ** book.page_age[page])
        )
        self._wish = self.rarity**2 * np.tanh(book.by_term((voice == USER) / (1 + page_turns[page]) ** 1.5))
        self._row_heat, self._row_wish = book.by_row(self._heat[term]), book.by_row(self._wish[term])
        recent = book.page_age[self._page_distance < 1]
        self._whole = [np.log(room / 4000), np.log1p(recent.max()) - 2, is_user.mean() * 3, float(is_user[-1])]

    def of_terms(self) -> Table:
        book, term, row, page = self._book, self._book.mention_term, self._book.mention_row, self._book.mention_page
        columns: list[Any] = [*book.term_traits.T, self.rarity, np.log(self._pages_with), self._heat, self._wish]
        for voice, last in enumerate(self._last_page):
            is_there = last >= 0
            columns += [np.log1p(book.by_term((book.mention_voice == voice) * 1.0)), is_there * 1.0]
            columns += [is_there / np.sqrt(1 + book.page_age[last]), is_there / (1 + 2 * self._page_distance[last])]
        newest = np.maximum.reduce(self._last_page)
        columns += [np.log1p(book.page_age[newest]), np.log1p(book.page_age[book.term_first_page])]
        columns += [book.page_voice[book.term_first_page] == voice for voice in (USER, RESULT)]

        for figures in self._of_mentions():
            best = np.zeros(len(book.term_key))
            np.maximum.at(best, term, figures)
            columns.append(best)

        place = row - book.row_head[row]
        last = book.last_by_term(np.ones(len(term), bool))
        newest_of_tool = np.zeros(book.page_tool.max() + 1, np.int64)
        np.maximum.at(newest_of_tool, book.page_tool, np.arange(len(book.pages)))
        source = page[self._last[RESULT]]
        has_source = self._last[RESULT] >= 0
        columns += [has_source * (newest_of_tool[book.page_tool[source]] == source) * 1.0]
        columns += [has_source * np.log(np.bincount(book.page_tool)[book.page_tool[source]]) / 2]
        columns += [
            book.row_is_code[row[last]],
            book.row_is_text[row[last]],
            place[last] / np.diff(book.page_start)[page[last]],
        ]
        return self._table(columns)

    def _of_mentions(self) -> Iterator[NDArray[Any]]:
        """One at a time, since together they would be the largest thing in a cut's memory."""
        book, term, row, page = self._book, self._book.mention_term, self._book.mention_row, self._book.mention_page
        # How often the agent went on to use values of the same shape, field and tool.
        is_result, is_passed = book.mention_voice == RESULT, self._last_page[ARGUMENT][term] > page
        is_used = is_passed | (self._last_page[ASSISTANT][term] > page)
        share = is_result / np.maximum(1, book.by_term(is_result * 1.0))[term]
        field, tool, shape = book.mention_field, book.page_tool[page], book.term_shape[term]
        for kinds in (shape, field * 64 + tool + shape * (field == 0)):
            groups = np.searchsorted(np.unique(kinds), kinds)
            yield from (_rate(groups, hits, share) for hits in (is_passed, is_used))
        yield from (_rate(groups, is_used, share * book.term_is_exact[term]) for groups in (tool, page))
        yield (np.isin(field, field[book.mention_voice == ARGUMENT]) & (field != 0) & is_result) * 1.0

        # What stands beside it, above it and in its call, and how near that is to what is being talked about.
        for of_row, of_term in ((self._row_heat, self._heat), (self._row_wish, self._wish)):
            of_page = np.bincount(book.row_page, of_row) / np.sqrt(1 + book.page_tokens / 50)
            beside = np.maximum(0, of_row[row] - of_term[term]) / np.sqrt(1 + book.row_tokens[row] / 20)
            for figures in (beside, of_row[book.row_parent[row]], of_row[book.row_head[row]], of_page[page]):
                yield np.log1p(3 * figures) * (book.mention_voice != USER)
        is_given = (book.mention_voice == ARGUMENT) & book.term_is_exact[term]
        is_given &= book.page_voice[book.term_first_page[term]] == USER
        yield np.isin(page, page[is_given]) * is_result / np.sqrt(np.bincount(book.page_tool)[tool])
        yield 1 / np.sqrt(1 + row - book.row_head[row])
        yield 1 / np.sqrt(np.maximum(1, book.row_rivals[row]))
        yield (field != 0) * is_result * 1.0
        yield 1 / np.sqrt(1 + book.page_tokens[page] / 100)
        yield 1 / np.sqrt(1 + book.row_tokens[row] / 10)

    def of_stretches(self) -> Table:
        book, stretch, page = self._book, self._book.row_stretch, self._book.stretch_page
        rows, tokens = np.bincount(stretch), np.bincount(stretch, book.row_tokens)
        first = book.stretch_start[:-1]

        def mean(of_rows: Figures | NDArray[np.bool_]) -> Figures:
            return np.bincount(stretch, of_rows) / rows

        # Which lines a later call has quoted, and which a later result shows again.
        quoting, was_quoted = book.quoting_page, book.row_quoted_at > book.row_page
        is_shown_again = last_place(book.row_line, book.row_line, book.row_page) > book.row_page
        page_quoted = np.bincount(book.row_page, was_quoted) > 1
        columns: list[Any] = [
            mean(was_quoted),
            mean(is_shown_again),
            mean(book.row_is_code * 1.0),
            mean(book.row_line != 0),
        ]
        columns += [page_quoted[page], _rate(book.page_tool, page_quoted, np.ones(len(page_quoted)))[page]]
        columns += [np.log1p(book.page_age[page]), np.log(0.05 + self._page_distance[page]), np.log1p(tokens) - 4]
        columns += [np.log1p(book.page_tokens[page]) - 6, book.row_is_text[first], first == book.row_head[first]]
        columns += [np.log1p(np.bincount(quoting, minlength=len(book.pages))[page]), mean(book.row_rivals != 1)]
        columns += [book.page_voice[page] == RESULT, (first - book.row_head[first]) / np.diff(book.page_start)[page]]

        # What its call names: how lately the agent came back to that, and whether it has written there.
        term, is_argument = book.mention_term, book.mention_voice == ARGUMENT
        names = is_argument & (book.mention_row == book.row_head[book.mention_row]) & book.term_is_exact[term]
        wrote = book.last_by_term(names & np.isin(book.mention_page, quoting))
        named = [
            self._last_page[ARGUMENT],
            self._last_page[ASSISTANT],
            np.where(wrote >= 0, book.mention_page[wrote], -1),
        ]
        for of_term in (
            *((last >= 0) * self.rarity / np.sqrt(1 + book.page_age[last]) for last in named),
            *(self._heat, self._wish),
        ):
            best = np.zeros(len(book.pages))
            np.maximum.at(best, book.mention_page[names], of_term[term[names]])
            columns.append(best[page])
        for of_row in (self._row_heat, self._row_wish):
            columns.append(np.log1p(np.bincount(stretch, of_row) / np.sqrt(1 + tokens / 50)))
        columns.append(np.full(len(page), np.isin(np.flatnonzero(book.page_age < 12), quoting).mean()))
        return self._table(columns)

    def _table(self, columns: list[Any]) -> Table:
        table = np.empty((len(columns) + len(self._whole), len(columns[0])), np.float32)
        for number, column in enumerate([*columns, *self._whole]):
            table[number] = column
        return table.T


def _rate(groups: Numbers, hits: NDArray[np.bool_], weights: Figures) -> Figures:
    """The root of the share of hits in each item's group. Groups are numbered from 0; a small one counts for less."""
    rates: Figures = np.sqrt(np.bincount(groups, hits * weights) / (np.bincount(groups, weights) + 2))
    return rates[groups]
