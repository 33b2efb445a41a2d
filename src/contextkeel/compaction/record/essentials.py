"""What a reader who takes over needs in one piece, whether or not the next action will repeat a value of it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from contextkeel.compaction.passages import Passage
from contextkeel.compaction.record.book import ARGUMENT, ASSISTANT, RESULT, USER
from contextkeel.compaction.record.selection import Selection

# Shares of the record, in the order in which they are taken. Most go unused, and the scorer has what is left.
USERS_WORDS, LEAST_USERS_WORDS, PROPOSAL, SURPRISES, NAMED_BY_USER = 0.35, 0.15, 0.25, 0.12, 0.5
# These grow with the record. A small one has room for little but values.
ACTIONS, NEWEST_CONCLUSIONS, LOADED, CONCLUSIONS, REMARKS = 0.08, 0.08, 0.3, 0.2, 0.06
FINDINGS, FINDINGS_OF_A_READER = 0.03, 0.15  # an agent that writes no file or script is there to find things out
DRAFT, DRAFT_STEPS = 0.8, 3
SMALLEST_SHARE = 0.06
GIST = 110  # tokens of an older conclusion
LONG_MESSAGE, SHORT_RESULT = 0.06, 200  # of the record; tokens
RARE_CALLS, FEWEST_RULES = 3, 8
ROUTINE_LINES = 4
_LIST_ITEM = re.compile(r"\s*(?:\d+[\t→]\s*)?(?:[-*•]|\d+[.)、]|\w+ \d+[:.]) ?\S.{15}")


class Essentials:
    def __init__(self, selection: Selection, roominess: float) -> None:
        self._selection, self._book, self._roominess = selection, selection.book, roominess
        self._tokens = selection.spare
        self._open: list[int] = np.flatnonzero(selection.is_open)[::-1].tolist()  # the newest first

    def take(self, quoted: Sequence[int], request: Sequence[int]) -> None:
        """`quoted` are the pages that the record holds word for word, and `request` those of the task under way."""
        book, take, tokens = self._book, self._selection.take_in_order, self._tokens
        pending = ([book.page_start[page]] for page in self._open if book.passages[page].pending)
        take(pending, tokens / 2, skips=True)
        later_words = self._selection.needs.later_words
        changes = (other for page in quoted for row in book.rows_of(page) for other in later_words(row))
        take(
            ([row] for row in sorted(set(changes), reverse=True) if self._selection.is_open[book.row_page[row]]),
            tokens / 3,
            skips=True,
        )
        self._take_users_words()
        answered = [page for page, pair in enumerate(pairwise(book.page_voice.tolist())) if pair == (ASSISTANT, USER)]
        take((book.rows_of(page) for page in answered[-1:] if self._selection.is_open[page]), PROPOSAL * tokens)
        take(self._draft(), DRAFT * tokens)
        take(self._surprises(), SURPRISES * tokens, skips=True)
        take(self._named_by_user(), NAMED_BY_USER * tokens, skips=True)
        spoken = [page for page in self._open if book.page_voice[page] == ASSISTANT]
        conclusions = self._without_routine([page for page in spoken if self._ends_turn(page)])
        take(self._actions(), max(SMALLEST_SHARE, ACTIONS * self._roominess) * tokens, skips=True)
        take(map(self._abridged, conclusions), max(SMALLEST_SHARE, NEWEST_CONCLUSIONS * self._roominess) * tokens)
        if tokens := tokens * self._roominess:
            take(self._loaded(request), LOADED * min(self._tokens, 2 * tokens), skips=True)
            most = max(GIST, CONCLUSIONS * tokens / max(1, len(conclusions)))
            take((self._abridged(page, most) for page in conclusions), CONCLUSIONS * tokens)
            take(self._remarks(spoken), REMARKS * tokens)
            share = FINDINGS if len(book.quoting_page) else FINDINGS_OF_A_READER
            take(self._findings(request), share * tokens, skips=True)

    def _take_users_words(self) -> None:
        """The oldest give way first, so that none outlives its retraction. Only routine lines go before their turn."""
        book, selection = self._book, self._selection
        pages = [page for page in self._open if book.page_voice[page] == USER]
        telling = self._without_routine(pages)
        share = LEAST_USERS_WORDS + (USERS_WORDS - LEAST_USERS_WORDS) * self._roominess
        among_routine = [(pages, USERS_WORDS), (telling, USERS_WORDS)]  # these few lines are all that was really said
        for chosen, most in among_routine if 2 * len(telling) < len(pages) else [(pages, share)]:
            if sum(selection.cost(book.rows_of(page)) for page in chosen) <= most * self._tokens:
                selection.take_in_order(map(book.rows_of, chosen), self._tokens)
                return
        selection.take_in_order(map(self._abridged, telling), share * self._tokens)

    def _draft(self) -> Iterator[Sequence[int]]:
        """The query or script that was just written. The next call is often a new version of it."""
        book = self._book
        written = [page for page in range(len(book.pages)) if book.pages[page].first == 2][-1:]
        for page in written:
            if (
                self._selection.is_open[page]
                and book.page_age[page] <= DRAFT_STEPS
                and len(book.pages[page].quoted_lines)
            ):
                yield [book.page_start[page] + 1]

    def _remarks(self, pages: list[int]) -> Iterator[Sequence[int]]:
        return map(self._abridged, self._without_routine([page for page in pages if not self._ends_turn(page)]))

    def _without_routine(self, pages: list[int]) -> list[int]:
        """A routine message has no word that its speaker does not use again and again, and no identifier."""
        book = self._book
        is_own = np.isin(book.mention_page, pages)
        terms = book.mention_term
        is_number = book.term_has_digit & ~book.term_is_identifier
        often = max(ROUTINE_LINES, len(pages) // 50)
        is_new = is_own & (book.by_term(is_own * 1.0)[terms] < often) & ~is_number[terms]
        shapes = Counter(book.term_shape[terms[is_own & book.term_has_digit[terms]]].tolist())
        is_odd_number = (
            is_own
            & book.term_has_digit[terms]
            & np.isin(book.term_shape[terms], [s for s, n in shapes.items() if n < often])
        )
        is_usual_id = book.term_has_digit[terms] & ~is_odd_number & (len(pages) > 5 * often)
        telling = set(book.mention_page[(is_new & ~is_usual_id) | is_odd_number].tolist())
        return [page for page in pages if page in telling or page in pages[:2]]

    def _abridged(self, page: int, most: float = 0) -> Sequence[int]:
        """A long message's beginning and its end, where people and models put the point and the question."""
        rows, most = self._book.rows_of(page), most or max(80, LONG_MESSAGE * self._tokens)
        sizes = self._book.row_tokens[rows.start : rows.stop]
        is_kept = (np.cumsum(sizes) <= 0.6 * most) | (np.cumsum(sizes[::-1])[::-1] <= 0.4 * most)
        if sizes.sum() <= most:
            return rows
        telling = [row for row in rows[1:] if not self._selection.needs.is_decoration(row)]
        return [row for row in telling if row == telling[0] or is_kept[row - rows.start]]

    def _ends_turn(self, page: int) -> bool:
        following = self._book.passages[page + 1 : page + 2]
        return not (following and following[0].call and following[0].step == self._book.passages[page].step)

    def _calls(self) -> list[int]:
        return [page for page in self._open if self._book.page_voice[page] == RESULT and self._book.passages[page].call]

    def _surprises(self) -> Iterator[Sequence[int]]:
        """A few sentences from a tool that mostly gives something else, such as a refusal or the user's answer."""
        book = self._book
        is_talk = {
            page: book.page_tokens[page] < 2 * SHORT_RESULT and _is_prose(book.passages[page]) for page in self._calls()
        }
        talking, calls = Counter(book.page_tool[page] for page in is_talk if is_talk[page]), np.bincount(book.page_tool)
        for page in filter(is_talk.__getitem__, is_talk):
            if talking[tool := book.page_tool[page]] <= max(RARE_CALLS * self._roominess, calls[tool] / 5):
                yield [book.page_start[page], *book.rows_of(page)[book.pages[page].first :]]

    def _named_by_user(self) -> Iterator[Sequence[int]]:
        """The identifiers in what was looked up by one that the user gave, such as an account's cards and orders."""
        book, terms, calls = self._book, self._book.mention_term, np.bincount(self._book.page_tool)
        is_identifier = book.term_is_identifier[terms]
        is_given = is_identifier & (book.page_voice[book.term_first_page[terms]] == USER)
        pages = np.unique(book.mention_page[is_given & (book.mention_voice == ARGUMENT)])
        is_new = is_identifier & (book.term_first_page[terms] == book.mention_page) & (book.mention_voice == RESULT)
        is_passed = book.by_term((book.mention_voice == ARGUMENT) * 1.0) > 0
        for page in sorted(pages.tolist(), key=lambda page: (calls[book.page_tool[page]], -page)):
            chosen = is_new & (book.mention_page == page) & ~is_passed[terms]
            start = book.page_start[page]
            for row in np.unique(book.mention_row[chosen]).tolist() if self._selection.is_open[page] else ():
                if book.pages[page].rows[row - start].subjects and not self._selection.needs.is_repeated(row):
                    yield [row]

    def _loaded(self, request: Sequence[int]) -> Iterator[Sequence[int]]:
        """Lists of instructions that the agent fetched, and the newest plan that it wrote."""
        book, calls = self._book, np.bincount(self._book.page_tool)
        began = [book.passages[page].step for page in request]
        for page in self._calls():
            rows, step = book.pages[page].rows, book.passages[page].step
            if calls[book.page_tool[page]] <= RARE_CALLS or any(0 <= step - first <= RARE_CALLS for first in began):
                items = sum(
                    1
                    for row in rows
                    if _LIST_ITEM.match(row.text) or (row.text.endswith((".", "。")) and not row.joint)
                )
                if items >= max(FEWEST_RULES, sum(not row.joint for row in rows) / 2):
                    yield book.rows_of(page)
        newest = {book.page_tool[page]: page for page in range(len(book.pages)) if book.pages[page].first == 2}
        for page in sorted(newest.values(), key=book.page_tokens.__getitem__):
            if self._selection.is_open[page] and book.page_tokens[page] < LONG_MESSAGE * self._tokens:
                yield book.rows_of(page)[:2]

    def _actions(self) -> Iterator[Sequence[int]]:
        """A call that changes something says more than it is told. Each is shown once, edits and rare tools first."""
        book, calls, seen = self._book, np.bincount(self._book.page_tool), set[str]()
        pages = []
        for page in self._calls():
            passage, heading = book.passages[page], book.pages[page].rows[0].text
            is_change = passage.call and len(passage.text) < len(passage.call.arguments) + 2 * SHORT_RESULT
            is_notable = passage.failed or calls[book.page_tool[page]] * 20 <= len(book.pages)
            if (is_notable or (self._roominess and (is_change or book.pages[page].first == 2))) and heading not in seen:
                seen.add(heading)
                pages.append(page)
        pages.sort(key=lambda page: calls[book.page_tool[page]] > RARE_CALLS and not len(book.pages[page].quoted_lines))
        return ([book.page_start[page]] for page in pages)

    def _findings(self, request: Sequence[int]) -> Iterator[Sequence[int]]:
        """Sentences in results that speak in the task's own words."""
        book, terms = self._book, self._book.mention_term
        rows_with = book.by_term(np.ones(len(terms)))
        is_asked = book.by_term(np.isin(book.mention_page, request) * 1.0) > 0
        weight = is_asked * np.log(len(book.row_page) / rows_with)
        match = book.by_row(weight[terms]) / np.sqrt(10 + book.row_tokens) * (book.by_row(is_asked[terms] * 1.0) > 2)
        match *= (book.page_voice[book.row_page] == RESULT) & book.row_is_text & ~book.row_is_code.astype(bool)
        match *= self._selection.is_open[book.row_page]
        seen = set[int]()
        for row in np.argsort(-match, kind="stable")[: np.count_nonzero(match > match.max() / 3)].tolist():
            if (line := int(book.row_line[row])) not in seen:
                seen.add(line)
                yield [row]


def _is_prose(passage: Passage) -> bool:
    """Mostly words, in a few lines."""
    text = passage.text
    if len(text.encode(errors="replace")) <= 30 or text.count("\n") >= 8:
        return False
    return sum(map(str.isalpha, text)) + sum(map(text.count, " ,.，。'")) > 0.88 * len(text)
