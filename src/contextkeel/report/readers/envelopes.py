"""Rows within an array, a page of an API's answer, a trace or a tree of runs."""

from collections.abc import Iterator
from typing import Any

from contextkeel.formats.parts import objects

_HOLDERS = ("data", "runs", "trace", "traces", "observations", "children", "child_runs", "spans", "requests")
_OWN_FIELDS = {"input", "inputs", "messages", "type", "run_type", "attributes"}  # of a row that also holds others


def rows_in(value: Any) -> Iterator[Any]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            waiting += reversed(value)
            continue
        if not isinstance(value, dict):
            yield value
            continue
        held = [row for name in _HOLDERS for row in objects([value.get(name)] if name == "trace" else value.get(name))]
        if not held or not _OWN_FIELDS.isdisjoint(value):
            yield value
        waiting += reversed(held)
