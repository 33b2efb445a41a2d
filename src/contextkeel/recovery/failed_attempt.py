"""One failed upstream call, with all that is needed to decide on the next, or to report it."""

from dataclasses import dataclass
from enum import Enum, auto

from contextkeel.effects import Head, LinkError
from contextkeel.formats.reply import error_message
from contextkeel.recovery.classifier import classify
from contextkeel.recovery.failure import TRANSIENT, Failure, Kind

TRUNCATION_ADVICE = (
    "Raise the server's context length (for Ollama: OLLAMA_CONTEXT_LENGTH, or num_ctx in the Modelfile)."
)
_STATUS_BY_KIND = {
    Kind.PAYLOAD_TOO_LARGE: 413,
    Kind.REQUEST_EXCEEDS_RATE: 429,
    Kind.RATE_LIMIT: 429,
    Kind.QUOTA: 429,
    Kind.OVERLOADED: 503,
    Kind.TIMEOUT: 504,
    Kind.CONNECTION: 502,
    Kind.SERVER_ERROR: 502,
    Kind.AUTH: 401,
    Kind.MODEL_UNAVAILABLE: 404,
}


class Flaw(Enum):
    """What we found wrong with a reply that the provider took for a success."""

    TRUNCATED_INPUT = auto()
    HALF_A_CALL = auto()
    COPIED_MARKER = auto()
    UNJOINABLE = auto()
    EMPTY = auto()
    ENDLESS_RECALL = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class FailedAttempt:
    failure: Failure
    message: str
    head: Head | None = None
    body: bytes | None = None  # the provider's own error
    link: LinkError | None = None
    flaw: Flaw | None = None
    amended: bool = False  # `message` says more than `body`

    @property
    def kind(self) -> Kind:
        return self.failure.kind

    @property
    def cause(self) -> str:
        return self.flaw.name.lower() if self.flaw else self.kind.value

    @property
    def status(self) -> int:
        """An error's status, also where the provider sent it inside a 200."""
        return self.head.status if self.head and self.head.status >= 300 else _STATUS_BY_KIND.get(self.kind, 400)

    @property
    def did_nothing(self) -> bool:
        """Whether the provider surely did not act on the request."""
        if self.link:
            return not self.link.connected
        if self.head is None or self.head.status < 400:
            return False
        if self.kind is Kind.OVERLOADED:  # a gateway also says 503 when it loses the server in mid-call
            return not any(word in self.message.lower() for word in ("upstream", "reset"))
        return self.kind is Kind.RATE_LIMIT or self.kind not in TRANSIENT


def refusal(head: Head, body: bytes) -> FailedAttempt:
    failure = classify(head.status, dict(head.headers), body)
    return FailedAttempt(failure=failure, message=error_message(body), head=head, body=body)


def broken_link(error: LinkError, head: Head | None) -> FailedAttempt:
    failure = Failure(kind=Kind.TIMEOUT if error.timed_out else Kind.CONNECTION)
    return FailedAttempt(failure=failure, message=str(error), head=head, link=error)


def truncated(read: int, sent: int) -> FailedAttempt:
    message = f"The server read only {read} of about {sent} input tokens. {TRUNCATION_ADVICE}"
    failure = Failure(kind=Kind.CONTEXT_OVERFLOW, limit=read)
    return FailedAttempt(failure=failure, message=message, flaw=Flaw.TRUNCATED_INPUT)


def flawed(flaw: Flaw | None, message: str) -> FailedAttempt:
    return FailedAttempt(failure=Failure(kind=Kind.SERVER_ERROR), message=message, flaw=flaw)
