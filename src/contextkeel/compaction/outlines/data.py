"""Outline JSON data densely: no quotes or escapes, and like records as tables."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

from contextkeel.compaction.outlines.embedded import CLASS, parse_data
from contextkeel.compaction.outlines.markup import without_markup
from contextkeel.compaction.outlines.oneline import SMALL, inline, list_item, short
from contextkeel.compaction.outlines.prose import outline_text
from contextkeel.compaction.outlines.rows import Row
from contextkeel.compaction.outlines.tables import Table, as_table, as_table_of_lists, keyed_records

GROUP = 40  # characters of fields or items that are kept or left out together
WHOLE_LIST = 200  # a record's own table up to this size is one row, since a part of it would mislead
LONGEST_SUBJECT = 1000  # every field repeats its record's
ITEM = "-"
_IDENTIFYING_KEY = re.compile(r"(?i:(?:^|[_ -])(?:id|number|no|code|key|sku|uuid)$)|[a-z]Id$|编号|单号")
_NAMING_KEY = re.compile(r"(?i:(?:^|[_ -])(?:name|title|path|url)$)|名称|名字|姓名|标题")
_Group = tuple[tuple[str, ...], str]


@lru_cache(maxsize=1024)
def _identifying(keys: tuple[str, ...]) -> list[str]:
    return [*filter(_IDENTIFYING_KEY.search, keys), *filter(_NAMING_KEY.search, keys)]


def _identity(record: dict[str, Any]) -> str | None:
    """The key of the field that says which thing `record` describes."""
    for key in _identifying(tuple(islice(record, 50))):
        if type(value := record[key]) in (str, int) and 0 < len(str(value)) <= SMALL and len(key) <= SMALL:
            return key
    return None


class DataOutline:
    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows

    def add(self, value: Any, label: str, parent: int, depth: int, owner: str = "") -> None:
        """`owner` is the subject of the nearest record above that has an identity."""
        if isinstance(value, str):
            self._text(value, label, parent, depth, owner)
        elif isinstance(value, dict) and value:
            if (records := keyed_records(value)) and (table := as_table(records)):
                self._table(table, records, label, parent, depth, owner, list(value))
            else:
                self._record(value, label, parent, depth, owner)
        elif isinstance(value, list) and len(value) == 1:
            self.add(value[0], label, parent, depth, owner)
        elif isinstance(value, list) and value:
            self._array(value, label, parent, depth, owner)
        else:
            self._row(f"{label}={inline(value)}" if label else inline(value), parent, depth)

    def _row(
        self, text: str, parent: int, depth: int, subjects: tuple[str, ...] = (), joint: str = "", rivals: int = 1
    ) -> int:
        self.rows.append(Row(" " * depth + text, parent, subjects, joint, rivals))
        return len(self.rows) - 1

    def _label(self, text: str, parent: int, depth: int) -> int:
        return self._row(text, parent, depth, rivals=0)

    def _text(self, text: str, label: str, parent: int, depth: int, owner: str) -> None:
        if (data := parse_data(text)) is not None:
            self.add(data, label, parent, depth, owner)
        elif (line := short(text)) is not None:
            self._row(f"{label}={line}" if label else line, parent, depth)
        else:
            if label:
                parent, depth = self._label(f"{label}:", parent, depth), depth + 1
            outline_text(without_markup(text), self.rows, parent, " " * depth)

    def _record(self, record: dict[str, Any], label: str, parent: int, depth: int, owner: str) -> None:
        identity = _identity(record)
        owner = f"@{identity}={record[identity]}" if identity else f"{owner}/{label}"[:LONGEST_SUBJECT]
        fields, nested = list[tuple[str, str]](), list[str]()
        for key in [identity, *(key for key in record if key != identity)] if identity else record:
            if (text := _field(key, record[key])) is None:
                nested.append(key)
            else:
                fields.append((f"{owner}/{key}", text))
        if len(nested) == 1 and label != ITEM and all(_says_little(record, k) for k in record if k not in nested):
            # An envelope: its payload needs no parent, and its flags stand beside the payload.
            path = f"{label}.{inline(nested[0])}" if label else inline(nested[0])
            self.add(record[nested[0]], path, parent, depth, owner)
            if fields:
                self._row(", ".join(text for _, text in fields), parent, depth)
            return
        groups = _grouped(fields, bool(identity))
        opening = "" if not label else "- " if label == ITEM else f"{label}: "
        if identity or label == ITEM:
            subjects, text = groups.pop(0) if groups else ((), "")
            parent, depth = self._row(opening + text, parent, depth, subjects), depth + 1
        elif label:
            parent, depth = self._label(opening.rstrip(), parent, depth), depth + 1
        for subjects, text in groups:
            self._row(text, parent, depth, subjects, ", ")
        for key in nested:
            self.add(record[key], inline(key), parent, depth, owner)

    def _table(
        self,
        table: Table,
        records: list[dict[str, Any]],
        label: str,
        parent: int,
        depth: int,
        owner: str,
        keys: Sequence[str] = (),
    ) -> None:
        """`keys` are those under which an object files the records."""
        heading, subject = f"{label}[{len(records)}] {table.header}", f"{owner}/{label}"[:LONGEST_SUBJECT]
        is_owned, lines = owner.startswith("@"), table.lines
        if is_owned and sum(map(len, lines)) <= WHOLE_LIST and not any(table.below) and "; " not in "".join(lines):
            self._row(f"{heading}: {'; '.join(lines)}", parent, depth, (subject,))
            return
        parent = self._row(heading, parent, depth, rivals=int(table.has_shared))
        for number, (record, line, below) in enumerate(zip(records, lines, table.below, strict=True)):
            identity = None if keys or is_owned else _identity(record)
            if identity:
                owner = f"@{identity}={record[identity]}"
                subjects = tuple([f"{owner}/{key}" for key in record if key not in below])
            else:
                owner = f"{subject}/{keys[number]}"[:LONGEST_SUBJECT] if keys else subject
                subjects = (owner,)
            row = self._row(line, parent, depth + 1, subjects, rivals=len(records))
            for key in below:
                if (text := _field(key, record[key])) is None:
                    self.add(record[key], inline(key), row, depth + 2, owner)
                else:
                    self._row(text, row, depth + 2, (f"{owner}/{key}",))

    def _array(self, items: list[Any], label: str, parent: int, depth: int, owner: str) -> None:
        heading, subject = f"{label}[{len(items)}]", f"{owner}/{label}"
        if table := as_table(items):
            self._table(table, items, label, parent, depth, owner)
            return
        if table := as_table_of_lists(items):
            parent = self._row(f"{heading} lists of {table.header}", parent, depth, rivals=int(table.has_shared))
            for line in table.lines:
                self._row(line, parent, depth + 1, (subject,), rivals=len(items))
            return
        parent = self._label(f"{heading}:", parent, depth)
        texts = [None if isinstance(item, dict) else short(item) and list_item(item) for item in items]
        if None not in texts:
            for _, text in _grouped([("", text or "") for text in texts], False, GROUP // 2):
                self._row(text, parent, depth + 1, (subject,), ", ", len(items))
            return
        for item in items:
            self.add(item, ITEM, parent, depth + 1, subject)


def _field(key: str, value: Any) -> str | None:
    if isinstance(value, list) and len(value) > 1 and isinstance(value[0], dict):
        return None
    text = short(value)
    return None if text is None else f"{inline(key)}={text}"


def _says_little(record: dict[str, Any], key: str) -> bool:
    value = record[key]
    return key == CLASS or not value or value is True or (isinstance(value, str) and value in record)


def _grouped(fields: list[tuple[str, str]], first_alone: bool, size: int = GROUP) -> list[_Group]:
    groups: list[_Group] = []
    for subject, text in fields:
        if len(groups) > first_alone and len(groups[-1][1]) + len(text) <= size:
            groups[-1] = (*groups[-1][0], subject), f"{groups[-1][1]}, {text}"
        else:
            groups.append(((subject,), text))
    return groups
