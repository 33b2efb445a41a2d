"""The measure: which values did a recorded reply take from the history, and does a view still show them?

It shares no rule with the code that chooses what a record keeps, so that it cannot favour that code.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from contextkeel.compaction.outlines.embedded import unescaped
from contextkeel.formats.entry import Entry
from contextkeel.jsonio import loads

LONGEST_PHRASE = 80
COMPANY_WORDS, COMPANY_CHARACTERS = 3, 50  # on each side of a mention in the history
NEARBY_CHARACTERS = 150  # on each side of a mention in a view
MOST_MENTIONS = 40
SEPARATOR = "\0"  # between the messages of a history

_TERM = re.compile(r"\w+(?:[-./@]\w+)*", re.ASCII)
_CODED = re.compile(r"[\d_/@]|\w\w\.\w|[a-z][A-Z]")
_ESCAPED_BREAK = re.compile(r"\\{1,4}[nt]")
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\W_\u3040-\u9fff]{2,}")


@dataclass(frozen=True)
class Need:
    value: str
    history: str
    stop: int  # how much of `history` came before the reply

    def is_met_by(self, view: Sequence[str]) -> bool:
        """A bare value tells a model nothing, so most of the words beside one of its mentions must be near it too."""
        for text in view:
            for at in islice(_mentions(self.value, text, len(text)), MOST_MENTIONS):
                nearby = text[max(0, at - NEARBY_CHARACTERS) : at + len(self.value) + NEARBY_CHARACTERS]
                if any(sum(word in nearby for word in words) >= len(words) / 2 for words in self._companies):
                    return True
        return False

    @cached_property
    def _companies(self) -> set[tuple[str, ...]]:
        places = list(_mentions(self.value, self.history, self.stop))
        if len(places) > 2 * MOST_MENTIONS:
            places = places[:MOST_MENTIONS] + places[-MOST_MENTIONS:]
        return set(map(self._company, places))

    def _company(self, at: int) -> tuple[str, ...]:
        end = at + len(self.value)
        before = self.history[max(0, at - COMPANY_CHARACTERS) : at].rpartition(SEPARATOR)[2]
        after = self.history[end : end + COMPANY_CHARACTERS].partition(SEPARATOR)[0]
        return (*_WORD.findall(before)[-COMPANY_WORDS:], *_WORD.findall(after)[:COMPANY_WORDS])


def plain_text(entry: Entry) -> str:
    """A message as a model reads it, where escapes hide nothing."""
    return _ESCAPED_BREAK.sub("\n", unescaped(entry.full_text))


def find_needs(reply: Sequence[Entry], history: str, stop: int, always_sent: str) -> list[Need]:
    """Whole arguments, and the ids, paths and numbers in longer text, that stand in the history and nowhere else."""

    def is_in_history(value: str) -> bool:
        return next(_mentions(value, history, stop), None) is not None

    arguments = [value for entry in reply for call in entry.calls for value in _arguments(call.arguments)]
    phrases = {value for value in arguments if _is_phrase(value) and is_in_history(value)}
    prose = [*(value for value in arguments if value not in phrases), *(entry.text for entry in reply)]
    terms = {term for text in prose for term in _TERM.findall(text) if len(term) > 3 and _CODED.search(term)}
    values = phrases.union(filter(is_in_history, terms))
    return [Need(value, history, stop) for value in sorted(values) if value not in always_sent]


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


def _mentions(value: str, text: str, stop: int) -> Iterator[int]:
    """From the last to the first. "A-204" is not mentioned by "A-20417"."""
    while (at := text.rfind(value, 0, stop)) >= 0:
        end = at + len(value)
        if not (_is_one_word(text[max(0, at - 1) : at + 1]) or _is_one_word(text[end - 1 : end + 1])):
            yield at
        stop = end - 1


def _is_one_word(pair: str) -> bool:
    return len(pair) == 2 and pair.isascii() and pair.isalnum()
