"""Build a record of a given size."""

from collections.abc import Sequence
from itertools import chain

from contextkeel.compaction.passages import Passage
from contextkeel.compaction.record.frame import Frame
from contextkeel.compaction.record.pages import Page
from contextkeel.compaction.record.rendering import render
from contextkeel.compaction.record.selection import Selection
from contextkeel.compaction.record.values import spoken_terms
from contextkeel.compaction.record.weights import weigh
from contextkeel.profiles.counting import count

OVERSHOOT = 1.05  # sizes are estimated while choosing: choose a little more, then trim by the true count


def add_excerpts(
    frame: Frame,
    notes: str,
    passages: Sequence[Passage],
    cut: int,
    quoted: set[Passage],
    hidden: set[Passage],
    pages: Sequence[Page],
    tokens: int,
) -> str:
    """A record of the first `cut` passages: the notes, `quoted`, and excerpts of all but `hidden`."""
    bare = render(frame, notes, passages[:cut], quoted)
    if (spare := tokens - count(bare)) <= 0:
        return bare
    whole = {number for number, passage in enumerate(passages) if number >= cut or passage in quoted}
    closed = {number for number, passage in enumerate(passages) if passage in hidden}
    selection = Selection(passages, pages, whole, closed, weigh(passages, pages), set(spoken_terms(notes)))
    selection.choose(spare * OVERSHOOT)
    picks = selection.picks
    while picks:
        record = render(frame, notes, passages[:cut], quoted, pages, chain.from_iterable(picks))
        if (excess := count(record) - tokens) <= 0:
            return record
        while picks and excess > 0:
            excess -= sum(pages[number].tokens[row] + 1 for number, row in picks.pop())
    return bare
