"""All that a record could show of each passage, as rows with their sizes and terms."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from contextkeel.compaction.outlines import outline
from contextkeel.compaction.outlines.embedded import parse_json
from contextkeel.compaction.outlines.prose import outline_text
from contextkeel.compaction.outlines.rows import LONG_ROW, TOP, Row
from contextkeel.compaction.passages import Passage
from contextkeel.compaction.record.frame import call_line
from contextkeel.compaction.record.terms import Term, fields_in, key_of, phrase_in, without_line_number
from contextkeel.compaction.shorten import shorten
from contextkeel.memo import Memo
from contextkeel.profiles.counting import count

LONGEST_PASSAGE = 200_000  # characters; a longer one is shortened before it is outlined
REMEMBERED_CHARACTERS = 4_000_000
SHORT_DATA, WHOLE_USER_LINE, WHOLE_ASSISTANT_LINE = 80, 200, 120
SHORTEST_TELLING_LINE = 16
REPLACES = "\0"  # the joint of a row that is shown in place of the heading
EDGE_ROWS = 6
_VARYING = re.compile(r"(?a)(?<![\w.])-?[A-Za-z_]*+\d[\w.]*+")
_CELLS = re.compile(r"\||; ")

Numbers = NDArray[np.int64]


@dataclass(slots=True, kw_only=True)
class Page:
    """One passage's rows. Row 0 heads it with the speaker or the call, and is what `TOP` stands for."""

    rows: list[Row]
    first: int  # the first row of the text itself
    row_facts: Numbers  # for each row: tokens, parent, rivals, the key of its line, whether it looks like code
    mentions: Numbers  # for each term in a row: its key, its shape, the row, its field's key, whether it is an argument
    quoted_lines: Numbers  # the keys of the lines in the call's arguments
    subjects: dict[str, list[int]]
    edge_forms: dict[int, tuple[str, list[str]]]


class Pages:
    """Outlines each passage once, as far as memory allows."""

    def __init__(self) -> None:
        self._known: Memo[tuple[object, ...], Page] = Memo(REMEMBERED_CHARACTERS)

    def of(self, passage: Passage, tenant: str) -> Page:
        size = len(passage.text) + (len(passage.call.arguments) if passage.call else 0)
        key: tuple[object, ...] = (
            tenant,
            passage.speaker,
            passage.text,
            passage.call and passage.call[1:],
            passage.failed,
            passage.pending,
        )
        if size > LONGEST_PASSAGE:
            key, size = (tenant, hash(key)), LONGEST_PASSAGE
        return self._known.get(key) or self._known.put(key, _page(passage), size + 200)


def line_key(line: str) -> int:
    """The same for a line as it was read, and as an edit or a patch quotes it. 0 for one that could stand anywhere."""
    text = without_line_number(line).strip().lstrip("+- \t")
    return key_of(text) if len(text) >= SHORTEST_TELLING_LINE else 0


def argument_texts(arguments: str) -> Iterator[tuple[str, str]]:
    """Each text and number in a call's arguments, with its name."""
    waiting = [("", data if (data := parse_json(arguments)) is not None else arguments)]
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, dict | list):
            waiting += value.items() if isinstance(value, dict) else ((name, item) for item in value)
        elif value is not None and not isinstance(value, bool):
            yield name, str(value)


