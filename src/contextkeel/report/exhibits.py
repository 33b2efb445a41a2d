"""Views to show beside their originals on the page, in a size that does not grow with the logs."""

import heapq
from collections.abc import Iterable, Sequence

from contextkeel.jsonio import Json
from contextkeel.report.comparison import DEFAULT_SHARE, FULL
from contextkeel.report.replay import Moment, Recording
from contextkeel.report.turns import Turn, spread
from contextkeel.report.views import Seen

MOST_CONVERSATIONS, MOST_TURNS, MOST_VALUES = 6, 120, 30
MOST_MESSAGES = 300  # of one view or history
CHARACTERS_EACH = 400_000  # of text, for one conversation


class Exhibits:
    """Watches a comparison, and keeps some turns of its largest conversations."""

    def __init__(self, recordings: Sequence[Recording], budget: int | None) -> None:
        largest = heapq.nlargest(MOST_CONVERSATIONS, recordings, key=lambda recording: recording.conversation.tokens)
        self._moments: dict[Recording, dict[int, dict[str, Moment]]] = {
            recording: {
                turn.number: {} for turn in _worth_showing(recording, budget or recording.budget_for(DEFAULT_SHARE))
            }
            for recording in largest
        }

    def watch(self, recording: Recording, strategy: str, moment: Moment) -> None:
        if (kept := self._moments.get(recording, {}).get(moment.turn.number)) is not None:
            kept[strategy] = moment

    def data(self) -> list[Json]:
        return [_Exhibit(recording).data(list(turns.values())) for recording, turns in self._moments.items()]


def _worth_showing(recording: Recording, budget: int) -> list[Turn]:
    if len(recording.turns) <= MOST_TURNS:
        return recording.turns
    pressed = [turn for turn in recording.turns if turn.charge.input > budget]
    return spread([turn for turn in pressed if recording.needs(turn)] or pressed or recording.turns, MOST_TURNS)


class _Exhibit:
    """Each message is listed once. A view holds places in that list, and minus N for N messages left out."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._listed: dict[int | bytes, tuple[int, Seen]] = {}

    def data(self, turns: list[dict[str, Moment]]) -> Json:
        shown = [self._turn(moments) for moments in turns]
        messages = [seen for _, seen in self._listed.values()]
        most = fair_length([len(seen.text) for seen in messages], CHARACTERS_EACH)
        return {
            "name": self._recording.log.name,
            "all_turns": len(self._recording.turns),
            "fixed_tokens": self._recording.conversation.system_tokens + self._recording.conversation.schema_tokens,
            "turns": shown,
            "messages": [[m.role, m.original, m.tokens, m.text[:most], max(0, len(m.text) - most)] for m in messages],
        }

    def _turn(self, moments: dict[str, Moment]) -> Json:
        full = moments[FULL]
        return {
            "number": full.turn.number,
            "needed": _some(full.needed),
            "reply": self._places([self._recording.originals[index] for index in full.turn.reply]),
            "views": {name: self._view(moment) for name, moment in moments.items()},
        }

    def _view(self, moment: Moment) -> Json:
        return {
            "tokens": moment.charge.input,
            "lost": _some(moment.lost),
            "lost_count": len(moment.lost),
            "cut": moment.is_cut,
            "refused": moment.is_refused,
            "messages": self._places(moment.view.messages),
        }

    def _places(self, view: list[Seen]) -> list[int]:
        if len(view) <= MOST_MESSAGES:
            return list(map(self._place, view))
        opening, newest = view[: MOST_MESSAGES // 2], view[-MOST_MESSAGES // 10 :]
        return [*map(self._place, opening), len(opening) + len(newest) - len(view), *map(self._place, newest)]

    def _place(self, seen: Seen) -> int:
        key = seen.digest if seen.original is None else seen.original
        return self._listed.setdefault(key, (len(self._listed), seen))[0]


def _some(values: Iterable[str]) -> list[str]:
    return [value[:200] for value in values][:MOST_VALUES]


def fair_length(lengths: list[int], room: int) -> int:
    """The length to clip the longest texts to, so that all fit in `room` together."""
    for done, length in enumerate(sorted(lengths)):
        if length * (len(lengths) - done) > room:
            return room // (len(lengths) - done)
        room -= length
    return max(lengths, default=0)
