"""Finds where a second reply meets the text that the client already has."""

from enum import Enum, auto

_CONVINCING_BYTES = 8
_ANCHOR_CHARACTERS = 40
_ENDS_A_SENTENCE = tuple(".!?。！？\n")
_NEVER_OPENS_A_REPLY = tuple(" ,;:)，、；：。）")


class Approach(Enum):
    PREFILL = auto()  # the provider goes on from the text, by contract
    ASK = auto()  # the model is asked to repeat its last words and go on
    START_OVER = auto()


class Unjoinable(Exception):
    """Nothing shows that the second reply goes on from the first."""


def anchor(text: str) -> str:
    """The last words of `text`, enough of them to occur only once."""
    length = _ANCHOR_CHARACTERS
    while length < len(text) and text.find(text[-length:]) < len(text) - length:
        length *= 2
    start = max(0, len(text) - length)
    return text[text.rfind(" ", max(0, start - 20), start) + 1 or start :].lstrip()


class Seam:
    def __init__(self, delivered: str, approach: Approach) -> None:
        self._delivered, self._approach = delivered, approach
        self._repeated = 0  # characters with which the new text began just like the old
        self._rest = ""

    @property
    def untouched(self) -> bool:
        return not self._repeated and not self._rest

    def feed(self, text: str) -> str | None:
        """What is new to the client, or None while that is still open."""
        if not self._rest and text.startswith(self._delivered[self._repeated : self._repeated + len(text)]):
            missing = len(self._delivered) - self._repeated
            self._repeated += min(missing, len(text))
            return text[missing:] if len(text) >= missing else None
        self._rest += text
        return None if self._new().strip().lower() in self._delivered.lower() else self.finish()

    def finish(self) -> str:
        """What is new to the client, given that no more evidence will come."""
        new, old = self._new().lstrip(), self._delivered.strip()
        overlap = _overlap(old, new)
        if overlap == len(old) or (self._approach is not Approach.START_OVER and _convincing(new[:overlap])):
            return self._without_repeated_space(new[overlap:])
        starts_over = _convincing(_common_start(old.lower(), new.lower()))
        if not starts_over and self._goes_on(overlap):
            return self._without_repeated_space(self._new())
        raise Unjoinable

    def _new(self) -> str:
        return self._delivered[: self._repeated] + self._rest

    def _goes_on(self, overlap: int) -> bool:
        """Without an overlap, only a start that no fresh reply has can tell going on from starting over."""
        if self._approach is not Approach.ASK:
            return self._approach is Approach.PREFILL
        old, new = self._delivered, self._new()
        if overlap > 1 or not new.strip() or old[0].isspace():
            return False
        mid_sentence = old.endswith(" ") and not old.rstrip(" ").endswith(_ENDS_A_SENTENCE)
        return new.startswith(_NEVER_OPENS_A_REPLY) or (mid_sentence and old[0].isupper() and new[0].islower())

    def _without_repeated_space(self, text: str) -> str:
        return text.removeprefix(_common_start(self._delivered[len(self._delivered.rstrip()) :], text))


def _overlap(old: str, new: str) -> int:
    """The length of the longest end of `old` with which `new` begins."""
    lengths = range(min(len(old), len(new)), 0, -1)
    return next((n for n in lengths if new.endswith(old[-min(n, 16) :], 0, n) and old.endswith(new[:n])), 0)


def _common_start(one: str, other: str) -> str:
    differences = (at for at, (mine, theirs) in enumerate(zip(one, other, strict=False)) if mine != theirs)
    return one[: next(differences, len(other))]


def _convincing(text: str) -> bool:
    return len(text.encode(errors="replace")) >= _CONVINCING_BYTES
