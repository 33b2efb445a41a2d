"""Write the chosen rows down in order, with speakers, and with every gap counted."""

from collections.abc import Collection, Iterable, Sequence

from contextkeel.compaction.passages import Passage
from contextkeel.compaction.record.frame import Frame, defused
from contextkeel.compaction.record.needs import Spot
from contextkeel.compaction.record.pages import REPLACES, Page


def render(
    frame: Frame,
    notes: str,
    passages: Sequence[Passage],
    quoted: Collection[Passage],
    pages: Sequence[Page] = (),
    spots: Iterable[Spot] = (),
) -> str:
    shown: dict[int, list[int]] = {}
    for number, row in sorted(spots):
        shown.setdefault(number, []).append(row)
    blocks, skipped = [frame.notes(notes)] if notes else [], list[Passage]()
    for number, passage in enumerate([*passages, None]):
        if passage and passage not in quoted and number not in shown:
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
            blocks.append(
                frame.quote(passage) if passage in quoted else _excerpt(frame, passage, pages[number], shown[number])
            )
    return frame.enclose("\n".join(blocks))


def _handles(passages: list[Passage]) -> str:
    first, last = passages[0], passages[-1]
    return f" [{first.handle}]" if first is last else f" [m{first.index}-{max(p.index for p in passages)}]"


def _excerpt(frame: Frame, passage: Passage, page: Page, shown: list[int]) -> str:
    rows, is_result = page.rows, passage.speaker == "tool"
    has_whole_call = len(rows) > 1 and rows[1].joint == REPLACES
    heading = rows[has_whole_call and 1 in shown].text if is_result else frame.label(passage.speaker)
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
