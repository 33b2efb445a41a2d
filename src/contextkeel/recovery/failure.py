"""What went wrong with one call, in terms that are the same for every provider."""

from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    CONTEXT_OVERFLOW = "context_overflow"
    OUTPUT_BUDGET = "output_budget"  # the input fits; the output cap does not
    PAYLOAD_TOO_LARGE = "payload_too_large"  # a limit in bytes
    REQUEST_EXCEEDS_RATE = "request_exceeds_rate"  # one request above the per-minute cap, so waiting cannot help
    RATE_LIMIT = "rate_limit"
    QUOTA = "quota"
    OVERLOADED = "overloaded"
    TIMEOUT = "timeout"
    CONNECTION = "connection"
    SERVER_ERROR = "server_error"
    AUTH = "auth"
    MODEL_UNAVAILABLE = "model_unavailable"
    INVALID_HISTORY = "invalid_history"
    CONTENT_FILTER = "content_filter"
    BAD_REQUEST = "bad_request"


TOO_LARGE = frozenset({Kind.CONTEXT_OVERFLOW, Kind.PAYLOAD_TOO_LARGE, Kind.REQUEST_EXCEEDS_RATE})
TRANSIENT = frozenset({Kind.RATE_LIMIT, Kind.OVERLOADED, Kind.TIMEOUT, Kind.CONNECTION, Kind.SERVER_ERROR})


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure:
    kind: Kind
    limit: int | None = None  # tokens: the window, or the per-minute cap
    used: int | None = None  # tokens: the input, or all that was requested of a per-minute cap
    retry_after: float | None = None  # seconds
    max_output: int | None = None  # the largest output cap that the model takes
    max_bytes: int | None = None
    is_of_one_part: bool = False  # the limit is on one image, file or field, or on one sort of them
    max_media: int | None = None  # images and files in one request
    max_messages: int | None = None
    used_is_floor: bool = False  # the server stopped counting at its limit
    vague: bool = False  # the error names no cause
