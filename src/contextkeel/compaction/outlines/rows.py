"""An outline is a list of rows, each of which can be read alone together with its parents."""

import re
from typing import NamedTuple

TOP = -1
LONG_ROW = 240
ERROR = re.compile(
    r"(?i:\b(?:error|fail(?:ed|ure)|fatal|panic|denied|traceback)\b(?!\W{1,3}(?:null|none|false|0)\b))"
    r"|[a-z](?:Error|Exception)\b(?!\W{1,3}(?i:null|none|false|0)\b)|错误|失败|异常"
)
_SENTENCE = re.compile(r"(?<=[.!?])\s+(?=[^a-z])|(?<=[。！？；])(?![”」）])")
_PIECE = re.compile(
    rf".{{1,{LONG_ROW}}}$|.{{{LONG_ROW // 2},{LONG_ROW}}}[\s，、]|\s*\S{{1,{2 * LONG_ROW}}}\s?|\s+", re.DOTALL
)


class Row(NamedTuple):
    text: str  # one line, with its indentation
    parent: int = TOP
    subjects: tuple[str, ...] = ()  # what the row describes; those that begin with @ mean the same in every result
    joint: str = ""  # where set, the row continues the line before it, after this
    rivals: int = 1  # the length of the list that the row is an item of; 0 for a label, which holds no value


def sentences(line: str) -> list[str]:
    """`line` in whole sentences. One that is still too long goes in pieces, marked where a word is cut."""
    found = []
    for sentence in filter(None, _SENTENCE.split(line)):
        if len(sentence) <= 2 * LONG_ROW:
            found.append(sentence)
        else:
            pieces, opening = _PIECE.findall(sentence), ""
            for number, piece in enumerate(pieces, 1):
                mark = "" if number == len(pieces) or piece[-1].isspace() or piece[-1] in "，、" else "…"
                if not piece.isspace():
                    found.append(opening + piece.rstrip() + mark)
                opening = mark
    return found
