"""Turn a tool's result into rows with parents, losing no value."""

from collections.abc import Sequence

from contextkeel.compaction.outlines.data import DataOutline
from contextkeel.compaction.outlines.embedded import parse_data
from contextkeel.compaction.outlines.markup import without_markup
from contextkeel.compaction.outlines.prose import outline_text
from contextkeel.compaction.outlines.rows import TOP, Row


def outline(text: str, heading: Sequence[Row] = ()) -> list[Row]:
    """The rows of `heading`, then those of `text`, indented under it."""
    rows, depth = list(heading), int(bool(heading))
    if (data := parse_data(text)) is not None:
        try:
            DataOutline(rows).add(data, "", TOP, depth)
            return rows
        except RecursionError:
            rows = list(heading)
    outline_text(without_markup(text), rows, TOP, " " * depth)
    return rows
