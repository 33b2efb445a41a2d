"""The client's side of an exchange: what it has been sent, and how it is told of success or failure."""

import logging
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from contextkeel.effects import Head, Respond, Steps
from contextkeel.events import Events, Target
from contextkeel.exchange import otel
from contextkeel.exchange.request import ClientRequest
from contextkeel.exchange.routes import Route
from contextkeel.jsonio import dumps
from contextkeel.recovery.failed_attempt import FailedAttempt
from contextkeel.recovery.failure import Kind
from contextkeel.streaming.relay import Relay

# They describe the upstream's connection and encoding, not the bytes that we hand on.
_NOT_PASSED_ON = frozenset(
    {"content-length", "content-encoding", "transfer-encoding", "connection", "keep-alive", "trailer", "upgrade"}
)


@dataclass(slots=True, kw_only=True)
class Downstream:
    asked: ClientRequest
    events: Events
    relay: Relay | None  # for a client that asked for a stream
    attempts: int = 0
    has_head: bool = False
    actions: dict[str, None] = field(default_factory=dict)

    def note(self, action: str, target: Target, /, **data: Any) -> None:
        """Tell of a step of recovery now as an event, and later in the response's headers."""
        self.actions[action] = None
        self.events.emit(action, target, logging.WARNING if action == "fallback" else logging.INFO, **data)

    def respond(self, head: Head, route: Route, body: bytes | None) -> Respond:
        self.has_head = True
        headers = self._headers(head, ())
        streamed_type = self.asked.format.framing.content_type
        if body is None and streamed_type not in dict(headers).get("content-type", ""):
            headers = [*self._headers(head, ("content-type",)), ("content-type", streamed_type)]
        if route.fallback:
            headers.append(("x-contextkeel-model", quote(route.target.model, safe="/:@", errors="replace")))
        return Respond(head.status, headers, body)

    def give_up(self, cause: FailedAttempt, target: Target) -> Steps[None]:
        otel.note_failure(cause.kind.value, self.attempts)
        retry_after = cause.failure.retry_after
        self.events.emit(
            "gave_up", target, logging.WARNING, cause=cause.kind.value, attempts=self.attempts, retry_after=retry_after
        )
        code = "context_length_exceeded" if cause.kind is Kind.CONTEXT_OVERFLOW else cause.kind.value
        if self.has_head:
            message = f"The reply is incomplete and could not be continued ({cause.kind}): {cause.message}"
            yield self.asked.format.framing.joined([self.asked.format.error_frame(cause.status, code, message)])
        elif cause.link:
            raise cause.link
        else:
            yield self._error_response(cause, code)

    def _error_response(self, cause: FailedAttempt, code: str) -> Respond:
        if cause.head and cause.head.status >= 300 and not cause.amended:
            body, headers = cause.body, self._headers(cause.head, ("x-should-retry",))
        else:
            theirs = self.asked.format.reworded(cause.body or b"", cause.message)
            body = dumps(theirs or self.asked.format.error_body(cause.status, code, cause.message))
            headers = self._headers(cause.head, ("x-should-retry", "content-type"))
            headers.append(("content-type", "application/json"))
        headers += [("x-should-retry", "false"), ("x-contextkeel-failure", cause.kind.value)]
        return Respond(cause.status, headers, body)

    def _headers(self, head: Head | None, replaced: tuple[str, ...]) -> list[tuple[str, str]]:
        theirs = head.headers if head else ()
        headers = [pair for pair in theirs if pair[0] not in _NOT_PASSED_ON and pair[0] not in replaced]
        if self.actions:
            headers.append(("x-contextkeel-actions", ", ".join(self.actions)))
            headers.append(("x-contextkeel-attempts", str(self.attempts)))
        return headers
