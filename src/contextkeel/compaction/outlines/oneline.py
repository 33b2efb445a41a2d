"""JSON values on one line, without quotes or escapes."""

import re
from typing import Any

from contextkeel.compaction.outlines.rows import LONG_ROW

SMALL = 110  # an object or array up to this many characters stays in one piece
_BREAKS = re.compile(r"[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_CONSTANTS = {None: "null", True: "true", False: "false"}


def inline(value: Any) -> str:
    if isinstance(value, str):
        return (value if value.isprintable() else _BREAKS.sub(_escape, value)) or '""'
    if type(value) is int:
        return str(value)
    if isinstance(value, dict):
        return "{" + ", ".join([f"{inline(key)}={inline(item)}" for key, item in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(list_item, value)) + "]"
    return _CONSTANTS[value] if value is None or isinstance(value, bool) else str(value)


def _escape(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def list_item(value: Any) -> str:
    return f'"{inline(value)}"' if isinstance(value, str) and ", " in value else inline(value)


def short(value: Any) -> str | None:
    """`value` on one line, unless it needs rows of its own."""
    if isinstance(value, str):
        if value.isprintable() and 0 < len(value) <= LONG_ROW and value[0] not in "[{":
            return value  # most values
        return inline(value) if _is_plain(value) else None
    if isinstance(value, (dict, list)) and _spare(value, SMALL) < 0:
        return None
    return inline(value)


def _is_plain(text: str) -> bool:
    return len(text) <= LONG_ROW and "\n" not in text and not (text[:1] in "[{" and '"' in text)


def _spare(value: Any, characters: int) -> int:
    """What is left of `characters` after `value`. Stops early, so a huge value costs no more than a small one."""
    if isinstance(value, (dict, list)):
        for item in value:
            if characters < 0:
                break
            characters = (
                _spare(value[item], characters - len(item) - 3)
                if isinstance(value, dict)
                else _spare(item, characters - 2)
            )
        return characters
    return -1 if isinstance(value, str) and not _is_plain(value) else characters - len(str(value))
