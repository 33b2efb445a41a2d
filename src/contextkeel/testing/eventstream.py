"""AWS's binary event stream."""

import struct
from zlib import crc32

from contextkeel.jsonio import Json, dumps

CONTENT_TYPE = "application/vnd.amazon.eventstream"


def frame(kind: str, name: str, payload: Json) -> bytes:
    """`kind` is "event" or "exception"."""
    headers = b""
    for header, value in ((f":{kind}-type", name), (":content-type", "application/json"), (":message-type", kind)):
        headers += struct.pack(f"!B{len(header)}sBH", len(header), header.encode(), 7, len(value)) + value.encode()
    body = dumps(payload)
    message = struct.pack("!II", 16 + len(headers) + len(body), len(headers))
    message += struct.pack("!I", crc32(message)) + headers + body
    return message + struct.pack("!I", crc32(message))
