"""Find the data in a text: JSON, JSON Lines or a Python repr."""

import json
import re
from decimal import Decimal
from typing import Any

import msgspec

LONGEST_REPR = 2_000_000
# Decimals keep a number as it was written: 1.10 stays 1.10.
_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode
_OPENS_DATA = re.compile(r"\s*[\[{]")
_OPENS_REPR = re.compile(r"\s*(?:[\[{]|\w+=\S|[A-Z][\w.]*\(\w+=)")
_REPR_TOKEN = re.compile(
    r"""(?P<string>'[^'\\]*+(?>(?:\\.[^'\\]*+)*)'|"[^"\\]*+(?>(?:\\.[^"\\]*+)*)")"""
    r"|(?P<open>[\w.]*+\((?=\w+=)|[\w.]*+\(|[\[{])|(?P<close>,?[)\]}])|(?P<key>(?:,?\s)?\w++=)"
    r"|(?P<word><[^<>]*+>|[\w.+-]++)|(?P<unclosed>['\"](?s:.*))"
)
_WORDS = {"None": "null", "True": "true", "False": "false"}
_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?")
_KEY_NEXT = re.compile(r"\w+=")
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")


def parse_json(text: str) -> Any:
    """The object or array that `text` is, or `None`."""
    try:
        return _decode(text) if _OPENS_DATA.match(text) else None
    except (ValueError, ArithmeticError, RecursionError):  # a Decimal's exponent has a limit
        return None


def to_json(value: Any) -> str:
    return _encode(value).decode()


def parse_data(text: str) -> Any:
    if not _OPENS_REPR.match(text):
        return None
    if (value := parse_json(text)) is not None:
        return value
    if "}\n{" in text and (value := parse_json("[" + ",".join(text.strip().split("\n")) + "]")) is not None:
        return value
    return _parse_repr(text.strip()) if len(text) <= LONGEST_REPR else None


def _parse_repr(text: str) -> Any:
    closers: list[str] = []

    def to_token(match: re.Match[str]) -> str:
        token = match.group()
        match match.lastgroup:
            case "string":
                return json.dumps(token[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape"))
            case "open":
                is_object = token == "{" or (token != "[" and _KEY_NEXT.match(match.string, match.end()))
                closers.append("}" if is_object else "]")
                return "{" if is_object else "["
            case "close":
                return closers.pop()
            case "unclosed":
                return "?"  # which is no JSON
            case "key":
                return f'{"," * (token[0] in ", ")}"{token.strip(", =")}":'
        return _WORDS.get(token) or (token if _NUMBER.fullmatch(token) else json.dumps(token))

    try:
        return parse_json(_REPR_TOKEN.sub(to_token, f"({text})" if _KEY_NEXT.match(text) else text))
    except (IndexError, UnicodeError, DeprecationWarning):
        return None


def unescaped(text: str) -> str:
    """`text` with the characters that `json.dumps` writes as escapes, Chinese among them."""
    return _ESCAPE.sub(lambda match: chr(int(match.group(1), 16)), text) if "\\u" in text else text
