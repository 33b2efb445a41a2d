"""Values as logs write them: JSON inside strings, numbers as text, and times and usage in many spellings."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from contextkeel.errors import InvalidRequest
from contextkeel.jsonio import Json, loads
from contextkeel.report.log import LoggedUsage

_YEAR_5000 = 1e11  # a larger time is in a finer unit than seconds
_INPUT = (
    "prompt_tokens",
    "promptTokens",
    "input_tokens",
    "inputTokens",
    "promptTokenCount",
    "prompt_eval_count",
    "input",
)
_OUTPUT = (
    "completion_tokens",
    "completionTokens",
    "output_tokens",
    "outputTokens",
    "candidatesTokenCount",
    "eval_count",
    "output",
)
_DETAILS = ("prompt_tokens_details", "input_tokens_details", "input_token_details", "prompt_token_details")
_READ_APART = ("cache_read_input_tokens", "cacheReadInputTokens")
_WRITTEN_APART = ("cache_creation_input_tokens", "cacheWriteInputTokens")
_READ = ("cached_tokens", "cached_input_tokens", "cache_read", "prompt_cache_hit_tokens", "cachedContentTokenCount")
_WRITTEN = ("cache_write_tokens", "cache_write_input_tokens", "cache_creation", "cache_creation_tokens")


class Row(NamedTuple):
    place: str
    value: Any


def decoded(value: Any) -> Any:
    """An export may hold JSON in a string, and that string in another."""
    while isinstance(value, str) and value.lstrip().startswith(("[", "{", '"')):
        try:
            value = loads(value)
        except (ValueError, RecursionError):
            break
    return value


def mapping(value: object) -> Json:
    return found if isinstance(found := decoded(value), dict) else {}


def first(row: Json, *names: str) -> Any:
    return next((row[name] for name in names if row.get(name) not in (None, "", {}, [])), None)


def text(row: Json, *names: str) -> str:
    return next((row[name] for name in names if row.get(name) and isinstance(row[name], str)), "")


def tokens(row: Json, *names: str) -> int | None:
    name = next((name for name in names if isinstance(row.get(name), int | float | str) and row[name] != ""), None)
    if name is None:
        return None
    with suppress(ValueError):
        if (number := float(row[name])).is_integer() and number >= 0 and "." not in str(row[name]).removesuffix(".0"):
            return int(number)
    raise InvalidRequest(f"'{name}' must be a whole number of tokens, not {str(row[name])[:40]!r}.")


def has_failed(*holders: Json) -> bool:
    """Whether a row, or a response in it, has an error or the HTTP status of one."""
    statuses = (str(first(each, "status_code", "status")) for each in holders)
    return any(each.get("error") for each in holders) or any(re.fullmatch(r"[45]\d\d", each) for each in statuses)


def seconds(value: object) -> float | None:
    """From ISO 8601, which is UTC where it names no zone, or from a count since 1970."""
    if not isinstance(value, str | int | float) or value == "":
        return None
    with suppress(ValueError):
        if math.isfinite(count := float(value)):
            while count > _YEAR_5000:
                count /= 1000
            return count
    try:
        moment = datetime.fromisoformat(str(value).strip().removesuffix(" UTC"))
    except ValueError:
        raise InvalidRequest(
            f"the time {str(value)[:40]!r} is not in ISO 8601, such as 2026-01-31T09:30:00Z."
        ) from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def usage_of(value: object) -> LoggedUsage | None:
    """Anthropic and Bedrock count the cache's tokens apart from the input. The others count them as a part of it."""
    figures = mapping(value)
    flat = {**mapping(first(figures, *_DETAILS)), **{name: v for name, v in figures.items() if v is not None}}
    if (sent := tokens(flat, *_INPUT)) is None:
        return None
    cached, written = tokens(flat, *_READ_APART, *_READ), tokens(flat, *_WRITTEN_APART, *_WRITTEN)
    by_lifetime = {**flat, **mapping(flat.get("cache_creation")), **mapping(flat.get("cache_creation_token_details"))}
    for_an_hour = tokens(by_lifetime, "ephemeral_1h_input_tokens") or 0
    if by_kind := for_an_hour + (tokens(by_lifetime, "ephemeral_5m_input_tokens") or 0):
        written = max(written or 0, by_kind)
    is_apart = "prompt_tokens" not in flat and not flat.keys().isdisjoint((*_READ_APART, *_WRITTEN_APART))
    if is_apart or max(cached or 0, written or 0) > sent:
        sent += (cached or 0) + (written or 0)
    written = written and min(written, sent - (cached or 0))  # some gateways count a token as both written and read
    if (output := tokens(flat, *_OUTPUT)) is not None:
        output += tokens(flat, "thoughtsTokenCount") or 0
    return LoggedUsage(sent, output, cached, written, min(for_an_hour, written or 0)) if sent else None
