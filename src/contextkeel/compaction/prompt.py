"""A system prompt and its tools, as far as it tells one user's requests from another's."""

import re
from hashlib import sha256
from typing import NamedTuple, Self

from contextkeel.formats.parts import unmarked
from contextkeel.jsonio import Json, as_text

# What a clock or a counter changes. Notes never hold a number that only the prompt had.
_CHANGING = re.compile(
    r"(?a)\b(?:[A-Za-z_]*+\d\w*+|(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:s?|r?s?|nes|ur)(?:day)?\b|[AaPp][Mm]\b"
    r"|(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:r?uary|ch|il|e|y|ust|tember|ober|ember)?\b)"
    r"|(?:星期|周)[一二三四五六日天]|[上下]午"
)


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
