"""OpenTelemetry spans for code that is written as generators. What goes into them is in `exchange.otel`."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any, TypeVar

from contextkeel.effects import Steps, relayed

if TYPE_CHECKING:
    from opentelemetry.trace import Span

T = TypeVar("T")
Attributes = Mapping[str, Any]

_ours: ContextVar["Span | None"] = ContextVar("contextkeel_span", default=None)


def is_configured() -> bool:
    """A program that has a tracer provider has loaded the API, so the others need not pay for loading it."""
    if "opentelemetry.trace" not in sys.modules:
        return False
    from opentelemetry import trace

    return not isinstance(trace.get_tracer_provider(), (trace.ProxyTracerProvider, trace.NoOpTracerProvider))


def current() -> "Span | None":
    """The innermost of our spans, within an exchange that has spans."""
    return _ours.get()


def current_attribute(name: str) -> object:
    """Only the spans of OpenTelemetry's SDK show their attributes."""
    from opentelemetry import trace

    return (getattr(trace.get_current_span(), "attributes", None) or {}).get(name)


@contextmanager
def span(
    name: str, attributes: Attributes, *, is_client: bool = False, headers: Mapping[str, str] | None = None
) -> Iterator["Span"]:
    """May stay open across a `yield` under `in_own_context`. `headers` name the parent where no span is current."""
    from opentelemetry import context, propagate, trace

    has_parent = trace.get_current_span().get_span_context().is_valid
    started = trace.get_tracer("contextkeel").start_span(
        name,
        context=propagate.extract(headers) if headers and not has_parent else None,
        kind=trace.SpanKind.CLIENT if is_client else trace.SpanKind.INTERNAL,
        attributes=known(attributes),
    )
    theirs, ours = context.attach(trace.set_span_in_context(started)), _ours.set(started)
    try:
        yield started
    except Exception as error:  # its message is left out, since it may quote the request
        if not current_attribute("error.type"):
            fail(started, type(error).__name__)
        raise
    finally:
        started.end()
        _ours.reset(ours)
        context.detach(theirs)


def fail(failed: "Span", error_type: str) -> None:
    from opentelemetry.trace import StatusCode

    failed.set_attribute("error.type", error_type)
    failed.set_status(StatusCode.ERROR)


def known(attributes: Attributes) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value not in (None, "")}


def in_own_context(steps: Steps[T]) -> Steps[T]:
    """Keeps the spans that are open in the steps from becoming current for the code that drives them."""
    return relayed(steps, copy_context().run)
