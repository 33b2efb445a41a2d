"""OpenAI's and Anthropic's batch files. Requests are in one file and replies in another, joined by `custom_id`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from contextkeel.jsonio import Json
from contextkeel.report.log import Caveats, Log
from contextkeel.report.readers.calls import FAILED, CallReader, LoggedCall
from contextkeel.report.readers.fields import Row, first, has_failed, mapping, text

_REQUEST_FIELDS = ("body", "params")


def recognises(row: Json) -> bool:
    return "custom_id" in row and not {*_REQUEST_FIELDS, "response", "result", "error"}.isdisjoint(row)


def with_request(row: Json, request: Json) -> Json:
    return row | {name: request for name in _REQUEST_FIELDS if name in row}


class BatchReader:
    def __init__(self, calls: CallReader, caveats: Caveats) -> None:
        self._calls, self._caveats = calls, caveats
        self._requests, self._results = list[Row](), list[Row]()

    def add(self, row: Row) -> None:
        (self._results if row.value.keys().isdisjoint(_REQUEST_FIELDS) else self._requests).append(row)

    def finish(self) -> Iterator[Log]:
        asked, answered = (Counter(_id(row) for row in rows) for rows in (self._requests, self._results))
        results = {}
        for row in self._results:
            if asked[_id(row)] == answered[_id(row)] == 1:
                results[_id(row)] = row.value
            elif asked[_id(row)]:
                self._caveats.add("Batch results whose custom_id is not unique, and are left out", row.place)
            else:
                self._caveats.add("Batch results without their request. Give the batch's input file too", row.place)
        for row in self._requests:
            if text(row.value, "url").rstrip("/").endswith(("embeddings", "moderations")):
                self._caveats.add("Batch requests that ask for no reply, and are not counted", row.place)
                continue
            call = _call(first(row.value, *_REQUEST_FIELDS), results.get(_id(row), {}))
            yield from (replace(log, batch_row=row.value) for log in self._calls.read(row.place, [call]))


def _id(row: Row) -> str:
    return str(row.value.get("custom_id"))


def _call(request: object, result: Json) -> LoggedCall:
    outcome = mapping(first(result, "response", "result"))
    reply = mapping(first(outcome, "body", "message"))
    return LoggedCall(
        request=request, reply=reply, left_out=FAILED if result and (not reply or has_failed(outcome, reply)) else ""
    )
