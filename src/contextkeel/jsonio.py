"""JSON in and out, for text that may hold half of a surrogate pair."""

import json
from base64 import b64encode
from typing import Any

import msgspec

Json = dict[str, Any]


def _plain(value: object) -> object:
    # Agents append the SDKs' own reply objects to their histories.
    if dump := getattr(value, "model_dump", None):
        return dump(mode="json", exclude_unset=True)
    if isinstance(value, bytes | bytearray):  # as msgspec writes them, and boto3
        return b64encode(value).decode()
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


_encode = msgspec.json.Encoder(enc_hook=_plain).encode


def dumps(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:  # a lone surrogate can only be written as an escape
        return json.dumps(value, separators=(",", ":"), default=_plain).encode()


def loads(data: bytes | str) -> Any:
    """Raises `ValueError` for bad JSON, and `RecursionError` for nesting deeper than Python allows."""
    try:
        return msgspec.json.decode(data)
    except ValueError:  # msgspec refuses lone surrogates, which JavaScript clients do send
        return json.loads(data)


def as_plain_data(value: object) -> Any:
    """Without the SDKs' objects. Bytes stay bytes."""
    return msgspec.to_builtins(value, enc_hook=_plain, builtin_types=(bytes, bytearray))


def as_text(value: object) -> str:
    return dumps(value).decode()


def without(mapping: Json, *names: str) -> Json:
    return {name: value for name, value in mapping.items() if name not in names}


def merged(*layers: Json) -> Json:
    """Later layers win. Objects merge key by key, and lists replace."""
    result: Json = {}
    for name, value in (item for layer in layers for item in layer.items()):
        below = result.get(name)
        result[name] = merged(below, value) if isinstance(below, dict) and isinstance(value, dict) else value
    return result


def stops_halfway(arguments: str) -> bool:
    """Whether JSON was cut off. Other malformed JSON is the model's mistake, which an agent can tell it about."""
    if not arguments.lstrip().startswith(("{", "[")):
        return False
    try:
        msgspec.json.decode(arguments.encode(errors="replace"), type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError) as error:
        return "truncated" in str(error)
    return False
