"""Names the cause of a failed call. Arithmetic and codes count for more than wording or the HTTP status."""

import re
from collections.abc import Mapping
from dataclasses import replace

from contextkeel.recovery import wording
from contextkeel.recovery.error_text import error_text
from contextkeel.recovery.failure import TRANSIENT, Failure, Kind
from contextkeel.recovery.stated_sizes import (
    Sizes,
    affordable_output,
    byte_limit,
    count_limit,
    output_limit,
    token_sizes,
)
from contextkeel.recovery.stated_wait import stated_wait

_INNER_STATUS = re.compile(r"\b(?:code|status|status_code|http_code)=([45]\d\d)\b")
_RATE_NUMBERS = re.compile(r"limit:? (\d{1,12})\b(?:.{0,40}?requested:? ~?(\d{1,12}))?")
_RUNNING_TOTAL = re.compile(r"tokens per min[^|]{0,30}?/ ?limit\W{1,4}(\d{1,12}) ?/ ?(\d{1,12})")
_TOKEN_CAP_HEADER = re.compile(r"ratelimit-(?:limit-tokens(?:-minute)?|(?:input-)?tokens-limit)$")
_AWS_THROTTLING = ("ThrottlingException", "ServiceQuotaExceededException")
_LARGE_FIELD, _SMALLEST_WINDOW, _FEWEST_MESSAGES = 200_000, 256, 4
_KIND_BY_STATUS = {
    401: Kind.AUTH,
    402: Kind.QUOTA,
    403: Kind.AUTH,
    404: Kind.MODEL_UNAVAILABLE,
    408: Kind.TIMEOUT,
    409: Kind.SERVER_ERROR,
    410: Kind.MODEL_UNAVAILABLE,
    424: Kind.SERVER_ERROR,
    451: Kind.CONTENT_FILTER,
    498: Kind.OVERLOADED,
    499: Kind.TIMEOUT,
    503: Kind.OVERLOADED,
    504: Kind.TIMEOUT,
    522: Kind.TIMEOUT,
    524: Kind.TIMEOUT,
    529: Kind.OVERLOADED,
}
_KIND_BY_WORDING = (
    (wording.FILTERED, Kind.CONTENT_FILTER),
    (wording.BAD_HISTORY, Kind.INVALID_HISTORY),
    (wording.NO_MODEL, Kind.MODEL_UNAVAILABLE),
    (wording.AUTH, Kind.AUTH),
    (wording.OVERLOADED, Kind.OVERLOADED),
    (wording.CRASHED, Kind.SERVER_ERROR),
)


def classify(status: int | None, headers: Mapping[str, str] | None, body: object) -> Failure:
    """`status` is None for a transport error. `body` is text, bytes, parsed JSON or an exception."""
    text = error_text(body)
    lowered = {str(name).lower(): str(value).strip() for name, value in (headers or {}).items()}
    if lowered.get("x-amzn-errortype", "").startswith(_AWS_THROTTLING):  # which may come with a 400
        status = 429
    if status is not None and status < 400 and (inner := _INNER_STATUS.search(text)):
        status = int(inner[1])
    if status is not None and status < 400:
        status = next((stands_for for code, stands_for in wording.STATUS_BY_CODE if code.search(text)), status)
    if status in (400, 422) and wording.WRONG_FIELD.search(text):  # the field's name may be any of our words
        return Failure(kind=Kind.BAD_REQUEST)
    failure = _refused_for_usage(status, lowered, text) or _refused_for_count(text) or _refused_for_size(status, text)
    if not failure or _status_outranks(status, failure.kind, text):
        failure = _other(status, text)
    if failure.kind is Kind.QUOTA and (wording.NAMES_OUTPUT_CAP.search(text) or wording.AFFORDS_TOKENS.search(text)):
        failure = replace(failure, max_output=affordable_output(text))
    return replace(failure, retry_after=stated_wait(lowered, text, limited=failure.kind is Kind.RATE_LIMIT))


def _status_outranks(status: int | None, kind: Kind, text: str) -> bool:
    """Whether the words that suggest `kind` are better explained by what the status says."""
    if status in (400, 422):
        return kind in TRANSIENT and bool(wording.UNSUPPORTED.search(text))
    if (status or 0) < 500:
        return status == 404 and kind is Kind.AUTH and "model" in text
    if kind in (Kind.AUTH, Kind.MODEL_UNAVAILABLE) and wording.FOR_NOW.search(text):
        return True
    return kind in (Kind.AUTH, Kind.QUOTA, Kind.CONTENT_FILTER) and bool(wording.OUTAGE.search(text))


def _refused_for_usage(status: int | None, headers: Mapping[str, str], text: str) -> Failure | None:
    limited = status == 429 or wording.RATE.search(text)
    if limited and (too_large := _above_the_cap(headers, text)):
        return too_large
    if limited and wording.NO_ALLOWANCE.search(text) and not wording.REFILLS.search(text):
        return Failure(kind=Kind.QUOTA)
    if status == 402 or (wording.QUOTA.search(text) and not wording.SHORT_PERIOD.search(text)):
        return Failure(kind=Kind.QUOTA)
    if not limited:
        return None
    if not wording.RATE.search(text) and ("context" in text or "上下文" in text) and wording.OVERFLOW.search(text):
        return None  # a gateway's 429 around the provider's overflow
    return Failure(kind=Kind.OVERLOADED if wording.OVERLOADED.search(text) else Kind.RATE_LIMIT)


