"""What contextkeel did, for `on_event` and `logging`. Events carry no message text."""

import logging
import os
import traceback
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

logger = logging.getLogger("contextkeel")
logger.addHandler(logging.NullHandler())


@dataclass(frozen=True, slots=True)
class Target:
    """Whose request it is and where it goes. Cuts and learned limits belong to one target."""

    tenant: str = ""
    upstream: str = ""
    model: str = ""
    credential_hash: str = ""
    has_larger_window: bool = False  # the request asks for more than the model's usual one


@dataclass(frozen=True, slots=True)
class Event:
    kind: str
    tenant: str
    model: str
    data: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        fields = {"model": self.model, **({"tenant": self.tenant} if self.tenant else {}), **self.data}
        return " ".join([self.kind, *(f"{name}={value!r}" for name, value in fields.items())])


# Lets a run hear the events of its own model calls.
overhearing: ContextVar[Callable[[Event], object] | None] = ContextVar("overhearing", default=None)
# Set within an exchange that has spans.
span_listener: ContextVar[Callable[[Event], object] | None] = ContextVar("tracer", default=None)
# Set while a request is being recorded in a trace.
recording: ContextVar[Callable[[Event], object] | None] = ContextVar("recording", default=None)


class Events:
    """Sends each event to the log and to the user's listener."""

    def __init__(self, listener: Callable[[Event], object] | None) -> None:
        self._listener = listener

    def emit(self, kind: str, target: Target, level: int = logging.INFO, /, **data: Any) -> None:
        event = Event(kind, target.tenant, target.model, data)
        logger.log(level, "%s", event)
        for overhear in filter(None, (overhearing.get(), span_listener.get(), recording.get())):
            overhear(event)
        if self._listener:
            try:
                self._listener(event)
            except Exception:  # a faulty listener must not fail the request
                logger.exception("on_event raised")

    def degraded(self, target: Target, stage: str, error: Exception) -> None:
        """A fault in our own code has cost the view something. Its message may quote the request, so it stays out."""
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
        self.emit("degraded", target, logging.WARNING, stage=stage, error=type(error).__name__, place=place)
