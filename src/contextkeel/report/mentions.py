"""Where a value stands in many texts, found without reading them all."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator

_PIECE = re.compile(r"[A-Za-z0-9]+|[^\x00-\x7f]")  # a mention never ends within one of these


class Mentions:
    """An index of texts, which takes more as they come. "A-204" is not mentioned by "A-20417"."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self.texts: list[str] = []
        self._starts, self._places = [0], defaultdict[str, list[int]](list)
        for text in texts:
            self.add(text)

    def add(self, text: str) -> None:
        start, places = self._starts[-1], self._places
        for piece in _PIECE.finditer(text):
            places[piece[0]].append(start + piece.start())
        self.texts.append(text)
        self._starts.append(start + len(text))

    def of(self, value: str, texts: int, *, newest_first: bool = True) -> Iterator[tuple[int, int]]:
        """Within the first so many texts: the number of each text, and the place in it."""
        piece = min(_PIECE.finditer(value), key=lambda piece: len(self._places.get(piece[0], ())))
        places = self._places.get(piece[0], [])
        among = range(bisect_left(places, self._starts[texts]))
        for place in map(places.__getitem__, reversed(among) if newest_first else among):
            number = bisect_right(self._starts, place) - 1
            text, at = self.texts[number], place - self._starts[number] - piece.start()
            if at >= 0 and text.startswith(value, at) and _stands_alone(text, at, at + len(value)):
                yield number, at


def first_mention(value: str, text: str) -> int | None:
    at = -1
    while (at := text.find(value, at + 1)) >= 0:
        if _stands_alone(text, at, at + len(value)):
            return at
    return None


def _stands_alone(text: str, start: int, end: int) -> bool:
    return not (_is_one_word(text[max(0, start - 1) : start + 1]) or _is_one_word(text[end - 1 : end + 1]))


def _is_one_word(pair: str) -> bool:
    return len(pair) == 2 and pair.isascii() and pair.isalnum()
