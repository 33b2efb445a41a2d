"""The views of a replay. Between two cuts each extends the last, so they are kept, compared and searched as one."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from contextkeel.report.mentions import Mentions
from contextkeel.report.needs import Need


class Seen(NamedTuple):
    """A message of a view."""

    digest: bytes
    role: str
    tokens: int
    text: str
    original: int | None  # its index in the history, where it is unchanged


class Stretch:
    """The messages after the system prompt. Each view is so many of them."""

    def __init__(self, messages: Iterable[Seen], fixed_tokens: int) -> None:
        self.messages: list[Seen] = []
        self.sizes = [fixed_tokens]  # of the request, by the length of its view
        self._places: dict[int, int] = {}  # of the history's own messages
        self._made, self._made_before = list[str](), [0]  # texts that a strategy wrote
        self._mentions = Mentions()
        self.extend(messages)

    def extend(self, messages: Iterable[Seen]) -> None:
        for seen in messages:
            if seen.original is None:
                self._made.append(seen.text)
            else:
                self._places.setdefault(seen.original, len(self.messages))
            self.messages.append(seen)
            self.sizes.append(self.sizes[-1] + seen.tokens)
            self._made_before.append(len(self._made))

    def shows(self, need: Need, length: int) -> bool:
        def holds(original: int) -> bool:
            return self._places.get(original, length) < length

        if holds(need.source):
            return True
        for text in self._made[len(self._mentions.texts) :]:
            self._mentions.add(text)
        kept = (place for place in need.history.of(need.value, need.stop) if holds(place[0]))
        written = self._mentions.of(need.value, self._made_before[length])
        return need.is_met_by(self._made, written) or need.is_met_by(need.history.texts, kept)


class View(NamedTuple):
    stretch: Stretch
    length: int

    @property
    def messages(self) -> list[Seen]:
        return self.stretch.messages[: self.length]

    @property
    def tokens(self) -> int:
        return self.stretch.sizes[self.length]

    def shared_with(self, messages: Sequence[Seen]) -> int:
        """How many messages both start with."""
        most = min(self.length, len(messages))
        if messages is self.stretch.messages:
            return most
        return next((n for n in range(most) if self.stretch.messages[n].digest != messages[n].digest), most)
