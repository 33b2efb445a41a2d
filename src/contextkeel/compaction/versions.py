"""Find the instructions that a later copy or version has replaced."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from contextkeel.compaction.passages import Passage
from contextkeel.compaction.pieces import named_path

FEWEST_SHARED_LINES = 5
SHARED_BY_INJECTED, SHARED_BY_TYPED = 0.5, 0.9  # of the lines; users fill in one form again with other values
FEWEST_OWN_LINES = 3  # fewer are a preamble, or a rule that was edited
RECURS, RECURS_IN_A_ROW = 4, 12
SHORTEST_TYPED = 200  # characters; a second "yes" answers another question
_NUMBER = re.compile(r"\b\d+\b")
_COUNT = re.compile(r"\b\d{1,6}\b")
_TAG_ALONE = re.compile(r"</?[^<>]*>")


def without_numbers(text: str) -> str:
    """What stays the same in a reminder that counts steps or tells the time."""
    return _NUMBER.sub("0", text) if len(text) < 4000 else text


def replacements(passages: Sequence[Passage]) -> dict[Passage, Passage]:
    """The newest version of each passage that has one. A passage that is replaced only in part is abridged."""
    forms = Counter(without_numbers(passage.text) for passage in passages if passage.origin == "client")
    newest: dict[object, Passage] = {}  # by text, by the path that it is about, and by each of its lines
    replaced = dict(_prods([passage for passage in passages if passage.origin == "speaker"]))
    for passage in reversed(passages):
        text, is_typed = passage.text, passage.origin == "speaker"
        if passage in replaced or (is_typed and len(text) < SHORTEST_TYPED):
            continue
        path = None if is_typed else named_path(text)
        form = without_numbers(text)
        names: list[object] = [(passage.speaker, form if forms[form] >= RECURS else text.strip())]
        names += [(passage.speaker, passage.origin, _heading(text, path))] if path else []
        lines = [(passage.speaker, "line", line.strip()) for line in text.split("\n")]
        newer = next((newest[name] for name in names if name in newest), None)
        newer = newer or _covering(passage, path, [newest.get(line) for line in lines])
        if newer and newer.index != passage.index:  # one message may well say a thing twice
            replaced[passage] = newer
        else:
            newest |= {name: passage for name in (*names, *lines) if name not in newest}
    return replaced


def _prods(typed: list[Passage]) -> Iterator[tuple[Passage, Passage]]:
    """A framework answers every reply with the same words, and may count its steps in them."""

    def form(passage: Passage) -> str:
        return _COUNT.sub(lambda number: "0" if int(number[0]) <= passage.index else number[0], passage.text)

    for _, run in groupby(typed, key=form):
        *older, newest = run
        if len(older) >= RECURS_IN_A_ROW:
            yield from ((passage, newest) for passage in older)


def _heading(text: str, path: str) -> str:
    return next(line for line in text.split("\n") if path in line)


def _covering(passage: Passage, path: str | None, holders: list[Passage | None]) -> Passage | None:
    """`holders` has, for each line, the newest passage that repeats it."""
    lines = passage.text.split("\n")
    telling = [n for n, line in enumerate(lines) if line.strip() and not _TAG_ALONE.fullmatch(line.strip())]
    repeated = Counter(holder for n in telling if (holder := holders[n]))
    newer = max(repeated, key=repeated.__getitem__, default=None)
    shared = repeated[newer] if newer else 0
    if newer is None or shared < FEWEST_SHARED_LINES or (path and named_path(newer.text) not in (None, path)):
        return None
    first, *_, last = [n for n in telling if holders[n] is newer]
    before, after = sum(n < first for n in telling), sum(n > last for n in telling)
    if passage.origin != "client":
        return newer if shared >= SHARED_BY_TYPED * len(telling) else None
    if shared < SHARED_BY_INJECTED * (len(telling) - before - after):
        return None
    if max(before, after) < FEWEST_OWN_LINES:
        return newer
    # One block may hold several files, of which only one was sent again.
    passage.text = "\n".join([*lines[:first], "(the lines here were sent again later)", *lines[last + 1 :]])
    return None
