"""What to keep at a cut. A strategy only proposes: the layout holds every plan to the same promises."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from contextkeel.compaction.record.values import RULE_CUES, exact_values, is_small_talk
from contextkeel.errors import SettingsError

LEAST_KEPT, MOST_KEPT = 0.1, 0.4  # of what a cut leaves, for the newest steps as they are


@dataclass(frozen=True, slots=True)
class Step:
    """A user's message, or a reply together with its calls and their results."""

    role: str
    text: str
    tokens: int
    tools: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Plan:
    first_kept: int  # this step and all later ones stay as messages, where they fit
    quote: Sequence[int] = ()  # earlier steps for the record to hold word for word, the most wanted first
    pins: bool = True  # apply the rules of `Pin`; marked messages are always kept
    excerpts: bool = False
    notes: bool = False


@runtime_checkable
class Strategy(Protocol):
    def plan(self, steps: Sequence[Step], room: int, keep_rounds: int | None) -> Plan:
        """`room` is how many tokens of history the cut should leave."""


def newest(steps: Sequence[Step], tokens: float, keep_rounds: int | None = None) -> int:
    """The first of the last `keep_rounds` rounds, or else of the newest steps that fit in `tokens`."""
    if keep_rounds:
        starts = [number for number, step in enumerate(steps) if step.role == "user"]
        return starts[-keep_rounds] if len(starts) >= keep_rounds else 0
    first = len(steps) - 1
    tokens -= steps[first].tokens
    while first and (tokens := tokens - steps[first - 1].tokens) >= 0:
        first -= 1
    return first


def whole_rounds(steps: Sequence[Step], tokens: float, keep_rounds: int | None) -> int:
    """As `newest`, but from the start of a round where one fits."""
    first = newest(steps, tokens, keep_rounds)
    return next((number for number in range(first, len(steps)) if steps[number].role == "user"), first)


class Record:
    """The newest steps, after notes and exact excerpts of all the rest."""

    def plan(self, steps: Sequence[Step], room: int, keep_rounds: int | None) -> Plan:
        # In a small room a whole step would take the place of most values. In a large one, edits quote from it.
        share = min(MOST_KEPT, LEAST_KEPT + room / 50_000)
        return Plan(first_kept=newest(steps, share * room, keep_rounds), excerpts=True, notes=True)


class Truncate:
    """The last rounds."""

    def plan(self, steps: Sequence[Step], room: int, keep_rounds: int | None) -> Plan:
        return Plan(first_kept=whole_rounds(steps, room, keep_rounds), pins=False)


class Anchor:
    """The last rounds, the pins and the opening request."""

    def plan(self, steps: Sequence[Step], room: int, keep_rounds: int | None) -> Plan:
        opening = [number for number, step in enumerate(steps) if step.role == "user"][:1]
        held = sum(steps[number].tokens for number in opening)
        return Plan(first_kept=whole_rounds(steps, max(room / 2, 0.9 * room - held), keep_rounds), quote=opening)


class Summary:
    """Notes and the last rounds."""

    def plan(self, steps: Sequence[Step], room: int, keep_rounds: int | None) -> Plan:
        return Plan(first_kept=whole_rounds(steps, room / 2, keep_rounds), notes=True)


@dataclass(frozen=True)
class Score:
    """The newest steps, and whole earlier ones by importance: role, keywords, exact values, recency, small talk."""

    keywords: Sequence[str] = ()

    def plan(self, steps: Sequence[Step], room: int, keep_rounds: int | None) -> Plan:
        first = newest(steps, room / 3, keep_rounds)
        scores = [self._importance(step) * (1 + number / len(steps)) for number, step in enumerate(steps[:first])]
        wanted = sorted((number for number in range(first) if scores[number]), key=scores.__getitem__, reverse=True)
        return Plan(first_kept=first, quote=wanted)

    def _importance(self, step: Step) -> float:
        keyword = bool(self.keywords and re.search("|".join(map(re.escape, self.keywords)), step.text, re.IGNORECASE))
        if not keyword and is_small_talk(step.text):
            return 0
        role = 3 if step.role == "user" else 2 if step.tools else 1
        rule = step.role == "user" and bool(RULE_CUES.search(step.text))
        worth = role + 10 * keyword + 4 * rule + len(exact_values(step.text[:20_000])) ** 0.7
        return float(worth / (step.tokens + 20) ** 0.5)


STRATEGIES: dict[str, Strategy] = {
    "record": Record(),
    "truncate": Truncate(),
    "anchor": Anchor(),
    "summary": Summary(),
    "score": Score(),
}


def strategy_for(setting: object) -> Strategy:
    if isinstance(setting, str) and setting in STRATEGIES:
        return STRATEGIES[setting]
    if isinstance(setting, Strategy) and not isinstance(setting, type):
        return setting
    raise SettingsError(f"strategy must be one of {', '.join(STRATEGIES)}, or an object with plan(); not {setting!r}")
