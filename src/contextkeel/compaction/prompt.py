"""A system prompt and its tools, as far as it tells one user's requests from another's."""

import re
from hashlib import sha256
from typing import NamedTuple, Self

from contextkeel.formats.parts import unmarked
from contextkeel.jsonio import Json, as_text

# What a clock or a counter changes. Notes never hold such a word or number that only the prompt had.
CLOCK_WORDS = re.compile(
    r"(?a)\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:s?|r?s?|nes|ur)(?:day)?|[AaPp][Mm]"
    r"|(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:r?uary|ch|il|e|y|ust|tember|ober|ember)?)\b"
    r"|(?:星期|周)[一二三四五六日天]|[上下]午"
)
_CHANGING = re.compile(rf"{CLOCK_WORDS.pattern}|\b[A-Za-z_]*+\d\w*+")


class Prompt(NamedTuple):
    key: str  # of the text alone
    marks: frozenset[int]  # one for each line and each tool

    @classmethod
    def of(cls, texts: list[str], tools: list[Json]) -> Self:
        text = _CHANGING.sub("0", "\n".join(texts))
        described = [_CHANGING.sub("0", as_text(unmarked(tool))) for tool in tools]
        return cls(
            _digest(text).hex(),
            frozenset(int.from_bytes(_digest(line)[:6]) for line in [*text.split("\n"), *described] if line),
        )


def _digest(text: str) -> bytes:
    return sha256(text.encode(errors="replace")).digest()
