"""Each cut reads the whole history, so a long conversation with many cuts is replayed only in samples."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from contextkeel.report.replay import Moment, Recording, WrappedReplay

MOST_TURNS, MOST_CUTS = 600, 16  # a conversation must have more of both to be sampled
SAMPLES, LEAST_TURNS = 5, 20
_FREED_BY_A_CUT = 0.5  # of the room, roughly


class Sample(NamedTuple):
    scored: range  # places in the list of turns
    stands_for: range


def samples_of(recording: Recording, budget: int) -> list[Sample]:
    """None where every turn is to be replayed."""
    turns, room = recording.turns, budget - recording.conversation.fixed_tokens
    first = next((place for place, turn in enumerate(turns) if turn.charge.input > budget), len(turns))
    cuts = (turns[-1].charge.input - budget) / max(1, _FREED_BY_A_CUT * room)
    if len(turns) - first <= MOST_TURNS or cuts <= MOST_CUTS:
        return []
    length = max(LEAST_TURNS, int((len(turns) - first) / cuts / 2))
    edges = [first + (len(turns) - first) * number // SAMPLES for number in range(SAMPLES + 1)]
    return [Sample(range(at := (a + b - length) // 2, at + length), range(a, b)) for a, b in pairwise(edges)]


def sampled(replay: WrappedReplay, samples: list[Sample]) -> Iterator[Moment]:
    """Each sample runs from a cut up to a later one, so that it holds its fair share of cuts and of cached turns."""
    yield from map(replay.whole, replay.turns[: samples[0].stands_for.start])
    for sample in samples:
        moments = []
        for place, moment in enumerate(replay.moments(sample.scored.start), sample.scored.start):
            if place >= sample.scored.stop and (moment.is_cut or moment.is_refused or place == sample.stands_for.stop):
                break
            moments.append(moment)
        yield from (moment._replace(weight=len(sample.stands_for) / len(moments)) for moment in moments)
