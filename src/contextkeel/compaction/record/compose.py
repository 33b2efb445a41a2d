"""Build a record of a given size."""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import chain
from statistics import fmean

import numpy as np

from contextkeel.compaction.index import CutIndex
from contextkeel.compaction.passages import Passage
from contextkeel.compaction.record import scorer
from contextkeel.compaction.record.book import USER, Book
from contextkeel.compaction.record.essentials import Essentials
from contextkeel.compaction.record.frame import Frame
from contextkeel.compaction.record.pages import Numbers, Page, Pages
from contextkeel.compaction.record.rendering import render
from contextkeel.compaction.record.selection import Selection
from contextkeel.compaction.record.terms import fields_in
from contextkeel.profiles.counting import count

OVERSHOOT = 1.05  # sizes are estimated while choosing: choose a little more, then trim by the true count
SMALL_RECORD, LARGE_RECORD = 1000, 8000  # tokens
SURELY_USED = 0.25  # a small record is filled until no more than this share of the room is to spare
CACHE_READ, CACHE_WRITE = 0.1, 1.25
THRIFT, THRIFT_IF_ROOMY = 0.005, 0.06  # the share of needed values that is worth as much as the whole bill
ALL_USERS_WORDS = 0.12  # of the room
REACH, LEAST_REACH = 5, 60_000  # rooms, and tokens, for which results are looked into
CHARACTERS_PER_TOKEN = 3.5
SMALL_PASSAGE = 600  # characters


class Excerpts:
    def __init__(self) -> None:
        self._pages = Pages()

    def record(
        self, index: CutIndex, frame: Frame, notes: str, cut: int, quoted: set[Passage], tokens: int, room: int
    ) -> str:
        """A record of the first `cut` passages: the notes, `quoted`, and excerpts up to `tokens` in all."""
        cut_off, standing = index.passages[:cut], index.standing
        bare = render(frame, notes, cut_off, quoted)
        if (spare := tokens - count(bare)) <= 0:
            return bare
        passages, tenant = within_reach(index.passages, room, quoted), index.conversation.target.tenant
        book = Book(passages, [self._pages.of(passage, tenant) for passage in passages])
        if not len(book.term_key):
            return bare
        kept, hidden = set(index.passages[cut:]), {*standing.replaced, *standing.files}

        def pages(chosen: set[Passage]) -> list[int]:
            return [number for number, passage in enumerate(passages) if passage in chosen]

        scores = scorer.load(scorer.SHIPPED).score(book, room)
        scores.terms[_terms_in(book, index.prompt_text)] = 0
        selection = Selection(book, scores, pages(kept | quoted), pages(hidden), spare * OVERSHOOT)
        selection.mention(_terms_in(book, notes))
        roominess = min(1, max(0, (spare - SMALL_RECORD) / (LARGE_RECORD - SMALL_RECORD)))
        Essentials(selection, roominess).take(pages(quoted), pages({*standing.request, *standing.task}))
        first_kept = index.passages[cut].step if cut < len(index.passages) else len(index.spans)
        free = room - tokens - index.tail_tokens(first_kept)
        selection.take_by_worth(partial(_price, index, room, free, roominess))

        def written(picks: list[list[int]]) -> str:
            return render(frame, notes, cut_off, quoted, _by_passage(book, picks)) if picks else bare

        while (excess := count(record := written(selection.picks)) - tokens) > 0:
            while selection.picks and excess > 0:
                excess -= int(selection.cost(selection.drop_last()) / OVERSHOOT) + 1
        # The user's oldest lines gave way first, yet they often hold the wish. A small record grows to have them all.
        growth = min(free / 3, tokens / 2, ALL_USERS_WORDS * room * (1 - roominess))
        is_users = ((book.page_voice == USER) & selection.is_open)[book.row_page]
        rows = selection.needs.of(*np.flatnonzero(is_users).tolist()) if growth > 0 else []
        if 0 < selection.cost(rows) <= growth and count(longer := written([*selection.picks, rows])) <= tokens + growth:
            return longer
        return record


def _price(index: CutIndex, room: int, free: int, roominess: float, spare: float) -> float:
    """What one more token of the record adds to each step's bill, as a share of it, in the scorer's unit.

    It is read from the cache at each step and written at each cut, and cuts come sooner as less room is left free.
    """
    if not roominess and spare > SURELY_USED * room:
        return 0
    step = fmean(index.step_tokens[-12:])
    bill = CACHE_READ * (index.conversation.fixed_tokens + min(index.tail_tokens(0), 3 * room)) + CACHE_WRITE * step
    rewriting = (CACHE_WRITE - CACHE_READ) * step * (room + step / 2) / (max(0, free + spare) + step) ** 2
    return (THRIFT + (THRIFT_IF_ROOMY - THRIFT) * roominess) * (CACHE_READ / 2 + rewriting) / bill


def _by_passage(book: Book, picks: list[list[int]]) -> dict[Passage, tuple[Page, list[int]]]:
    shown: dict[Passage, tuple[Page, list[int]]] = {}
    rows = np.sort(np.fromiter(chain.from_iterable(picks), int))
    for page, place in zip(book.row_page[rows].tolist(), (rows - book.row_head[rows]).tolist(), strict=True):
        shown.setdefault(book.passages[page], (book.pages[page], []))[1].append(place)
    return shown


def within_reach(passages: Sequence[Passage], room: int, quoted: Collection[Passage] = ()) -> list[Passage]:
    """What is looked into, so that a cut takes no longer as a run grows: the newest passages, then only small ones and
    speech, and last only the user's words. Recall reaches the rest."""
    reach = CHARACTERS_PER_TOKEN * max(LEAST_REACH, REACH * room)
    found, spent = list[Passage](), 0
    for passage in reversed(passages):
        size = min(len(passage.text) + len(passage.call.arguments if passage.call else ""), int(reach / 4)) + 50
        is_slight = passage.speaker != "tool" or size < SMALL_PASSAGE
        limit = 1.6 if passage.speaker == "user" else 1.3 if is_slight else 1
        if spent < limit * reach or passage.pending or passage in quoted:
            found.append(passage)
            spent += size
    return found[::-1]


def _terms_in(book: Book, text: str) -> Numbers:
    keys = [term.key for _, terms in fields_in(text, names_are_terms=True) for term in terms]
    return np.flatnonzero(np.isin(book.term_key, keys))
