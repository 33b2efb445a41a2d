"""AWS's binary event stream. A frame is two lengths and their CRC, headers, a payload, and a CRC of all that."""

import struct
from functools import lru_cache
from zlib import crc32

from contextkeel.formats.reply import MISSHAPEN
from contextkeel.formats.stream import Framing
from contextkeel.jsonio import Json, dumps, loads

_PRELUDE = struct.Struct("!III")  # the frame's length, its headers' length, and the CRC of those two
_CRC_BYTES = 4
_LARGEST_FRAME_BYTES = 1 << 25
_STRING = 7
_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # by type; strings and blobs state their length
# A client reads the message only of an exception that its service model names. Every Bedrock stream has these.
_EXCEPTIONS = {429: "throttlingException", 503: "serviceUnavailableException", 529: "serviceUnavailableException"}


class EventStream(Framing):
    """A corrupt frame ends the stream: an exception stands in its place, and nothing after it is read."""

    content_type, keep_alive, separator = "application/vnd.amazon.eventstream", b"", b""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._needed = _PRELUDE.size
        self._is_corrupt = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._is_corrupt:
            return []
        self._pending += chunk
        if len(self._pending) < self._needed or self._pending.startswith((b"{", b"[")):  # a plain body has no frames
            return []
        data, frames, start = bytes(self._pending), list[bytes](), 0
        self._needed = _PRELUDE.size
        while len(data) - start >= _PRELUDE.size:
            length, headers_length, crc = _PRELUDE.unpack_from(data, start)
            is_possible = _PRELUDE.size + headers_length + _CRC_BYTES <= length <= _LARGEST_FRAME_BYTES
            if crc32(data[start : start + 8]) != crc or not is_possible:
                return [*frames, self._give_up()]
            if len(frame := data[start : start + length]) < length:
                self._needed = length
                break
            if crc32(frame[:-_CRC_BYTES]) != int.from_bytes(frame[-_CRC_BYTES:]):
                return [*frames, self._give_up()]
            frames.append(frame)
            start += length
        del self._pending[:start]
        return frames

    def _give_up(self) -> bytes:
        self._is_corrupt = True
        self._pending.clear()
        return write_exception(500, "the stream broke: a frame failed its checksum")

    @property
    def rest(self) -> bytes:
        return bytes(self._pending)

    @staticmethod
    def data_of(frame: bytes) -> bytes:
        """`{NAME: PAYLOAD}`, as the SDKs give an event. An exception is `{"type": "error", "error": {...}}`."""
        if len(frame) < _PRELUDE.size or len(frame) != (prelude := _PRELUDE.unpack_from(frame))[0]:
            return b""
        headers_end = _PRELUDE.size + prelude[1]
        headers, payload = frame[_PRELUDE.size : headers_end], frame[headers_end:-_CRC_BYTES]
        if opening := _opening(headers):
            return opening + (payload or b"{}") + b"}"
        return dumps({"type": "error", "error": _error(_strings_in(headers), payload)})


def write_event(name: str, payload: Json) -> bytes:
    return _frame({":event-type": name, ":content-type": "application/json", ":message-type": "event"}, payload)


def write_exception(status: int, message: str) -> bytes:
    """A frame on which the SDKs raise."""
    name = _EXCEPTIONS.get(status, "validationException" if 400 <= status < 500 else "internalServerException")
    headers = {":exception-type": name, ":content-type": "application/json", ":message-type": "exception"}
    return _frame(headers, {"message": message})


def _frame(headers: dict[str, str], payload: Json) -> bytes:
    pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
    head = b"".join(bytes([len(name), *name, _STRING]) + len(value).to_bytes(2) + value for name, value in pairs)
    body = dumps(payload)
    lengths = struct.pack("!II", _PRELUDE.size + len(head) + len(body) + _CRC_BYTES, len(head))
    frame = lengths + crc32(lengths).to_bytes(_CRC_BYTES) + head + body
    return frame + crc32(frame).to_bytes(_CRC_BYTES)


@lru_cache(maxsize=32)
def _opening(headers: bytes) -> bytes:
    """What stands before an event's payload in `data_of`. Nothing if the frame is no event."""
    strings = _strings_in(headers)
    is_event = ":event-type" in strings and strings.get(":message-type") not in ("exception", "error")
    return b"{" + dumps(strings[":event-type"]) + b":" if is_event else b""


def _strings_in(headers: bytes) -> dict[str, str]:
    strings, at = dict[str, str](), 0
    while at < len(headers) and (type_at := at + 1 + headers[at]) < len(headers):
        name, kind, at = headers[at + 1 : type_at], headers[type_at], type_at + 1
        if (length := _VALUE_BYTES.get(kind)) is None:
            length, at = int.from_bytes(headers[at : at + 2]), at + 2
        if kind == _STRING:
            strings[name.decode(errors="replace")] = headers[at : at + length].decode(errors="replace")
        at += length
    return strings


def _error(headers: dict[str, str], payload: bytes) -> Json:
    try:
        details = {**loads(payload)}
    except (ValueError, RecursionError, *MISSHAPEN):
        details = {"message": payload.decode(errors="replace")}
    message = details.get("message") or details.get("Message") or headers.get(":error-message", "")
    return {**details, "type": headers.get(":exception-type") or headers.get(":error-code", ""), "message": message}
