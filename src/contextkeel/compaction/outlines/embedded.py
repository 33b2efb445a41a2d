"""Find the data in a text: JSON, JSON Lines or a Python repr."""

import json
import re
from typing import Any

import msgspec

LONGEST_REPR = 2_000_000
CLASS = "class"  # the field that holds a repr's class name; no Python argument can have this name


class Number:
    """A number as it was written: 1.10 stays 1.10."""

    __slots__ = ("spelling",)

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling

    def __repr__(self) -> str:
        return self.spelling


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a repeated key would lose a value")
    return found


_decode = msgspec.json.Decoder(float_hook=Number).decode
_decode_exactly = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=Number, parse_int=lambda text: Number(text) if text == "-0" else int(text)
).decode
_encode = msgspec.json.Encoder(enc_hook=lambda number: msgspec.Raw(number.spelling)).encode
_OPENS_DATA = re.compile(r"\s*[\[{]")
_OPENS_REPR = re.compile(r"\s*(?:[\[{]|\w+=\S|[A-Z][\w.]*\(\w+=)")
_REPR_TOKEN = re.compile(
    r"""(?P<string>'[^'\\]*+(?>(?:\\.[^'\\]*+)*)'|"[^"\\]*+(?>(?:\\.[^"\\]*+)*)")"""
    r"""|(?P<call>[\w.]++\((?>(?:[^()\[\]{}='"\n]++|'[^'\\\n]{0,80}+')*)\))"""  # as Decimal('1.5'): one value
    r"|(?P<open>[\w.]*+\(|[\[{])|(?P<close>,?[)\]}])|(?P<key>(?:,?\s)?\w++=)"
    r"|(?P<word><[^<>]*+>|[\w.+-]++)|(?P<unclosed>['\"](?s:.*))"
)
_WORDS = {"None": "null", "True": "true", "False": "false"}
_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?")
_KEY_NEXT = re.compile(r"\w+=")
_BACKSLASH = re.compile(r"""(\\(?:[\\'"abfnrtvxuUN0-3]|[4-7](?![0-7]{2})))|\\""")  # a stray one stays
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")


def parse_json(text: str) -> Any:
    """The object or array that `text` is, or `None`."""
    try:
        return _decode(text) if _OPENS_DATA.match(text) else None
    except (ValueError, RecursionError):
        return None


def to_json(value: Any) -> str:
    return _encode(value).decode()


def _parse_exactly(text: str) -> Any:
    """Like `parse_json`, which is the stricter judge of what JSON is, but `None` where a value would be lost."""
    try:
        return None if parse_json(text) is None else _decode_exactly(text)
    except (ValueError, RecursionError):
        return None


def parse_data(text: str) -> Any:
    if not _OPENS_REPR.match(text):
        return None
    if (value := _parse_exactly(text)) is not None:
        return value
    if "}\n{" in text and (value := _parse_exactly("[" + ",".join(text.strip().split("\n")) + "]")) is not None:
        return value
    return _parse_repr(text.strip()) if len(text) <= LONGEST_REPR else None


def _parse_repr(text: str) -> Any:
    closers: list[str] = []

    def to_token(match: re.Match[str]) -> str:
        token = match.group()
        match match.lastgroup:
            case "string":
                escaped = _BACKSLASH.sub(lambda found: found[1] or "\\\\", token[1:-1])
                return json.dumps(escaped.encode("latin-1", "backslashreplace").decode("unicode_escape"))
            case "open":
                is_object = token == "{" or (token != "[" and _KEY_NEXT.match(match.string, match.end()))
                name = token[:-1]
                if is_object:
                    closers.append("}")
                    return f'{{"{CLASS}":"{name}",' if name else "{"
                closers.append("]}" if name else "]")
                return f'{{"{name}":[' if name else "["
            case "close":
                return closers.pop()
            case "unclosed":
                return "?"  # which is no JSON
            case "key":
                return f'{"," * (token[0] in ", ")}"{token.strip(", =")}":'
        return _WORDS.get(token) or (token if _NUMBER.fullmatch(token) else json.dumps(token))

    try:
        return _parse_exactly(_REPR_TOKEN.sub(to_token, f"({text})" if _KEY_NEXT.match(text) else text))
    except (IndexError, UnicodeError):
        return None


def unescaped(text: str) -> str:
    """`text` with the characters that `json.dumps` writes as escapes, Chinese among them."""
    return _ESCAPE.sub(lambda match: chr(int(match.group(1), 16)), text) if "\\u" in text else text
