"""A program's own log, with a request and its response in each row."""

from collections.abc import Iterator

from contextkeel.jsonio import Json, without
from contextkeel.report.readers.calls import FAILED, LoggedCall
from contextkeel.report.readers.fields import first, has_failed, mapping, seconds
from contextkeel.report.readers.requests import is_conversation


def recognises(row: Json) -> bool:
    return is_conversation(_request(row))


def calls(row: Json) -> Iterator[LoggedCall]:
    reply = _body(row.get("response"))
    yield LoggedCall(
        request=_request(row),
        reply=reply,
        at=seconds(first(row, "timestamp", "time")),
        left_out=FAILED if "usage" not in reply and has_failed(row, mapping(row.get("response")), reply) else "",
    )


def _request(row: Json) -> Json:
    """Its fields may stand beside the response."""
    return _body(row.get("request")) or (without(row, "response") if "usage" in _body(row.get("response")) else {})


def _body(value: object) -> Json:
    return mapping(mapping(value).get("body")) or mapping(value)
