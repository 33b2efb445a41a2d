"""The spans of an exchange, by OpenTelemetry's GenAI conventions. They hold no message text, error text or keys."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

from contextkeel import telemetry
from contextkeel.effects import Steps
from contextkeel.events import Event, Target, span_listener
from contextkeel.exchange.request import ClientRequest
from contextkeel.formats import Format
from contextkeel.formats.reply import ModelReply
from contextkeel.jsonio import Json
from contextkeel.recovery.failed_attempt import FailedAttempt

if TYPE_CHECKING:
    from opentelemetry.trace import Span

T = TypeVar("T")
_OPERATION = "gen_ai.operation.name"
_USAGE_NAMES = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
}


@dataclass
class _Inference:
    """One question to a model, however many calls it takes."""

    span: "Span"
    is_repeat: bool
    usage: Counter[str] = field(default_factory=Counter)


_inference: ContextVar[_Inference | None] = ContextVar("contextkeel_inference", default=None)


def of_exchange(steps: Steps[None], asked: ClientRequest, request: Json, target: Target) -> Steps[None]:
    def spanned() -> Steps[None]:
        span_listener.set(_record)
        with _of_inference(asked.format, request, target, "reply", asked.headers) as span:
            span.set_attribute("contextkeel.outcome", "abandoned")  # until it has another
            yield from steps

    return telemetry.in_own_context(spanned())


def of_fitting(fitting: Steps[T]) -> Steps[T]:
    def spanned() -> Steps[T]:
        with telemetry.span("contextkeel.fit", {}):
            return (yield from fitting)

    return spanned() if _inference.get() else fitting


def of_side_call(format: Format, request: Json, target: Target, purpose: str) -> AbstractContextManager[object]:
    return _of_inference(format, request, target, purpose) if _inference.get() else nullcontext()


def of_attempt(attempt: Steps[T], number: int, target: Target) -> Steps[T]:
    def spanned() -> Steps[T]:
        attributes = {"contextkeel.attempt": number, "gen_ai.request.model": target.model, **_server(target)}
        with telemetry.span("contextkeel.attempt", attributes) as span:
            if isinstance(failed := (yield from attempt), FailedAttempt):
                telemetry.fail(span, failed.cause)
                span.set_attributes(telemetry.known({"http.response.status_code": failed.head and failed.head.status}))
            return failed

    return spanned() if _inference.get() else attempt


def note_success(reply: ModelReply, attempts: int) -> None:
    if inference := _inference.get():
        attributes = {
            "gen_ai.response.id": reply.id,
            "gen_ai.response.model": reply.model,
            "gen_ai.response.finish_reasons": [reply.stop_reason] if reply.stop_reason else None,
            "contextkeel.outcome": "replied",
            "contextkeel.attempts": attempts,
        }
        inference.span.set_attributes(telemetry.known(attributes))


def note_failure(cause: str, attempts: int) -> None:
    if inference := _inference.get():
        telemetry.fail(inference.span, cause)
        inference.span.set_attributes({"contextkeel.outcome": "gave_up", "contextkeel.attempts": attempts})


@contextmanager
def _of_inference(
    format: Format, request: Json, target: Target, purpose: str, headers: Mapping[str, str] | None = None
) -> Iterator["Span"]:
    model = format.model(request) or target.model
    ours = {"contextkeel.purpose": purpose, "contextkeel.tenant": target.tenant}
    conventional = {
        _OPERATION: "chat",
        "gen_ai.provider.name": format.provider,
        "gen_ai.request.model": model,
        "gen_ai.request.max_tokens": format.output_cap(request),
        "gen_ai.request.stream": format.streams(request) or None,
        **_server(target),
    }
    # Where the SDK has a span for this very call, a second one would have its tokens counted twice.
    is_repeat = purpose == "reply" and telemetry.current_attribute(_OPERATION) == "chat"
    name, attributes = ("contextkeel.exchange", ours) if is_repeat else (f"chat {model}".strip(), ours | conventional)
    with telemetry.span(name, attributes, is_client=not is_repeat, headers=headers) as span:
        token = _inference.set(_Inference(span, is_repeat))
        try:
            yield span
        finally:
            _inference.reset(token)


def _server(target: Target) -> dict[str, Any]:
    url = urlsplit(target.upstream)
    return {"server.address": url.hostname, "server.port": url.port or (443 if url.scheme == "https" else 80)}


def _record(event: Event) -> None:
    span, inference = telemetry.current(), _inference.get()
    if span and inference:
        span.add_event(f"contextkeel.{event.kind}", telemetry.known({"model": event.model, **event.data}))
        if event.kind == "cut":
            span.update_name("contextkeel.cut")
        elif event.kind == "usage" and not (event.data["estimated"] or inference.is_repeat):
            inference.usage.update({attribute: event.data[name] for name, attribute in _USAGE_NAMES.items()})
            inference.span.set_attributes(inference.usage)
