"""Outline prose, logs and code. A line's parent is its heading, its table's header or the less indented line above."""

import re
from itertools import groupby
from operator import eq

from contextkeel.compaction.outlines.rows import LONG_ROW, TOP, Row, sentences

_LINE = re.compile(r"( *+\d++(?:\t|→|[:|] ?(?=\D)))?(\s*+)(?:(#{1,6} )|([-*•] |\d++[.)] ))?")
_LABELLED = re.compile(r"[\w ./-]{2,40}+(?=[:=：]\s*\S)")
_MARKS = frozenset("#-*•0123456789")  # what a line number, a heading or a bullet begins with
_HEADING = -10
_NO_SUBJECTS: tuple[str, ...] = ()
_new = tuple.__new__  # quicker than Row(), and this runs for every line
DEEPEST_INDENT = 40
SHORTEST_FOLDED = 12  # code and tables have shorter runs of equal lines, and an edit may quote them


def folded(lines: list[str]) -> list[str]:
    """A long run of equal lines as one line and a count."""
    if not any(map(eq, lines, lines[SHORTEST_FOLDED - 1 :])):
        return lines
    found = []
    for line, equal in groupby(lines):
        run = list(equal)
        found += run if len(run) < SHORTEST_FOLDED else [f"{line} [×{len(run)}]" if line.strip() else line]
    return found


def outline_text(text: str, rows: list[Row], top: int = TOP, margin: str = "", longest: int = LONG_ROW) -> None:
    lines = folded(list(filter(None, map(str.rstrip, text.splitlines()))))
    levels, parents = [float("-inf")], [top]  # of the rows that may take children
    header, columns, is_fenced = TOP, (0, 0, 0), False
    is_markdown = "\n## " in text or "\n### " in text or text.startswith("#")  # elsewhere, # opens a comment
    for number, line in enumerate(lines):
        bare = line.lstrip()
        numbered = None
        if bare[0] in _MARKS and (start := _LINE.match(line)):
            numbered, spaces, heading, bullet = start.groups()
            indent = len(spaces)
            is_heading = heading and is_markdown and not (numbered or indent or is_fenced)
            level = _HEADING + len(heading) if is_heading else indent + 0.5 if bullet else indent
        else:
            level = indent = len(line) - len(bare)
            if bare[0] == "`" and bare.count("```") == 1:
                is_fenced = not is_fenced
        while levels[-1] >= level:
            del levels[-1], parents[-1]
        parent, subjects = parents[-1], _NO_SUBJECTS
        if header != TOP and _columns(line) == columns:
            parent = header
        elif numbered:  # in a listing, the tab after each number only looks like a column
            line, header = bare, TOP
        elif not indent and number + 2 < len(lines) and max(columns := _columns(line)) > 1:
            is_table = columns == _columns(lines[number + 1]) == _columns(lines[number + 2])
            header = len(rows) if is_table else TOP
        else:
            header = TOP
        levels.append(level)
        parents.append(len(rows))
        if len(line) <= longest or parent == header != TOP:
            if not (numbered or indent) and (label := _LABELLED.match(line)):
                subjects = (label[0],)
            rows.append(_new(Row, (margin + line, parent, subjects, "", 1)))
        else:
            first, *rest = sentences(line)
            rows.append(Row(margin + first, parent))
            rows += [Row(margin + " " * min(indent, DEEPEST_INDENT) + sentence, parent, (), " ") for sentence in rest]


def _columns(line: str) -> tuple[int, int, int]:
    return line.count("|"), line.count("\t"), line.count(",") - line.count(", ")
