"""Write the chosen rows down in order, with speakers, and with every gap counted."""

from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING

from contextkeel.compaction.passages import Passage
from contextkeel.compaction.record.frame import Frame, defused

if TYPE_CHECKING:
    from contextkeel.compaction.record.pages import Page


def render(
    frame: Frame,
    notes: str,
    passages: Sequence[Passage],
    quoted: Collection[Passage],
    shown: Mapping[Passage, tuple["Page", list[int]]] = MappingProxyType({}),
) -> str:
    """`shown` has the chosen rows of each excerpted passage."""
    blocks, skipped = [frame.notes(notes)] if notes else [], list[Passage]()
    for number, passage in enumerate([*passages, None]):
        if passage and passage not in quoted and passage not in shown:
            skipped.append(passage)
            continue
        previous = passages[number - 1] if number and not skipped else None
        if passage in quoted and passage and previous in quoted and previous and previous.handle == passage.handle:
            blocks.append(passage.text)  # the next piece of the same message
            continue
        if skipped:
            blocks.append(f"…{len(skipped)}{_handles(skipped) * frame.offers_recall}")
            skipped = []
        if passage:
            blocks.append(frame.quote(passage) if passage in quoted else _excerpt(frame, passage, *shown[passage]))
    said = [passage for passage in passages if passage.speaker == "user" and passage.origin == "speaker"]
    is_whole = [p in quoted or (p in shown and len(shown[p][1]) == len(shown[p][0].rows)) for p in said]
    first_shown = next((number for number, passage in enumerate(said) if passage in quoted or passage in shown), 0)
    return frame.enclose("\n".join(blocks), may_hide_changes=not all(is_whole[first_shown:]))


def _handles(passages: list[Passage]) -> str:
    first, last = passages[0], passages[-1]
    return f" [{first.handle}]" if first is last else f" [m{first.index}-{max(p.index for p in passages)}]"


def _excerpt(frame: Frame, passage: Passage, page: "Page", shown: list[int]) -> str:
    rows, is_result = page.rows, passage.speaker == "tool"
    has_whole_call = page.first == 2
    heading = rows[has_whole_call and 1 in shown].text if is_result else frame.label(passage.speaker, passage.name)
    pieces, previous, missing = [heading], int(has_whole_call), 0
    for number in shown:
        if number <= previous:
            continue
        row, gap = rows[number], number - previous - 1
        parent = max(0, row.parent)
        follows_sibling = bool(previous and rows[previous].joint) and rows[previous].parent == row.parent
        if row.joint == ", " and (previous == parent or follows_sibling):
            # Fields and list items share a line, and one mark at its end.
            follows_value = previous and rows[previous].rivals
            pieces.append((", " if follows_value else " ") + row.text.lstrip())
            missing += gap
        elif (row.joint == " " and not gap) or (not is_result and not previous):
            pieces += _mark(gap), f" {row.text.lstrip()}".rstrip()
        else:
            pieces += _mark(missing + gap), "\n" + row.text
            missing = 0
        previous = number
    pieces.append(_mark(missing + len(rows) - previous - 1))
    if frame.offers_recall and len(shown) < len(rows):
        pieces.append(f" [{passage.handle}]")
    return defused("".join(pieces))


def _mark(missing: int) -> str:
    return f" …{missing}" if missing else ""
