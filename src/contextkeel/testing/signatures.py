"""Signatures that bind an Anthropic thinking block to its text and to all that is read before its message."""

import hashlib
from collections.abc import Iterator

from contextkeel.jsonio import Json, dumps, loads
from contextkeel.testing.counting import fixed_parts, messages_read, part_of

SIGNED_FIELD = {"thinking": "signature", "redacted_thinking": "data"}


def _signature(prefix: bytes, thinking: str) -> str:
    return hashlib.sha256(prefix + dumps(thinking)).hexdigest()


def _prefixes(body: Json) -> Iterator[bytes]:
    """The digest before each message, then after the last. A message is read only once its prefix was taken."""
    prefix = hashlib.sha256(b"".join(part.digest for part in fixed_parts(body)))
    for message in messages_read(body):
        yield prefix.digest()
        prefix.update(part_of(message).digest)
    yield prefix.digest()


def due_signatures(body: Json) -> Iterator[tuple[str, Json, str]]:
    """Each thinking block, with its place and the signature that it should carry."""
    read = messages_read(body)
    ignored = len(body["messages"]) - len(read)
    for index, (message, prefix) in enumerate(zip(read, _prefixes(body), strict=False), ignored):
        for position, block in enumerate(message["content"] if isinstance(message["content"], list) else ()):
            if block["type"] in SIGNED_FIELD:
                yield f"messages.{index}.content.{position}", block, _signature(prefix, block.get("thinking", ""))


def sign_reply(body: Json, thinking: str) -> str:
    *_, prefix = _prefixes(body)
    return _signature(prefix, thinking)


def sign_thinking(body: Json) -> Json:
    signed: Json = loads(dumps(body))
    for _, block, signature in due_signatures(signed):
        block[SIGNED_FIELD[block["type"]]] = signature
    return signed
