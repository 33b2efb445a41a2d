"""Server-sent events."""

import re

from contextkeel.jsonio import Json, dumps

CONTENT_TYPE = "text/event-stream; charset=utf-8"


def data(payload: object) -> bytes:
    return b"data: " + dumps(payload) + b"\n\n"


def named(payload: Json) -> bytes:
    return f"event: {payload['type']}\n".encode() + data(payload)


def words(text: str) -> list[str]:
    """One delta for each word with the space before it. Unspaced text goes 16 characters at a time."""
    return re.findall(r"\s*\S{1,16}|\s+", text)


def fragments(arguments: str) -> list[str]:
    return [arguments[start : start + 8] for start in range(0, len(arguments), 8)]
