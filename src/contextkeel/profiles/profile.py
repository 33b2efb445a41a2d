"""What a provider has stated about one model, under one credential. Every conversation there may rely on it."""

from collections.abc import Callable
from enum import StrEnum, auto

import msgspec


class Source(StrEnum):
    REFUSAL = auto()
    METADATA = auto()


class Fact(StrEnum):
    STATED_WINDOW = auto()
    DISCOVERED_WINDOW = auto()
    DROPS_INPUT = auto()  # the server is of a make that truncates without a word
    CAN_REFUSE = auto()  # such a server is new enough to refuse instead, when it is told to
    PER_MINUTE = auto()
    MAX_BYTES = auto()
    MAX_OUTPUT = auto()
    MAX_MEDIA = auto()
    MAX_MESSAGES = auto()


_QUIRK = "quirk:"
_LIFETIME_S, _METADATA_LIFETIME_S, _RATE_LIFETIME_S = 6 * 3600, 2 * 3600, 300
_DOUBT_S = 60


class Figure(msgspec.Struct, frozen=True):
    value: int
    source: Source
    expires_at: float  # Unix time, so that it means the same in every process


class ModelProfile:
    """Every figure expires, since limits change. Each change is a single assignment, so threads need no lock."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.now = now
        self.figures: dict[str, Figure] = {}
        self.unsaved: dict[str, Figure] = {}
        # What this process has seen. None of it ever changes a request's bytes.
        self.loaded_at = self.failed_at = 0.0
        self.asked_at: dict[str, float] = {}  # by the first page asked for
        self.most_tokens_taken = self.most_bytes_taken = 0

    def get(self, fact: str) -> int | None:
        figure = self.figures.get(fact)
        return figure.value if figure and figure.value > 0 and figure.expires_at > self.now() else None

    def note(self, fact: str, value: int, source: Source) -> None:
        usual_s = _METADATA_LIFETIME_S if source is Source.METADATA else _LIFETIME_S
        self._hold(fact, Figure(value, source, self.now() + (_RATE_LIFETIME_S if fact == Fact.PER_MINUTE else usual_s)))

    @property
    def quirks(self) -> frozenset[str]:
        return frozenset(name.removeprefix(_QUIRK) for name in [*self.figures] if _QUIRK in name and self.get(name))

    def note_quirk(self, quirk: str) -> None:
        self.note(_QUIRK + quirk, 1, Source.REFUSAL)

    def window(self, given: int | None) -> int | None:
        """What a refusal stated may lower even the user's figure."""
        stated = self.get(Fact.STATED_WINDOW)
        discovered = None if stated or (given and not self.get(Fact.DROPS_INPUT)) else self.get(Fact.DISCOVERED_WINDOW)
        return min(filter(None, (given, stated, discovered, self.get(Fact.PER_MINUTE))), default=None)

    def doubt_window(self) -> None:
        """A user may answer a request that cannot fit with a larger server, which a remembered window would hide."""
        soon, self.asked_at = self.now() + _DOUBT_S, {}
        for fact in (Fact.STATED_WINDOW, Fact.DISCOVERED_WINDOW):
            if (figure := self.figures.get(fact)) and figure.expires_at > soon:
                self._hold(fact, Figure(figure.value, figure.source, soon))

    def _hold(self, fact: str, figure: Figure) -> None:
        self.figures[fact] = self.unsaved[fact] = figure
