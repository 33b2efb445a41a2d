"""A response as the pieces to send and the way it ends, which both the transport and the server play out."""

import zlib
from dataclasses import dataclass, field
from typing import Literal

from contextkeel.jsonio import Json, dumps, loads
from contextkeel.testing import eventstream
from contextkeel.testing.faults import Fault
from contextkeel.testing.judging import APIS
from contextkeel.testing.script import Request


@dataclass(kw_only=True)
class Delivery:
    request: Request
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    pieces: list[bytes] = field(default_factory=list)
    interruption: Literal["close", "reset", "stall"] | None = None
    """Comes after `pieces`, or before the headers."""
    before_headers: bool = False
    ping: bytes = b""
    rest: list[bytes] = field(default_factory=list)
    """Follows a stall that is released."""
    delay_s: float = 0


def error_response(request: Request, error: Fault, fault: Fault) -> Delivery:
    status, body = _error_body(request, error)
    named = {}
    if error.body is None and isinstance(body, dict) and "__type" in body:
        named = {"x-amzn-errortype": f"{body.pop('__type')}:http://internal.amazon.com/coral/com.amazon.bedrock/"}
    delivery = whole_response(request, status, body, fault)
    delivery.headers |= named | {name.lower(): value for name, value in error.headers.items()}
    return delivery


def whole_response(request: Request, status: int, body: object, fault: Fault) -> Delivery:
    if fault.ending == "error":
        status, body = 200, _error_body(request, fault)[1]
    raw = body if isinstance(body, bytes) else body.encode() if isinstance(body, str) else dumps(body)
    raw = b"".join(_encoded([raw], fault))
    # A whole body has no events, so a position in events means its middle.
    position = fault.after_bytes if fault.after_events is None else len(raw) // 2
    delivery = _interrupted(request, [raw], None if fault.ending == "error" else position, fault)
    if fault.ending == "eof" and (delivery.rest or delivery.before_headers):
        delivery.interruption = "close"  # short of the stated length, no end is clean
    delivery.status = status
    content_type = "text/plain" if isinstance(body, str | bytes) and not _is_json(body) else "application/json"
    delivery.headers = {"content-type": content_type, "content-length": str(len(raw))} | delivery.headers
    return delivery


def streamed_response(request: Request, events: list[bytes], fault: Fault) -> Delivery:
    api = APIS[request.format]
    if fault.ending == "error":
        events = events[: fault.after_events or 0]
        events.append(api.error_event(_as_object(_error_body(request, fault)[1]), len(events)))
    if fault.crlf and api.STREAM_TYPE != eventstream.CONTENT_TYPE:
        events = [event.replace(b"\n", b"\r\n") for event in events]
    events = _encoded(events, fault)
    position = fault.after_bytes if fault.after_events is None else sum(map(len, events[: fault.after_events]))
    delivery = _interrupted(request, events, None if fault.ending == "error" else position, fault)
    if fault.ending == "pings" and not fault.gzip:
        delivery.ping = api.PING
    delivery.headers = {"content-type": api.STREAM_TYPE} | delivery.headers
    return delivery


def _error_body(request: Request, error: Fault) -> tuple[int, object]:
    return APIS[request.format].error(error) if error.body is None else (error.status or 200, error.body)


def _is_json(text: str | bytes) -> bool:
    return text[:1] in ("{", "[", b"{", b"[")


def _as_object(body: object) -> Json:
    if isinstance(body, str | bytes) and _is_json(body):
        body = loads(body)
    return body if isinstance(body, dict) else {"error": {"message": str(body)}}


def _encoded(pieces: list[bytes], fault: Fault) -> list[bytes]:
    if not fault.gzip:
        return pieces
    packer = zlib.compressobj(wbits=31)
    packed = [packer.compress(piece) + packer.flush(zlib.Z_SYNC_FLUSH) for piece in pieces]
    packed[-1] += packer.flush()
    return packed


def _interrupted(request: Request, pieces: list[bytes], position: int | None, fault: Fault) -> Delivery:
    delivery = Delivery(request=request, delay_s=fault.delay_s)
    delivery.headers = {name.lower(): value for name, value in fault.headers.items()}
    if fault.gzip:
        delivery.headers["content-encoding"] = "gzip"
    delivery.before_headers = fault.before_headers and fault.ending != "error"
    if fault.ending in ("stall", "pings"):
        delivery.interruption = "stall"
    elif fault.ending == "reset":
        delivery.interruption = "reset"
    elif fault.ending == "close" or delivery.before_headers:
        delivery.interruption = "close"
    room = 0 if delivery.before_headers else position
    for piece in pieces:
        split = len(piece) if room is None else max(room, 0)
        delivery.pieces += _chunks(piece[:split], fault.chunk_bytes)
        delivery.rest += _chunks(piece[split:], fault.chunk_bytes)
        room = None if room is None else room - len(piece)
    return delivery


def _chunks(piece: bytes, size: int | None) -> list[bytes]:
    size = size or len(piece) or 1
    return [piece[start : start + size] for start in range(0, len(piece), size)]
