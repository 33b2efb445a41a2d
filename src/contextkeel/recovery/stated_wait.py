"""Reads how long a provider asks us to wait."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

_SPAN = r"(\d{1,9}(?:\.\d{1,12})?) ?(ms|milli|毫秒|s|秒|m|分|h|小时|d|天)"
_DURATION = re.compile(_SPAN)
_WAIT_IN_TEXT = re.compile(
    rf"(?:(?:again|retry|resets?|available) (?:in|after)|wait(?: for)?|retry_?delay\W{{1,3}}|请在?|等待) ?"
    rf"(?:about |around |approximately |~)?((?:{_SPAN}[a-z]{{0,7}} ?){{1,4}})"
)
_WAIT_BEFORE_RETRY = re.compile(rf"(?<![\d.])({_SPAN})钟?之?后(?:再|重)")
_ONE_UNIT = re.compile(r"\b(?:an?|one) (?=second|minute|hour)")
_SECONDS_FIELD = re.compile(r"retry[_-]?after(?:_seconds)?[=:] ?(\d{1,15}(?:\.\d{1,9})?)")
_SECONDS_PER_UNIT = {"ms": 0.001, "milli": 0.001, "毫秒": 0.001, "s": 1, "秒": 1, "m": 60, "分": 60}
_SECONDS_PER_UNIT |= {"h": 3600, "小时": 3600, "d": 86400, "天": 86400}
_LONGEST_BELIEVED_S = 32 * 86400  # no allowance lasts longer than a month


def stated_wait(headers: Mapping[str, str], text: str, *, limited: bool = False) -> float | None:
    """Seconds, from the most exact source. A zero gives way to a source that names a real wait."""
    waits = [wait for wait in _waits(headers, text, limited) if wait is not None and wait < _LONGEST_BELIEVED_S]
    return next((wait for wait in waits if wait > 0), 0.0 if waits else None)


def _waits(headers: Mapping[str, str], text: str, limited: bool) -> Iterator[float | None]:
    if (milliseconds := _number(headers.get("retry-after-ms", ""))) is not None:
        yield milliseconds / 1000
    yield _seconds_until(headers.get("retry-after", ""))
    if found := _WAIT_IN_TEXT.search(_ONE_UNIT.sub("1 ", text)) or _WAIT_BEFORE_RETRY.search(text):
        yield _duration(found[1])
    if found := _SECONDS_FIELD.search(text):
        yield _seconds_until(found[1])
    for name, remaining in headers.items():
        if limited and "ratelimit" in name and "remaining" in name and remaining == "0":
            yield _seconds_until(headers.get(name.replace("remaining", "reset"), ""))


def _number(text: str) -> float | None:
    with suppress(ValueError):
        return float(text)
    return None


def _duration(text: str) -> float:
    return sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in _DURATION.findall(text[:80]))


def _seconds_until(text: str) -> float | None:
    """From seconds, a duration, a date, or a time since 1970 in seconds or milliseconds."""
    if (number := _number(text)) is not None:
        return number if number < 1e9 else (number if number < 1e12 else number / 1000) - time.time()
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            moment = parse(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
    return _duration(text) or None
