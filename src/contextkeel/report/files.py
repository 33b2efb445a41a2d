"""The JSON values in a file, each with the number of its first line. JSON Lines are read one line at a time."""

import csv
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from contextkeel.errors import InvalidRequest
from contextkeel.jsonio import loads

MOST_CHARACTERS = 500_000_000  # of one JSON value
_GZIP_MAGIC = b"\x1f\x8b"
_LOG_NAME = re.compile(r"\.(jsonl?|ndjson|csv)(\.gz)?$", re.IGNORECASE)
_NOT_BLANK = re.compile(r"\S")


class BadLog(InvalidRequest):
    """The message says where the fault is."""


class NotALog(BadLog):
    """The file holds something else, as many in a folder do."""


class CutOff(BadLog):
    """The last line is not whole, as when its writer is still at work or was killed."""


def files_in(folder: str) -> list[str]:
    return sorted(str(path) for path in Path(folder).rglob("*") if _LOG_NAME.search(path.name) and path.is_file())


def name_of(path: str) -> str:
    return "standard input" if path == "-" else path


def json_values(path: str) -> Iterator[tuple[int, Any]]:
    try:
        with ExitStack() as stack:
            yield from _Values(_opened(path, stack), name_of(path))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadLog(f"{name_of(path)} is a damaged gzip file: {error}") from None
    except OSError as error:
        raise BadLog(f"Cannot read {name_of(path)}: {error.strerror}.") from None


def _as_field(heading: str) -> str:
    """From "Start Time" to "start_time". "startTime" stays."""
    words = heading.split()
    return "_".join(words).lower() if words[1:] or heading[:1].isupper() else heading.strip()


def _opened(path: str, stack: ExitStack) -> TextIO:
    stream: Any = stack.enter_context(open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-"))  # noqa: SIM115
    if stream.peek(2).startswith(_GZIP_MAGIC):
        stream = gzip.GzipFile(fileobj=stream)
    return stack.enter_context(io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4])))


class _Values:
    def __init__(self, stream: TextIO, name: str) -> None:
        self._stream, self._name = stream, name
        self._lines_read = self._value_line = 0

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        try:
            is_table = self._name.lower().removesuffix(".gz").endswith(".csv")
            yield from self._by_row() if is_table else self._by_line()
        except UnicodeDecodeError as error:
            line = self._lines_read + 1 + error.object.count(b"\n", 0, error.start)
            raise self._fault(line, f"not valid {error.encoding.upper()} text. Save the file as UTF-8") from None
        except RecursionError:
            raise self._fault(self._value_line, "the JSON is nested too deeply") from None

    def _by_row(self) -> Iterator[tuple[int, Any]]:
        csv.field_size_limit(MOST_CHARACTERS)
        try:
            for row in csv.DictReader(self._lines(), strict=True):
                yield self._lines_read, {_as_field(name): cell for name, cell in row.items() if name is not None}
        except csv.Error as error:
            raise NotALog(f"{self._name}, line {self._lines_read}: not valid CSV: {error}.") from None

    def _by_line(self) -> Iterator[tuple[int, Any]]:
        is_first = True
        for line in (lines := self._lines()):
            if line.isspace():
                continue
            self._value_line = self._lines_read
            try:
                value = loads(line)
            except ValueError as error:
                if not is_first:
                    fault = self._not_json(self._lines_read, error)
                    raise (fault if line.endswith("\n") else CutOff(str(fault))) from None
                yield from self._spanning_lines(self._lines_read, self._joined(chain([line], lines)))
            else:
                is_first = False
                yield self._lines_read, value

    def _lines(self) -> Iterator[str]:
        while line := self._stream.readline(MOST_CHARACTERS):
            self._lines_read += 1
            self._check_size(len(line))
            yield line

    def _joined(self, lines: Iterator[str]) -> str:
        text, size = io.StringIO(), 0
        for line in lines:
            self._check_size(size := size + text.write(line))
        return text.getvalue()

    def _spanning_lines(self, line: int, text: str) -> Iterator[tuple[int, Any]]:
        """One indented document, or several in a row as jq prints them."""
        counted, end, decode = 0, 0, json.JSONDecoder().raw_decode
        while found := _NOT_BLANK.search(text, end):
            line, counted = line + text.count("\n", counted, found.start()), found.start()
            try:
                value, end = decode(text, counted)
            except ValueError as error:
                stop = getattr(error, "pos", counted)
                at = line + text.count("\n", counted, stop)
                if at == line + 1 and text[stop - 1 : stop + 1] in ("\n{", "\n["):  # JSON Lines after all
                    raise self._fault(line, "not valid JSON: it ends too early") from None
                raise self._not_json(at, error, "" if at == line else f", in the value from line {line}") from None
            yield line, value

    def _check_size(self, characters: int) -> None:
        if characters >= MOST_CHARACTERS:
            raise BadLog(f"{self._name}: a JSON value has over {MOST_CHARACTERS:,} characters. Use JSON Lines.")

    def _not_json(self, line: int, error: ValueError, context: str = "") -> BadLog:
        if not isinstance(error, json.JSONDecodeError):
            return self._fault(line, f"not valid JSON: {error}")
        if not error.doc[error.pos :].strip():
            return self._fault(line, f"not valid JSON: it ends too early{context}")
        problem = error.msg.removesuffix(" at")
        found = error.doc[error.pos : error.pos + 12].partition("\n")[0]
        return self._fault(line, f"not valid JSON: {problem} at column {error.colno}, before {found!r}{context}")

    def _fault(self, line: int, problem: str) -> BadLog:
        return BadLog(f"{self._name}, line {line}: {problem}.")
