"""Like records as column names and rows."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from contextkeel.compaction.outlines.oneline import inline, short
from contextkeel.compaction.outlines.rows import LONG_ROW

LEAST_FILLED = 0.6  # the share of a table's cells that hold a value; an empty cell is a missing field
WIDE = 8  # with more columns, even two rows are easier to read without what they share
BELOW = "↓"  # the cell of a value that has rows of its own


class Table(NamedTuple):
    header: str
    lines: list[str]
    below: list[list[str]]  # for each line, the keys of the values that it does not hold
    has_shared: bool  # whether the header holds values: those that all records share


def as_table(items: Sequence[Any]) -> Table | None:
    if not (keys := _columns(items)):
        return None
    columns, shared = dict[str, tuple[str, list[str]]](), list[str]()
    for key in keys:
        cells = [_cell(item[key]) if key in item else "" for item in items]
        if cells[0] != BELOW and len(set(cells)) == 1 and (len(items) > 2 or len(keys) > WIDE):
            shared.append(f"{inline(key)}={cells[0]}")
        else:
            columns[key] = _nested_column(key, items, cells) or (inline(key), cells)
    if sum([max(map(len, cells)) + 1 for _, cells in columns.values()]) > LONG_ROW:
        for number in range(len(items)):
            _narrow([cells for _, cells in columns.values()], number)
    below: list[list[str]] = [[] for _ in items]
    for key, (_, cells) in columns.items():
        if BELOW in cells:
            for keys_below, cell in zip(below, cells, strict=True):
                keys_below += [key] * (cell == BELOW)
    shown = [(name, cells) for name, cells in columns.values() if set(cells) - {BELOW, ""}]
    lines = list(map("|".join, zip(*(cells for _, cells in shown), strict=True)))
    if not lines or not all(line.strip(f"|{BELOW}") for line in lines) or sum(map(len, shared)) > 2 * LONG_ROW:
        return None
    header = (f"(all: {', '.join(shared)}) " if shared else "") + "|".join(name for name, _ in shown)
    return Table(header, lines, below, bool(shared))


def _narrow(columns: list[list[str]], number: int) -> None:
    """Moves the widest values out of one row until it is short enough."""
    excess = sum([len(cells[number]) + 1 for cells in columns]) - LONG_ROW
    for cells in sorted(columns, key=lambda cells: -len(cells[number])):
        if excess <= 0 or len(cells[number]) <= 1:
            return
        excess -= len(cells[number]) - 1
        cells[number] = BELOW


def as_table_of_lists(lists: list[Any]) -> Table | None:
    """Short lists of like records, such as journeys of two legs, with one list a row."""
    if not all(isinstance(items, list) and 0 < len(items) <= 4 for items in lists):
        return None
    table = as_table(list(chain.from_iterable(lists)))
    if table is None or any(table.below) or any("; " in line for line in table.lines):
        return None
    lines = iter(table.lines)
    return table._replace(lines=["; ".join(islice(lines, len(items))) for items in lists])


def keyed_records(value: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The like records that an object files by key. The key becomes a field, unless one repeats it."""
    records = list(value.values())
    if len(records) < 2 or not (names := _columns(records)):
        return None
    if any(all(inline(record.get(name, "")) == key for key, record in value.items()) for name in _scalars(records[0])):
        return records
    column = "key"
    while column in names:
        column = f"({column})"
    return [{column: key, **record} for key, record in value.items()]


def _scalars(record: dict[str, Any]) -> list[str]:
    return [name for name, value in record.items() if isinstance(value, str | int)]


def _columns(items: Sequence[Any]) -> list[str]:
    """The keys of `items`, if they are records that have most of them in common."""
    if set(map(type, items)) != {dict} or not all(items):
        return []
    keys = list(dict.fromkeys(chain.from_iterable(items)))
    return keys if sum(map(len, items)) >= LEAST_FILLED * len(keys) * len(items) else []


def _cell(value: Any) -> str:
    is_table = isinstance(value, list) and len(value) > 1 and isinstance(value[0], dict)
    text = None if is_table else short(value)
    return BELOW if text is None or "|" in text else text


def _nested_column(key: str, items: Sequence[Any], cells: list[str]) -> tuple[str, list[str]] | None:
    """Small records in one column, with their field names said once."""
    if "{" not in "".join(cells) or BELOW in cells:
        return None
    if not (names := _columns([item[key] for item in items if key in item])):
        return None
    values = [
        [inline(item[key][name]) if name in item[key] else "" for name in names] if key in item else []
        for item in items
    ]
    if any("," in text for text in chain(names, *values)):
        return None
    return f"{inline(key)}{{{','.join(map(inline, names))}}}", list(map(",".join, values))
