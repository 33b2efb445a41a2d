"""Find the stretches of text that best match a query, in any language: exact values first, then by BM25."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from math import log
from typing import NamedTuple

from contextkeel.compaction.outlines.embedded import unescaped
from contextkeel.compaction.record.values import exact_values
from contextkeel.compaction.snippets import Source
from contextkeel.compaction.words import forget_words, telling_words, words_of
from contextkeel.memo import Memo

REMEMBERED_CHARACTERS = 12_000_000
MOST_TERMS, MOST_EXACT_HITS = 32, 5000
SATURATION, LENGTH_EFFECT = 1.2, 0.75  # BM25's k1 and b
CONTEXT_SHARE = 0.3  # for a term that stands elsewhere in the same text
REPEAT_SHARE = 0.8  # for each better stretch of the same text, so that one long text does not fill a page
_WHOLE_VALUE, _WHOLE_QUERY = 1e6, 1e3  # either outranks any mix of single terms
_STRETCH = re.compile(
    r"(?s).{1,400}\Z|.{80,400}\},|.{80,400}\n|.{80,400}(?:[.!?] |[。！？]|\\n)|.{80,400}[\s,，]|.{400}\w{0,80}"
)
_ESCAPED_SPACE = re.compile(r"\\[nrt]")


class Match(NamedTuple):
    stretch: int
    text: int  # which of the texts
    start: int
    stop: int
    focus: tuple[int, int] | None  # where the query, or a value in it, stands letter for letter


class _Text(NamedTuple):
    source: Source
    starts: list[int]  # of its stretches, and where the last one ends
    words: list[str]  # of each stretch


_known: Memo[str, _Text] = Memo(REMEMBERED_CHARACTERS)


def forget_texts() -> None:
    _known.clear()
    forget_words()


def as_written(text: str) -> str:
    """`text` without the escapes that JSON writers choose to add, so that Chinese, emoji and paths can be found."""
    if "\\u" in text:
        text = unescaped(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\\/", "/")


class Index:
    """Texts in stretches of a few lines, which are numbered from the oldest on."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = [_known.get(text) or _known.put(text, _read(text), len(text) + 100) for text in texts]
        self.sources = [text.source for text in self._texts]
        self.owners = [number for number, text in enumerate(self._texts) for _ in text.words]
        self._firsts = [*accumulate((len(text.words) for text in self._texts), initial=0)]
        stretches = [words for text in self._texts for words in text.words]
        self._words, self._offsets = "".join(stretches), [*accumulate(map(len, stretches), initial=0)]

    def holding(self, word: str) -> Counter[int]:
        """How often each stretch has it."""
        found = re.finditer(f" {re.escape(word)}(?= )", self._words)
        return Counter([bisect_right(self._offsets, match.start()) - 1 for match in found])

    def rarity(self, stretches: int) -> float:
        return log(1 + (len(self.owners) - stretches + 0.5) / (stretches + 0.5))

    def match(self, stretch: int, focus: tuple[int, int] | None = None) -> Match:
        number = self.owners[stretch]
        starts, at = self._texts[number].starts, stretch - self._firsts[number]
        return Match(stretch, number, starts[at], starts[at + 1], focus)

    def search(self, query: str, weights: Sequence[float]) -> list[Match]:
        """The best first, and the newer of equals. `weights` has one for each text."""
        words = (telling_words(query) or words_of(query).split())[:MOST_TERMS]
        terms, focus = [self.holding(word) for word in words], dict[int, tuple[int, int]]()
        unknown = [word for word, found in zip(words, terms, strict=True) if not found and len(word) > 2]
        values = [_alone(_lower(value)) for value in sorted(exact_values(query))[:MOST_TERMS]]
        for pattern in [*values, *map(re.escape, unknown)]:  # an unknown word may be part of a longer one
            places = dict(self._places(pattern))
            terms.append(Counter(places.keys()))
            focus = places | focus
        scores = self._scores(terms, weights)
        for form in dict.fromkeys([_lower(query), _in_json(_lower(query))]):
            if anywhere := dict(self._places(re.escape(form))):
                for places, worth in (anywhere, _WHOLE_QUERY), (dict(self._places(_alone(form))), _WHOLE_VALUE):
                    scores.update(dict.fromkeys(places, worth))  # a Counter adds
                    focus |= places
        best = sorted(scores, key=lambda stretch: (-scores[stretch], -self.owners[stretch], stretch))
        return [self.match(stretch, focus.get(stretch)) for stretch in best]

    def _scores(self, terms: list[Counter[int]], weights: Sequence[float]) -> Counter[int]:
        own, context = defaultdict[int, float](float), defaultdict[int, float](float)
        offsets, owners, usual = self._offsets, self.owners, len(self._words) / max(1, len(self.owners))
        for found in terms:
            rarity = self.rarity(len(found))
            for stretch, times in found.items():
                length = 1 - LENGTH_EFFECT + LENGTH_EFFECT * (offsets[stretch + 1] - offsets[stretch]) / usual
                own[stretch] += rarity * times * (SATURATION + 1) / (times + SATURATION * length)
            for number in {owners[stretch] for stretch in found}:
                context[number] += rarity / (1 + log(len(self._texts[number].words)) / 2)
        scores, shares = dict[int, float](), list(weights)
        for stretch in sorted(own, key=lambda stretch: (-own[stretch], stretch)):
            number = owners[stretch]
            scores[stretch] = (own[stretch] + CONTEXT_SHARE * context[number]) * shares[number]
            shares[number] = max(shares[number] * REPEAT_SHARE, weights[number] / 2)
        return Counter(scores)

    @cached_property
    def _lowered(self) -> tuple[str, list[int]]:
        texts = [f"{_lower(source.text)}\0" for source in self.sources]
        return "".join(texts), [*accumulate(map(len, texts), initial=0)]

    def _places(self, pattern: str) -> Iterator[tuple[int, tuple[int, int]]]:
        """The stretches in which it stands, each with the place in its text."""
        joined, offsets = self._lowered
        for match in reversed(list(re.finditer(pattern, joined))[-MOST_EXACT_HITS:]):
            number = bisect_right(offsets, match.start()) - 1
            start, starts = match.start() - offsets[number], self._texts[number].starts
            if start < starts[-1]:
                yield self._firsts[number] + bisect_right(starts, start) - 1, (start, start + len(match[0]))


def _read(text: str) -> _Text:
    stretches = _STRETCH.findall(text := as_written(text))
    words = [words_of(_ESCAPED_SPACE.sub(" ", stretch)) for stretch in stretches]
    return _Text(Source(text), [*accumulate(map(len, stretches), initial=0)], words)


def _alone(value: str) -> str:
    """So that `A-1` finds `A-1` before `A-17`."""
    # The look-behind comes last, since a pattern that begins with plain text is searched for much faster.
    text = re.escape(value)
    return rf"{text}(?![a-z0-9_]|[.-][a-z0-9])(?:(?<![a-z0-9_]{text})|(?<=\\[nrt]{text}))"


def _in_json(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("\t", "\\t")


def _lower(text: str) -> str:
    """Positions must not move, and İ is the one letter that grows."""
    return text.replace("İ", "i").lower()
