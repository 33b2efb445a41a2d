"""All that a record could show of each passage, as rows with their sizes and values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

from contextkeel.compaction.outlines import outline
from contextkeel.compaction.outlines.prose import outline_text
from contextkeel.compaction.outlines.rows import ERROR, TOP, Row
from contextkeel.compaction.passages import Passage
from contextkeel.compaction.record.frame import call_line
from contextkeel.compaction.record.values import (
    fields_of,
    is_cjk,
    is_date,
    is_exact,
    is_identifier,
    is_measure,
    spoken_terms,
    terms_of,
    values_of,
)
from contextkeel.compaction.shorten import shorten
from contextkeel.memo import Memo
from contextkeel.profiles.counting import count_each

LONGEST_PASSAGE = 400_000  # characters; a longer one is shortened before it is outlined
REMEMBERED_CHARACTERS = 2_000_000
SHORT_RESULT, WHOLE_USER_LINE, WHOLE_ASSISTANT_LINE = 80, 200, 120
REPLACES = "\0"  # the joint of a row that is shown in place of the heading


@dataclass(slots=True, kw_only=True)
class Page:
    """One passage's rows. Row 0 heads it with the speaker or the call, and is what `TOP` stands for."""

    rows: list[Row]
    tokens: list[int]
    terms: list[tuple[str, ...]]
    words: set[str]
    exact: set[str]  # ids, paths, numbers and names
    identifiers: set[str]
    measures: set[str]  # amounts and times of day, which are many and seldom passed on
    said: set[str]  # what the user or the agent wrote
    # The rest is for results alone.
    arguments: set[str] = field(default_factory=set)  # their names
    fields: dict[str, set[str]] = field(default_factory=dict)  # whole values by their field's name
    cells: set[str] = field(default_factory=set)  # the terms of short fields, such as a colour or a size
    owned: set[str] = field(default_factory=set)  # exact values in the record of one thing
    owned_dates: set[str] = field(default_factory=set)
    subjects: dict[str, list[int]] = field(default_factory=dict)
    error_row: int = 0  # the row that says that the call failed, if any


class Pages:
    """Outlines each passage once, as far as memory allows."""

    def __init__(self) -> None:
        self._known: Memo[tuple[object, ...], Page] = Memo(REMEMBERED_CHARACTERS)

    def of(self, passages: Sequence[Passage], tenant: str) -> list[Page]:
        return [self._page(passage, tenant) for passage in passages]

    def _page(self, passage: Passage, tenant: str) -> Page:
        size = len(passage.text) + (len(passage.call.arguments) if passage.call else 0)
        if size > LONGEST_PASSAGE:
            return _outline(passage)
        key = tenant, passage.speaker, passage.text, passage.call and passage.call[1:], passage.failed, passage.pending
        return self._known.get(key) or self._known.put(key, _outline(passage), size + 200)

    def clear(self) -> None:
        self._known.clear()


def _outline(passage: Passage) -> Page:
    text = passage.text if len(passage.text) <= LONGEST_PASSAGE else shorten(passage.text, LONGEST_PASSAGE // 8)
    is_result = passage.speaker == "tool"
    rows = _result_rows(passage, text) if is_result else _speech_rows(passage, text)
    find = values_of if is_result else spoken_terms
    terms = [tuple(dict.fromkeys(find(row.text))) if row.rivals else () for row in rows]
    words = set(chain.from_iterable(terms))
    exact = set(filter(is_exact, words))
    page = Page(
        rows=rows,
        tokens=count_each([row.text for row in rows]),
        terms=terms,
        words=words,
        exact=exact,
        identifiers=set(filter(is_identifier, exact)),
        measures=set(filter(is_measure, exact)),
        said=words.intersection(terms_of(call_line(passage, whole=True))) if is_result else words,
    )
    if is_result:
        _note_structure(page)
    return page


def _note_structure(page: Page) -> None:
    rows = page.rows
    page.exact.update(filter(is_cjk, page.words))
    page.error_row = _error_row(rows)
    page.arguments = {name for name, _ in fields_of(rows[0].text)}
    for name, value in fields_of("\n".join([row.text for row in rows[1:]])):
        if value in page.words:
            page.fields.setdefault(name, set()).add(value)
    # Without an identity of its own, a subject is the same only in a repeat of the same call.
    call = rows[0].text.partition(") →")[0]
    for number, row in enumerate(rows):
        for subject in row.subjects:
            page.subjects.setdefault(subject if subject[:1] == "@" else call + subject, []).append(number)
        if row.subjects and len(row.text) <= SHORT_RESULT:
            page.cells.update(page.terms[number])
        if row.subjects and (row.rivals == 1 or rows[row.parent].parent != TOP):
            page.owned.update(page.terms[number])
    page.owned &= page.exact - page.measures
    page.owned_dates = set(filter(is_date, page.owned))


def _speech_rows(passage: Passage, text: str) -> list[Row]:
    rows = [Row("")]
    outline_text(text, rows, TOP, " ", WHOLE_ASSISTANT_LINE if passage.speaker == "assistant" else WHOLE_USER_LINE)
    return rows


def _result_rows(passage: Passage, text: str) -> list[Row]:
    heading, whole = call_line(passage, whole=False), call_line(passage, whole=True)
    rows = [Row(heading)]
    if whole != heading and len(whole) <= LONGEST_PASSAGE:
        rows.append(Row(whole, TOP, (), REPLACES))
    body = outline(text, rows)[len(rows) :]
    if len(body) > 4 or sum(len(row.text) for row in body) > SHORT_RESULT or passage.pending:
        if body and body[0].subjects and f"({body[0].text.strip()})" in heading:
            body[0] = body[0]._replace(text="", joint=" ", rivals=0)  # the record's id is the call's own argument
        return rows + body
    result = "".join((row.joint or " ") + row.text.strip() for row in body) or " (empty)"
    subjects = ("", *chain.from_iterable(row.subjects for row in body))
    return [row._replace(text=row.text + result, subjects=() if row.joint else subjects) for row in rows]


def _error_row(rows: list[Row]) -> int:
    """Tools say that they failed at the start of a result or at its end."""
    first = 2 if len(rows) > 1 and rows[1].joint == REPLACES else 1
    ends = [*range(first, min(first + 2, len(rows))), *range(len(rows) - 1, max(first, len(rows) - 3), -1)]
    return next((number for number in ends if ERROR.search(rows[number].text, 0, 60)), 0)
