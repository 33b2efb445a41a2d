"""Show a part of a text so that it can be read alone: whole rows, with what says whose they are."""

import re
from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property

MOST_NAMES = 3
MOST_TABLE_ROWS = 20_000
_HOLDS_RECORDS = re.compile(r"""\{\s*["']""")
_STRING = r""""[^"\\\n]*+(?>(?:\\.[^"\\\n]*+)*)"|(?<!\w)'[^'\\\n]*+(?>(?:\\.[^'\\\n]*+)*)'"""
_TOKEN = re.compile(rf"(?:(?P<key>{_STRING})(?::\s*(?:(?P<value>{_STRING}|[\w.+-]+)|(?P<inner>\{{)))?)|[{{}}]")
_NAMES_A_RECORD = re.compile(r"(?:(?<![A-Za-z])(?i:id|key|name|number|title|path)|[a-z](?:Id|ID|Name))\W$|编号|名称")
_RULE = re.compile(r"[-+=|: ]+")


@dataclass(slots=True)
class _Record:
    start: int  # at its key, where it has one
    stop: int
    parent: "_Record | None"
    names: list[tuple[int, int]] = field(default_factory=list)  # its key, its first field and those that identify it


class Source:
    def __init__(self, text: str) -> None:
        self.text = text

    def snippet(self, start: int, stop: int, reach: int) -> str:
        """Later lines are indented. Each end moves out by up to `reach` characters, to that of its record or line."""
        text, stop = self.text, min(stop, len(self.text))
        around = [*self._around(start), *self._around(stop - 1)]
        whole = [record for record in around if start - record.start <= reach and record.stop - stop <= reach]
        start, stop = min([start, *(r.start for r in whole)]), max([stop, *(r.stop for r in whole)])
        if start - (line_start := text.rfind("\n", 0, start) + 1) <= reach and not whole:
            start = line_start
        if (line_stop := _line_stop(text, stop - 1)) - stop <= reach and not whole:
            stop = max(stop, line_stop)
        names = [name for record in around for name in record.names] or self._column_names(start, stop)
        outside = [(a, b) for a, b in names if (b <= start or a >= stop) and b - a <= max(reach, 80)]
        spans = sorted({(start, stop), *outside})
        shown = " … ".join("\n ".join(filter(None, map(str.rstrip, text[a:b].strip().splitlines()))) for a, b in spans)
        return "…" * (spans[0][0] > 0) + shown + "…" * (spans[-1][1] < len(text.rstrip()))

    def _around(self, position: int) -> list[_Record]:
        """The records that hold it, from the innermost."""
        at = bisect_right(self._records, position, key=lambda record: record.start)
        found, record = [], self._records[at - 1] if at else None
        while record:
            found += [record] * (position < record.stop)
            record = record.parent
        return found[:6]

    @cached_property
    def _records(self) -> list[_Record]:
        records, current = list[_Record](), None
        for token in _TOKEN.finditer(self.text) if _HOLDS_RECORDS.search(self.text, 0, 300) else ():
            if token[0] == "{" or token["inner"]:
                key = [token.span("key")] if token["inner"] else []
                records.append(current := _Record(token.start(), len(self.text), current, key))
            elif current and token[0] == "}":
                current.stop, current = token.end(), current.parent
            elif current and token["value"] and len(current.names) < MOST_NAMES:
                current.names += [token.span()] * bool(not current.names or _NAMES_A_RECORD.search(token["key"]))
        return records

    def _column_names(self, start: int, stop: int) -> list[tuple[int, int]]:
        """The first line of the table that the text at `start` is a row of."""
        text = self.text
        start = text.rfind("\n", 0, start) + 1
        row, first = text[start : _line_stop(text, start)], start
        separator = next((mark for mark in "\t|,;" if mark in row), None)
        if separator is None or len(row) > 2000:
            return []
        columns, rows = _columns(row, separator), 0
        while start and rows < MOST_TABLE_ROWS:
            start, above = (at := text.rfind("\n", 0, start - 1) + 1), text[at : start - 1]
            if not _RULE.fullmatch(above):
                if _columns(above, separator) != columns:
                    break
                first, rows = start, rows + 1
        heading = text[first : _line_stop(text, first)]
        is_numbered = heading.lstrip()[:1].isdigit()  # as the lines of a file are
        return [(first, first + len(heading))] if rows and not is_numbered else []


def _columns(row: str, separator: str) -> int:
    return "".join(row.split('"')[::2]).count(separator)


def _line_stop(text: str, position: int) -> int:
    return len(text) if (found := text.find("\n", position)) < 0 else found
