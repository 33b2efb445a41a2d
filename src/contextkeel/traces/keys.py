"""Keeps keys out of a trace. It stores no header, query or reply, so only the bodies of requests can hold one."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from urllib.parse import unquote, urlsplit

SHORTEST_KEY = 12  # a shorter one is a placeholder, such as "ollama", and may well be a word of the conversation
_CREDENTIAL = r"authorization|(?:api|access|secret|subscription|virtual|account).?key|secret|password|signature"
_IN_HEADER_OR_QUERY = re.compile(rf"(?i)(?:{_CREDENTIAL}|(?<!idempotency-)key|^sig|token|auth|cookie)$")
_IN_BODY = re.compile(
    rf"(?i)(?:{_CREDENTIAL}|(?:^|auth|authorization|access|api|bearer|refresh|session).?token|connection.?string"
    r"|headers|authentication)$"
)
_PLAIN_RUN = re.compile(r"[A-Za-z0-9_-]+")


def bare_url(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}" if url else ""


def keys_of_call(url: str, headers: Mapping[str, str]) -> set[str]:
    """A conversation may quote them, as when an agent prints its environment."""
    values = [value for name, value in headers.items() if _IN_HEADER_OR_QUERY.search(name)]
    return {key for key in [*map(_last_word, values), *_in_url(url)] if len(key) >= SHORTEST_KEY}


def keys_in_settings(value: object, is_secret: bool = False) -> Iterator[str]:
    """Those that a body holds outside its history, such as the token for an MCP server."""
    if isinstance(value, str):
        if is_secret and value.strip():
            yield key if len(key := _last_word(value)) >= SHORTEST_KEY else value
        elif value.startswith(("http://", "https://")):
            yield from (key for key in _in_url(value) if len(key) >= SHORTEST_KEY)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from keys_in_settings(item, is_secret)
    elif isinstance(value, dict) and "properties" not in value:  # a schema only describes such fields
        for name, item in value.items():
            yield from keys_in_settings(item, is_secret or bool(_IN_BODY.search(str(name))))


def masked(body: bytes, keys: Collection[str]) -> bytes:
    """Each key gives way to asterisks, also where the JSON escapes its signs."""
    if not (encoding := json.detect_encoding(body)).startswith("utf-8"):
        narrow = body.decode(encoding, "replace").replace("\0", "").encode()
        return body if (clean := masked(narrow, keys)) == narrow else clean.decode().encode(encoding)
    for key in sorted(keys, key=len, reverse=True):
        if max(_PLAIN_RUN.findall(key), key=len, default="").encode() in body:
            spellings = b"".join(map(_spellings, key))
            pattern = spellings if len(key) >= SHORTEST_KEY else b'(?<=")%b(?=")' % spellings
            body = re.sub(pattern, b"*" * len(key), body)
    return body


def _spellings(character: str) -> bytes:
    plain = re.escape(character.encode(errors="surrogatepass"))
    return plain if _PLAIN_RUN.match(character) else rb"(?:\\?%b|\\u(?i:%04x))" % (plain, ord(character))


def _last_word(value: str) -> str:
    """Without a scheme, such as Bearer."""
    return value.strip().rpartition(" ")[2]


def _in_url(url: str) -> Iterator[str]:
    address, _, query = url.partition("?")
    given = address.partition("//")[2].partition("/")[0].rpartition("@")[0].split(":")
    pairs = (pair.partition("=") for pair in query.split("&"))
    for key in [*given, *(value for name, _, value in pairs if _IN_HEADER_OR_QUERY.search(name))]:
        yield from (key, unquote(key))