def _above_the_cap(headers: Mapping[str, str], text: str) -> Failure | None:
    """One request that is larger than all that a minute allows."""
    numbers = _RATE_NUMBERS.search(text)
    if numbers and numbers[2]:
        limit, used = int(numbers[1]), int(numbers[2])
        return Failure(kind=Kind.REQUEST_EXCEEDS_RATE, limit=limit, used=used) if used > limit > 0 else None
    if (total := _RUNNING_TOTAL.search(text)) and int(total[1]) > 2 * int(total[2]) > 0:
        # The minute's earlier requests explain one cap of the total at most.
        return Failure(kind=Kind.REQUEST_EXCEEDS_RATE, limit=int(total[2]), used=int(total[1]))
    for name, cap in headers.items():
        if _TOKEN_CAP_HEADER.search(name) and cap.isdecimal() and len(cap) < 13 and f"{cap} " in text:
            remaining = headers.get("remaining".join(name.rsplit("limit", 1)))
            if remaining == cap and headers.get("x-should-retry") == "false":  # refused with the allowance untouched
                return Failure(kind=Kind.REQUEST_EXCEEDS_RATE, limit=int(cap))
    sizes = token_sizes(text)
    about_this_request = "request" in text and not wording.COUNTS_EARLIER_USE.search(text)
    needs_more = about_this_request and (sizes.used or 0) > (sizes.limit or 0) > 0
    if wording.ALONE_TOO_LARGE.search(text) or (needs_more and "token" in text and wording.SHORT_PERIOD.search(text)):
        return Failure(kind=Kind.REQUEST_EXCEEDS_RATE, limit=sizes.limit, used=sizes.used)
    return None


def _refused_for_count(text: str) -> Failure | None:
    if wording.NO_PLAIN_COUNT.search(text) or not (most := count_limit(text)):
        return None
    if wording.COUNTS_MEDIA.search(text):
        return Failure(
            kind=Kind.PAYLOAD_TOO_LARGE, max_media=most, is_of_one_part=not wording.NAMES_IMAGES.search(text)
        )
    if wording.COUNTS_MESSAGES.search(text) and most >= _FEWEST_MESSAGES:
        return Failure(kind=Kind.CONTEXT_OVERFLOW, max_messages=most)
    return None


def _refused_for_size(status: int | None, text: str) -> Failure | None:
    counts_tokens = wording.COUNTS_TOKENS.search(text)
    sizes = token_sizes(text) if counts_tokens else Sizes()
    overflow = wording.OVERFLOW.search(text) or (sizes.used or 0) > (sizes.limit or 0) >= _SMALLEST_WINDOW
    if (status == 413 or wording.TOO_MANY_BYTES.search(text)) and not (overflow and counts_tokens):
        is_of_one_part = bool(wording.ONE_ATTACHMENT.search(text)) and not wording.WHOLE_REQUEST.search(text)
        return Failure(kind=Kind.PAYLOAD_TOO_LARGE, max_bytes=byte_limit(text), is_of_one_part=is_of_one_part)
    if wording.TOOK_TOO_LONG.search(text):
        return None
    if wording.TOO_MANY_MESSAGES.search(text):
        return Failure(kind=Kind.CONTEXT_OVERFLOW)
    out_of_range = wording.OUT_OF_RANGE.search(text)
    unitless = out_of_range and not (counts_tokens or overflow) and wording.MEASURES_SIZE.search(text)
    if unitless or wording.ONE_FIELD.search(text):  # only a limit of megabytes is about the history's size
        size = token_sizes(text).limit or 0
        too_large = Failure(kind=Kind.PAYLOAD_TOO_LARGE, max_bytes=size, is_of_one_part=not unitless)
        return too_large if size > _LARGE_FIELD else None
    cap_refused = out_of_range and wording.NAMES_OUTPUT_CAP.search(text)
    if cap_refused and (wording.CAP_ALONE.search(text) or not wording.NAMES_INPUT.search(text)):
        return Failure(kind=Kind.OUTPUT_BUDGET, max_output=output_limit(text))
    if not (overflow or cap_refused):
        return None
    return _overflow(sizes, text)


def _overflow(sizes: Sizes, text: str) -> Failure:
    limit, used, output = sizes.limit, sizes.used, sizes.output
    input_fits = limit and used and used < limit and (output or wording.NAMES_OUTPUT_CAP.search(text))
    cap_fills_window = limit and not used and (output or 0) >= limit
    return Failure(
        kind=Kind.OUTPUT_BUDGET if input_fits or cap_fills_window else Kind.CONTEXT_OVERFLOW,
        limit=limit,
        used=used,
        used_is_floor=bool(limit and used and used + (output or 0) == limit + 1),
    )


def _other(status: int | None, text: str) -> Failure:
    if status == 401:
        return Failure(kind=Kind.AUTH)
    kind = next((kind for words, kind in _KIND_BY_WORDING if words.search(text)), None)
    if kind and not _status_outranks(status, kind, text):
        return Failure(kind=kind)
    client_error = status is not None and 300 <= status < 500
    if not client_error and wording.TIMEOUT.search(text):
        return Failure(kind=Kind.TIMEOUT)
    if status is None:
        return Failure(kind=Kind.CONNECTION)
    if kind := _KIND_BY_STATUS.get(status):
        return Failure(kind=kind)
    if client_error or (status < 400 and wording.CLIENT_FAULT.search(text) and not wording.SERVER_FAULT.search(text)):
        return Failure(
            kind=Kind.BAD_REQUEST, vague=status in (200, 400, 422) and not wording.NAMES_A_CAUSE.search(text)
        )
    return Failure(kind=Kind.SERVER_ERROR)
