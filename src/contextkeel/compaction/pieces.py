"""Split a message in the user's role into what the user typed, what a client put there, and attached files."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

Form = Literal["plain", "tagged", "file"]

SMALLEST_FILE = 200  # characters
_OPENS = re.compile(r"<([A-Za-z][\w:-]{1,60})(?: [^<>]{0,300})?>|(`{3,}|~{3,})([^`]{0,300})$")
_PATH = re.compile(r"(?<![\w./\\-])(?:[\w.~:-]{0,80}[/\\][\w./\\-]{1,200}|[\w-]{1,80}\.[A-Za-z]\w{0,7}\b)")
_LONGEST_TITLE = 300


class Piece(NamedTuple):
    text: str
    form: Form


def split(block: str) -> Iterator[Piece]:
    """Pieces of whole lines, which give `block` again when joined by line breaks."""
    lines = block.split("\n")
    reached = 0
    for start, stop, form in _enclosed(lines):
        if any(map(str.strip, lines[reached:start])):
            yield Piece("\n".join(lines[reached:start]), "plain")
            reached = start
        while stop < len(lines) and not lines[stop].strip():
            stop += 1
        yield Piece("\n".join(lines[reached:stop]), form)
        reached = stop
    if reached < len(lines):
        yield Piece("\n".join(lines[reached:]), "plain")


def named_path(text: str) -> str | None:
    """The file or folder that a piece is about, where its heading names one."""
    for line in text[: 4 * _LONGEST_TITLE].split("\n"):
        if found := _PATH.findall(line[:_LONGEST_TITLE]):
            return str(found[-1])
        if line.strip() and not line.startswith(("<", "`", "~")):
            break
    return None


def _enclosed(lines: list[str]) -> Iterator[tuple[int, int, Form]]:
    """The outermost elements, and the fenced blocks that carry a file's name."""
    unclosed: set[str] = set()
    number = reached = 0
    while number < len(lines):
        start, number = number, number + 1
        if not (opens := _OPENS.match(lines[start])) or (name := opens[1] or opens[2]) in unclosed:
            continue
        ends = _element_ends(lines, start, name) if opens[1] else _fence_ends(lines, start, name)
        if (end := next(ends, None)) is None:
            unclosed.add(name)  # so that no line is searched twice for it
            if len(unclosed) > 20:
                return
            continue
        number = end + 1
        is_large = sum(map(len, lines[start:end])) >= SMALLEST_FILE
        if is_large and _PATH.search(opens[0]):
            yield start, number, "file"
        elif opens[1]:
            yield start, number, "tagged"
        elif is_large and start > reached and _is_title(lines[start - 1]):
            yield start - 1, number, "file"
        reached = number


def _element_ends(lines: list[str], start: int, tag: str) -> Iterator[int]:
    return (n for n in range(start, len(lines)) if lines[n].rstrip().endswith(f"</{tag}>"))


def _fence_ends(lines: list[str], start: int, fence: str) -> Iterator[int]:
    return (n for n in range(start + 1, len(lines)) if lines[n].rstrip() == fence)


def _is_title(line: str) -> bool:
    return len(line) <= _LONGEST_TITLE and (
        len(line.split()) == 1 or (len(line.split()) <= 4 and bool(named_path(line)))
    )
