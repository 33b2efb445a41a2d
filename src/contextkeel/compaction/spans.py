"""Where a cut is legal: a call, its results and its reasoning form one span, and cuts fall between spans."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from contextkeel.compaction.conversation import MessageStats
from contextkeel.formats import Format
from contextkeel.formats.entry import Role

Place = tuple[int, int]  # a message, and a position among its calls or results


@dataclass(slots=True)
class Span:
    role: Role
    start: int
    stop: int
    unanswered: list[tuple[str, Place]] = field(default_factory=list)
    answers: dict[Place, Place] = field(default_factory=dict)  # the result of each answered call
    strays: list[Place] = field(default_factory=list)
    malformed: bool = False

    @property
    def is_broken(self) -> bool:
        return bool(self.malformed or self.unanswered or self.strays)


def find_spans(stats: Sequence[MessageStats], start: int, format: Format) -> list[Span]:
    spans: list[Span] = []
    for index in range(start, len(stats)):
        stat = stats[index]
        if spans and _continues(spans[-1], stats[index - 1], stat, format):
            span = spans[-1]
            span.stop += 1
        else:
            spans.append(span := Span(stat.role, index, index + 1))
        for position, call_id in enumerate(stat.call_ids):
            span.unanswered.append((call_id, (index, position)))
        for position, call_id in enumerate(stat.result_ids):
            _pair(span, call_id, (index, position), stats, format)
        if stat.disordered or (stat.needs_next and dangles(stats, index)):
            span.malformed = True
    return spans


def dangles(stats: Sequence[MessageStats], index: int) -> bool:
    following = next((stats[i] for i in range(index, len(stats)) if not stats[i].needs_next), None)
    return stats[index].needs_next and (following is None or following.role != "assistant")


def _continues(span: Span, previous: MessageStats, stat: MessageStats, format: Format) -> bool:
    if stat.role == "tool" or stat.needs_previous:
        return span.role in ("assistant", "tool") and not previous.from_user
    if stat.role != "assistant" or span.role != "assistant" or not format.reply_spans_messages:
        return False
    return previous.role == "assistant" or (format.results_may_come_late and bool(span.unanswered))


def _pair(span: Span, call_id: str, place: Place, stats: Sequence[MessageStats], format: Format) -> None:
    """Ids pair within one span only, since some models reuse them in every round."""
    found = next((waiting for waiting in span.unanswered if waiting[0] == call_id), None)
    if found is None and format.ids_are_optional:
        name = stats[place[0]].result_names[place[1]]
        named = [(id, (index, at)) for id, (index, at) in span.unanswered if stats[index].call_names[at] == name]
        found = next(iter(named if name else span.unanswered), None)
    if found is None:
        span.strays.append(place)
    else:
        span.answers[found[1]] = place
        span.unanswered.remove(found)
