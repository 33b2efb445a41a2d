"""Conversations from the files that people have: which reader a file needs, and folders of files."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from types import ModuleType
from typing import Any

from contextkeel.formats import format_of
from contextkeel.formats.unlabelled import label_of, stated_role, why_unreadable
from contextkeel.report.files import BadLog, CutOff, NotALog, files_in, json_values, name_of
from contextkeel.report.log import Caveats, FileLayout, Log, named
from contextkeel.report.merging import merged
from contextkeel.report.readers import (
    batches,
    claude_code,
    codex,
    langfuse,
    langsmith,
    litellm,
    otel,
    pairs,
    requests,
    traces,
)
from contextkeel.report.readers.calls import CallReader, holds_messages
from contextkeel.report.readers.envelopes import rows_in
from contextkeel.report.readers.fields import Row, decoded
from contextkeel.report.readers.requests import WANTED, described, is_conversation
from contextkeel.traces.folder import is_trace_folder

__all__ = ["Caveats", "Log", "read_logs", "whole_conversations"]

_TRANSCRIPTS = (claude_code, codex)
_SHAPES = (*_TRANSCRIPTS, batches, otel, langsmith, litellm, langfuse, pairs)
_MOST_OPENING_ROWS = 500  # of bookkeeping, before one that shows whose log it is

Values = Iterator[tuple[int, Any]]


def read_logs(path: str, format_name: str | None = None, caveats: Caveats | None = None) -> Iterator[Log]:
    """The requests in a file or a folder, or in standard input for "-". Raises `BadLog`."""
    return _Reading(format_name, caveats or Caveats()).all([path])


def whole_conversations(
    paths: Iterable[str], format_name: str | None = None, caveats: Caveats | None = None
) -> Iterator[Log]:
    """As `read_logs`, with the requests of one conversation put together."""
    caveats = caveats or Caveats()
    return merged(_Reading(format_name, caveats).all(list(paths)), caveats)


class _Reading:
    """All the files of one command, since one may repeat or complete another."""

    def __init__(self, format_name: str | None, caveats: Caveats) -> None:
        format_of({}, format_name)  # a wrong name is no fault of a file
        self._format_name, self._caveats, self._counted = format_name, caveats, set[bytes]()
        self._calls = CallReader(format_name, caveats)
        self._batches = batches.BatchReader(self._calls, caveats)

    def all(self, paths: list[str]) -> Iterator[Log]:
        found = (log for path in paths for log in (self._folder(path) if os.path.isdir(path) else self._file(path)))
        logs = chain(found, self._batches.finish(), self._calls.finish())
        if (first := next(logs, None)) is None:
            causes = " ".join(self._caveats.lines()) or "It holds no call to a model."
            raise BadLog(f"{', '.join(map(name_of, paths[:3]))}: no conversation was found. {causes}")
        yield from chain([first], logs)

    def _folder(self, folder: str) -> Iterator[Log]:
        traced, paths = sorted(each for each, *_ in os.walk(folder) if is_trace_folder(each)), files_in(folder)
        if not (traced or paths):
            raise BadLog(f"{folder} holds no .json, .jsonl or .csv file.")
        for path in traced:
            yield from traces.read(path, self._caveats)
        for path in paths:
            try:
                yield from self._file(path)
            except NotALog:
                self._caveats.add("Files that hold no log, and were passed over", path)

    def _file(self, path: str) -> Iterator[Log]:
        name, values, opening = name_of(path), json_values(path), list[tuple[int, Any]]()
        for line, value in islice(values, _MOST_OPENING_ROWS):
            opening.append((line, value))
            if shape := _shape_of(value):
                return self._of_shape(shape, name, chain(opening, values))
            if requests.is_message(value) or is_conversation(value):
                break
        if not opening:
            raise NotALog(f"{name} is empty.")
        return self._plain(name, chain(opening, values))

    def _of_shape(self, shape: ModuleType, name: str, values: Values) -> Iterator[Log]:
        if shape in _TRANSCRIPTS:
            rows = self._rows(name, self._up_to_a_torn_line(name, values))
            yield from shape.read(name, rows, self._counted, self._caveats)
            return
        for row in self._rows(name, values):
            if not isinstance(row.value, dict):
                raise BadLog(f"{row.place}: expected an object like the other rows, but this is not one.")
            if not shape.recognises(row.value):
                self._caveats.add("Rows of another kind, which were passed over", row.place)
            elif shape is batches:
                self._batches.add(row)
            else:
                yield from self._calls.read(row.place, shape.calls(row.value))

    def _rows(self, name: str, values: Values) -> Iterator[Row]:
        for line, value in values:
            rows = list(rows_in(value))
            yield from (
                Row(f"{name}, line {line}" + f", item {n}" * bool(rows[1:]), row) for n, row in enumerate(rows, 1)
            )

    def _up_to_a_torn_line(self, name: str, values: Values) -> Values:
        try:
            yield from values
        except CutOff:
            self._caveats.add("Transcripts whose last line is cut off, and is left out", name)

    def _plain(self, name: str, values: Values) -> Iterator[Log]:
        opening = list(islice(values, 2))
        first = opening[0][1]
        if not is_conversation(first):
            yield self._from_message_lines(name, list(chain(opening, values)))
        elif len(opening) > 1:
            yield from (self._log(f"{name}, line {line}", value, "lines") for line, value in chain(opening, values))
        elif isinstance(first, list) and first and is_conversation(first[0]):
            yield from (self._log(f"{name}, item {number}", value, "array") for number, value in enumerate(first, 1))
        elif isinstance(first, list) and not any(map(_may_be_message, first)):
            raise NotALog(
                f"{name}: it holds no messages." + "".join(f" Its first item {described(x)}." for x in first[:1])
            )
        else:
            yield self._log(name, first, "document")

    def _log(self, name: str, value: Any, layout: FileLayout) -> Log:
        with named(name):
            log = replace(requests.log_of(name, value, self._format_name), layout=layout)
            only, *others = log.messages
            if not (others or why_unreadable(only, log.format)) and holds_messages(decoded(log.format.read(only).text)):
                self._caveats.add("Requests whose one message is a conversation in JSON, and counts as text", name)
        return log

    def _from_message_lines(self, name: str, lines: list[tuple[int, Any]]) -> Log:
        line, first = lines[0]
        place = f"{name}, line {line}" if lines[1:] else name
        is_no_log = f"{place}: expected a message, {WANTED}, but this {described(first)}."
        if not any(requests.is_message(value) or is_conversation(value) for _, value in lines):
            raise NotALog(is_no_log)
        log = self._log(name, [value for _, value in lines], "message lines")
        for (line, _), message in zip(lines, log.messages, strict=False):
            if problem := why_unreadable(message, log.format):
                is_first = line == lines[0][0] and stated_role(first) is None
                raise BadLog(is_no_log if is_first else f"{name}, line {line}: not a message: {problem}.")
        return log


def _shape_of(value: object) -> ModuleType | None:
    rows = (row for row in islice(rows_in(value), _MOST_OPENING_ROWS) if isinstance(row, dict))
    return next((shape for row in rows if stated_role(row) is None for shape in _SHAPES if shape.recognises(row)), None)


def _may_be_message(value: object) -> bool:
    return requests.is_message(value) or (isinstance(value, dict) and label_of(value) is not None)
