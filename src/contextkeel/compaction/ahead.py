"""How near a view is to its next cut, and that cut, made in the background and held until it is needed."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.cutter import Made
from contextkeel.compaction.view import View
from contextkeel.effects import Steps, Work, in_background
from contextkeel.memo import Memo

NOTES_STEPS, NOTES_FILL = 14, 0.7  # notes start so many steps ahead, but only once the room is so full
HELD_STEPS, HELD_FILL = 3, 0.94
LEAST_HELD_TOKENS = 20_000  # a smaller cut is quick, and is better for knowing the newest steps
FRESH_MESSAGES = 32
RECENT_STEPS = 12
HELD_CHARACTERS = 16 << 20


@dataclass(frozen=True)
class Nearness:
    fill: float  # of the room that the prompt leaves
    steps_left: float

    @classmethod
    def of(cls, view: View, limit: float, most_rounds: int | None) -> "Nearness":
        conversation = view.conversation
        fill = (view.tokens - conversation.fixed_tokens) / max(1, limit - conversation.fixed_tokens)
        if most_rounds and view.rounds / most_rounds > max(fill, NOTES_FILL):
            return cls(view.rounds / most_rounds, most_rounds - view.rounds)
        return cls(fill, (limit - view.tokens) / _recent_step(conversation))

    @property
    def wants_notes(self) -> bool:
        return self.fill >= NOTES_FILL and (self.steps_left < NOTES_STEPS or self.fill >= HELD_FILL)

    @property
    def wants_cut(self) -> bool:
        return self.fill >= NOTES_FILL and (self.steps_left < HELD_STEPS or self.fill >= HELD_FILL)


def _recent_step(conversation: Conversation) -> float:
    steps, tokens, later = 0, 0, None
    for stat in reversed(conversation.stats[conversation.head :]):
        steps += later == "assistant" and stat.role != "assistant"
        if steps == RECENT_STEPS:
            break
        tokens, later = tokens + stat.tokens, stat.role
    return max(1, tokens / max(1, steps))


@dataclass
class _Held:
    notes_cover: int
    made: Made | None = None  # until it is ready, and where it failed


class HeldCuts:
    """Only this process knows them: a cut is stored once a request has used it."""

    def __init__(self) -> None:
        self._held: Memo[str, _Held] = Memo(HELD_CHARACTERS)

    def clear(self) -> None:
        self._held.clear()

    def find(self, keys: list[str]) -> Made | None:
        held = self._newest(keys)
        return held.made if held else None

    def prepare(self, view: View, keys: list[str], notes_cover: int, make: Callable[[], Made]) -> Steps[None]:
        if not (held := self._newest(keys)) or held.notes_cover != notes_cover:
            key = keys[len(view.conversation.own_keys) - 1]
            yield in_background(_fill(self._held.put(key, _Held(notes_cover), view.tokens), make))

    def _newest(self, keys: list[str]) -> _Held | None:
        return next(filter(None, map(self._held.get, reversed(keys[-FRESH_MESSAGES:]))), None)


def _fill(held: _Held, make: Callable[[], Made]) -> Steps[None]:
    with suppress(Exception):  # the request that needs the cut meets the same fault, and reports it
        held.made = yield Work(make)
