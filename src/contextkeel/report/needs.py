"""The measure: which values did a recorded reply take from the history, and does a view still show them?

It shares no rule with the code that chooses what a record keeps, so that it cannot favour that code.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby, islice
from operator import itemgetter

from contextkeel.compaction.outlines.embedded import unescaped
from contextkeel.formats.entry import Entry
from contextkeel.jsonio import loads
from contextkeel.report.mentions import Mentions

LONGEST_PHRASE = 80
COMPANY_WORDS, COMPANY_CHARACTERS = 3, 50  # on each side of a mention in the history
NEARBY_CHARACTERS = 150  # on each side of a mention in a view
MOST_MENTIONS = 40

_TERM = re.compile(r"\w+(?:[-./@]\w+)*", re.ASCII)
_CODED = re.compile(r"[\d_/@]|\w\w\.\w|[a-z][A-Z]")
_ESCAPED_BREAK = re.compile(r"\\{1,4}[nt]")
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\W_\u3040-\u9fff]{2,}")


@dataclass(frozen=True)
class Need:
    value: str
    history: Mentions
    stop: int  # how many of its messages came before the reply
    source: int  # the last of them to mention the value

    def is_met_by(self, texts: Sequence[str], mentions: Iterable[tuple[int, int]]) -> bool:
        """A bare value tells a model nothing, so most of the words beside one of its mentions must be near it too."""
        for number, places in groupby(mentions, itemgetter(0)):
            for _, at in islice(places, MOST_MENTIONS):
                nearby = texts[number][max(0, at - NEARBY_CHARACTERS) : at + len(self.value) + NEARBY_CHARACTERS]
                if any(sum(word in nearby for word in words) >= len(words) / 2 for words in self._companies):
                    return True
        return False

    @cached_property
    def _companies(self) -> set[tuple[str, ...]]:
        ends = (self.history.of(self.value, self.stop, newest_first=way) for way in (True, False))
        return {self._company(*place) for place in {place for end in ends for place in islice(end, MOST_MENTIONS)}}

    def _company(self, number: int, at: int) -> tuple[str, ...]:
        text, end = self.history.texts[number], at + len(self.value)
        before, after = text[max(0, at - COMPANY_CHARACTERS) : at], text[end : end + COMPANY_CHARACTERS]
        return (*_WORD.findall(before)[-COMPANY_WORDS:], *_WORD.findall(after)[:COMPANY_WORDS])


def plain_text(entry: Entry) -> str:
    """A message as a model reads it, where escapes hide nothing."""
    return _ESCAPED_BREAK.sub("\n", unescaped(entry.full_text))


def find_needs(reply: Sequence[Entry], history: Mentions, stop: int, always_sent: str) -> list[Need]:
    """Whole arguments, and the ids, paths and numbers in longer text, that stand in the history and nowhere else."""

    @cache
    def source_of(value: str) -> int | None:
        return next((number for number, _ in history.of(value, stop)), None)

    arguments = [value for entry in reply for call in entry.calls for value in _arguments(call.arguments)]
    phrases = {value for value in arguments if _is_phrase(value) and source_of(value) is not None}
    prose = [*(value for value in arguments if value not in phrases), *(entry.text for entry in reply)]
    terms = {term for text in prose for term in _TERM.findall(text) if len(term) > 3 and _CODED.search(term)}
    values = (value for value in sorted(phrases | terms) if value not in always_sent)
    return [Need(value, history, stop, source) for value in values if (source := source_of(value)) is not None]


def _is_phrase(value: str) -> bool:
    return 1 < len(value) <= LONGEST_PHRASE and not value.isdigit() and _WORD.search(value) is not None


def _arguments(text: str) -> Iterator[str]:
    try:
        waiting = [loads(text)]
    except (ValueError, RecursionError):
        waiting = [text]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value
        elif type(value) in (str, int, float):
            yield str(value).strip()