def _page(passage: Passage) -> Page:
    text = passage.text if len(passage.text) <= LONGEST_PASSAGE else shorten(passage.text, LONGEST_PASSAGE // 8)
    mentions, quoted = list[int](), list[int]()
    if passage.speaker == "tool":
        rows, first, short_result = _result_rows(passage, text)
        given = list(argument_texts(passage.call.arguments[:LONGEST_PASSAGE])) if passage.call else []
        for number in range(first):
            shown = [(name, value) for name, value in given if number or first == 1 or len(value) <= 200]
            found = [
                (key_of(name), terms) for name, value in shown for _, terms in fields_in(value, names_are_terms=True)
            ]
            _note(
                mentions,
                [*found, *((key_of(name), phrase_in(value)) for name, value in shown)],
                number,
                is_argument=True,
            )
            _note(mentions, list(fields_in(short_result, names_are_terms=False)), number)
        quoted = [key for _, value in given if "\n" in value for line in value.split("\n") if (key := line_key(line))]
    else:
        rows, first = [Row("")], 1
        outline_text(text, rows, TOP, " ", WHOLE_ASSISTANT_LINE if passage.speaker == "assistant" else WHOLE_USER_LINE)
    facts, subjects = list[int](), dict[str, list[int]]()
    call = rows[0].text.partition(") →")[0]
    for number, row in enumerate(rows):
        line = row.text if row.subjects else without_line_number(row.text)
        is_code = not row.subjects and (len(line) < len(row.text) or line.startswith(("   ", " \t")))
        facts += count(row.text), max(0, row.parent), row.rivals, line_key(line), is_code
        if number >= first and row.rivals:
            _note(mentions, _fields(line, row, rows), number)
        for subject in row.subjects:
            # Without an identity of its own, a subject is the same only in a repeat of the same call.
            subjects.setdefault(subject if subject[:1] == "@" else call + subject, []).append(number)
    return Page(
        rows=rows,
        first=first,
        row_facts=np.array(facts, np.int64).reshape(-1, 5),
        mentions=np.array(mentions, np.int64).reshape(-1, 5),
        quoted_lines=np.array(quoted, np.int64),
        subjects=subjects,
        edge_forms=_edge_forms(rows, first) if passage.call else {},
    )


def _edge_forms(rows: list[Row], first: int) -> dict[int, tuple[str, list[str]]]:
    """The first rows of a result and its last, each without what varies, and that."""
    body = range(first, len(rows))
    edges = (row for row in dict.fromkeys([*body[:EDGE_ROWS], *body[-2:]]) if len(rows[row].text) < LONG_ROW)
    return {row: (_VARYING.sub("#", rows[row].text), _VARYING.findall(rows[row].text)) for row in edges}


def _fields(line: str, row: Row, rows: list[Row]) -> list[tuple[int, tuple[Term, ...]]]:
    if row.rivals == 1 or "|" not in line or "|" not in (heading := rows[row.parent].text):
        return list(fields_in(line, names_are_terms=not row.subjects))
    names = [key_of(name) for name in heading.rpartition(" ")[2].split("|")]
    cells = enumerate(_CELLS.split(line))
    return [
        (key or names[n % len(names)], terms)
        for n, cell in cells
        for key, terms in fields_in(cell, names_are_terms=False)
    ]


def _note(mentions: list[int], fields: list[tuple[int, tuple[Term, ...]]], row: int, is_argument: bool = False) -> None:
    for (key, shape), field in {term: field for field, terms in fields for term in terms}.items():
        mentions += key, shape, row, field, is_argument


def _result_rows(passage: Passage, text: str) -> tuple[list[Row], int, str]:
    """The rows, how many of them show the call, and a result so short that it stands in those."""
    heading, whole = call_line(passage, whole=False), call_line(passage, whole=True)
    rows = [Row(heading)]
    if whole != heading and len(whole) <= LONGEST_PASSAGE:
        rows.append(Row(whole, TOP, (), REPLACES))
    body = outline(text, rows)[len(rows) :]
    if len(body) > 4 or sum(len(row.text) for row in body) > SHORT_DATA or passage.pending:
        if body and body[0].subjects and f"({body[0].text.strip()})" in heading:
            body[0] = body[0]._replace(text="", joint=" ", rivals=0)  # the record's id is the call's own argument
        return rows + body, len(rows), ""
    result = "".join(((n and row.joint) or " ") + row.text.strip() for n, row in enumerate(body)) or " (empty)"
    subjects = ("", *chain.from_iterable(row.subjects for row in body))
    return (
        [row._replace(text=row.text + result, subjects=() if row.joint else subjects) for row in rows],
        len(rows),
        result,
    )
