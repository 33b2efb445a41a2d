"""The terms of a line: what an agent may need to repeat exactly. Each has a hash and a shape."""

import re
import string
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

from contextkeel.compaction.record.values import TERM, is_cjk, pairs

SHAPE_TRAITS = (
    "exact",
    "identifier",
    "length",
    "digits",
    "number",
    "capital",
    "upper",
    "camel",
    "wide",
    "short_run",
    "part",
    *"_/.@-: ",
)
_FIELDS = re.compile(rf"(?:(?<![^ {{(])([\w-]++)(?:=|: ))?({TERM})").findall
_LINE_NUMBER = re.compile(r"\s*\d+(?:[\t→]|[:|-](?=\s|\D|$)|\s*$)")
_PARTS = re.compile(r"[/:]+|\.(?![A-Za-z]{1,4}(?:$|:))")
_CLASSES = str.maketrans(
    string.ascii_lowercase + string.ascii_uppercase + string.digits, "a" * 26 + "A" * 26 + "9" * 10
)
_RUNS = re.compile(r"(a)a+|(?<=A{3})A+|(?<=9{8})9+")
_LONGEST_NAME, LONGEST_PHRASE = 12, 60


class Shape(NamedTuple):
    key: int  # the same for HAT170 and HAT023
    traits: tuple[float, ...]


class Term(NamedTuple):
    key: int
    shape: int  # its place in `SHAPES`


SHAPES: list[Shape] = []
_places: dict[tuple[str, int, bool], int] = {}
_MOST_SHAPES = 20_000


def key_of(text: str) -> int:
    return crc32(text.encode(errors="replace"))


def without_line_number(line: str) -> str:
    return line[number.end() :] if (number := _LINE_NUMBER.match(line)) else line


def fields_in(line: str, *, names_are_terms: bool) -> Iterator[tuple[int, tuple[Term, ...]]]:
    """Each value's terms, with the key of the name before it, or 0."""
    for name, value in _FIELDS(line):
        yield key_of(name) if name else 0, terms_in(value)
        if name and (names_are_terms or not name.replace("_", "").isalpha()):  # a record may be filed under its id
            yield 0, terms_in(name)


@lru_cache(maxsize=20_000)
def terms_in(value: str) -> tuple[Term, ...]:
    """The value, then its telling parts, such as a path's file name. Chinese counts by pairs of characters."""
    if is_cjk(value):
        shape = _place("字" if len(value) > _LONGEST_NAME else "名", 2, False)
        return tuple([Term(key_of(pair), shape) for pair in pairs(value)])
    parts = _PARTS.split(value)
    telling = [_term(part, True) for part in parts[-3:] if len(part) > 3] if len(parts) > 1 else ()
    return _term(value, False), *(term for term in telling if SHAPES[term.shape].traits[0])


def phrase_in(text: str) -> tuple[Term, ...]:
    """A short argument as one term, since a command or a title is often repeated whole."""
    return (
        (Term(key_of(text), _place("a a", len(text).bit_length(), False)),)
        if " " in text and len(text) <= LONGEST_PHRASE
        else ()
    )


def _term(text: str, is_part: bool) -> Term:
    pattern = text.translate(_CLASSES) if text.isascii() else "a"
    return Term(key_of(text), _place_of_classes(pattern, len(text).bit_length(), is_part))


@lru_cache(maxsize=2000)
def _place_of_classes(classes: str, length: int, is_part: bool) -> int:
    return _place(_RUNS.sub(r"\1", classes), length, is_part)


def _place(pattern: str, length: int, is_part: bool) -> int:
    if (place := _places.get((pattern, length, is_part))) is not None:
        return place
    if len(pattern) > 14:  # long ones are all different, and tell no more than their kinds of character
        kinds = "".join(sorted(set(pattern) - {"9", "a", "A"}))
        return _place(
            ("aA" if "aA" in pattern else "a" * ("a" in pattern)) + "9" * min(4, pattern.count("9") // 2) + kinds,
            length,
            is_part,
        )
    if len(SHAPES) >= _MOST_SHAPES:
        return 0
    digits, has_letter = pattern.count("9"), "a" in pattern or "A" in pattern
    is_exact = bool(digits or "aA" in pattern or "AA" in pattern or set(pattern) & set("_/.@ "))
    traits = (
        *(is_exact, (digits >= 2 and has_letter and ":" not in pattern) or digits >= 6 or "@" in pattern),
        *(length / 4, min(digits, 8) / 4, bool(digits) and not has_letter),
        *(
            pattern[:2] == "Aa",
            "A" in pattern and "a" not in pattern,
            "aA" in pattern,
            pattern in "字名",
            pattern == "名",
            is_part,
        ),
        *(mark in pattern for mark in "_/.@-: "),
    )
    shape = Shape(key_of("A9" if set(pattern) == {"A", "9"} else pattern) + length, tuple(map(float, traits)))
    SHAPES.append(shape)
    return _places.setdefault(
        (pattern, length, is_part), next(n for n in reversed(range(len(SHAPES))) if SHAPES[n] is shape)
    )
