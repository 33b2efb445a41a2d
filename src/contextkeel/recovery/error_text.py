"""Turns an error body of any shape into a short, plain, lower-case text that rules can read."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

from contextkeel.jsonio import loads
from contextkeel.recovery.wording import CAUSES

_LARGEST_PARSED = 1_000_000
_HEAD, _TAIL = 3000, 1000
# Servers echo the request or the model's output here. Those words say nothing about the error.
_ECHOES = frozenset({"input", "messages", "prompt", "request", "failed_generation", "flagged_input", "choices"})
_ECHOES |= {"output", "instructions", "tools", "id", "request_id", "user_id", "previous_errors", "candidates"}
# Ollama and llama.cpp quote the output that they could not parse.
_QUOTED_OUTPUT = re.compile(
    r"(?<= raw=)'.*(?=, err=)|(?<=[Ff]ailed to parse input at pos ).*|(?<=; last read: ).*", re.S
)
_NOISE = re.compile(
    r"https?://(?:[^\s#]{0,100}error[\w/-]{0,40}(?=#)|\S+)"  # an anchor in a list of errors names the cause
    r"|\barn:aws\S+"
    r"|<(style|script).{0,4000}?</\1>|</?[a-z!][^<>]{0,200}>|request[ _-]?id\W{1,4}[\w-]+|[`'\"\\*]",
    re.S,
)
# Names that the request chose say nothing either. A word in quotes, or with a verb first, is one unless it is a code.
_TOOL_NAME = re.compile(
    r"((?:\b(?:tool|function)s?(?: name[sd]?)?|工具|函数)[:： ]{1,2})(?!\W?(?:tool|function))"
    r"""(?:\\?[`'"][\w.-]{1,128}|[a-z\d-]{1,64}_[\w.-]{1,128})"""
)
_QUOTED = re.compile(
    r"""(?P<label>['"]?(?:code|type|status|reason|error)[^\w|]{1,6})?"""
    r"""(?:[`'"][\w.\[\]-]{1,128}\\?[`'"]|properties\.[\w.-]+"""
    r"|(?<![a-z\d])(?:get|set|check|list|read|fetch|update|create|delete|run)_\w+)"
)
_READS_LIKE_A_CODE = re.compile(r"exceed|reached|error|exception|exhausted|in(?:valid|sufficient)|denied|violation")
_PLAIN_FORMS = {"can't": "cannot", "n't": " not", "input should be": "value should be"}  # the last is pydantic's
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")


def error_text(body: object) -> str:
    """Fields are joined by ` | `. A number comes with its field's name."""
    pieces = dict.fromkeys(islice(_pieces(body, "", depth=0), 200))
    text = _shorten(" | ".join(pieces)).lower().replace("\\n", " ").replace("\u2019", "'")
    for form, plain in _PLAIN_FORMS.items():
        text = text.replace(form, plain)
    text = _QUOTED.sub(_unless_misleading, _TOOL_NAME.sub(r"\1x", text))
    return _THOUSANDS.sub("", " ".join(_NOISE.sub("", text).split()))


def _unless_misleading(quoted: re.Match[str]) -> str:
    is_name = not (quoted["label"] or _READS_LIKE_A_CODE.search(quoted[0]))
    return "x" if is_name and any(words.search(quoted[0]) for words in CAUSES) else quoted[0]


def _pieces(value: object, name: str, depth: int) -> Iterator[str]:
    if depth > 12:
        return
    if isinstance(value, bytes | bytearray):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        value = _parsed(value)
    if isinstance(value, Mapping):
        for key, child in value.items():
            if key not in _ECHOES:
                yield from _pieces(child, str(key), depth + 1)
    elif isinstance(value, list | tuple):
        for child in value[:20]:
            yield from _pieces(child, name, depth + 1)
    elif isinstance(value, BaseException):
        yield _shorten(f"{type(value).__name__}: {value}")
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield f"{name}={value}"
    elif isinstance(value, str) and name in ("param", "loc", "path"):
        yield f"`{_shorten(value)}`"
    elif isinstance(value, str) and value:
        yield f"{name}={value}" if value[0].isdigit() and len(value) < 16 and name else _own_words(value)


def _own_words(text: str) -> str:
    return _QUOTED_OUTPUT.sub("", _shorten(text))


def _parsed(text: str) -> object:
    """Gateways nest the provider's JSON inside a string."""
    if len(text) < _LARGEST_PARSED and text.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return loads(text)
    return text


def _shorten(text: str) -> str:
    return text if len(text) <= _HEAD + _TAIL else f"{text[:_HEAD]} | {text[-_TAIL:]}"
