"""What our generators ask of a driver. They do no I/O themselves, so sync, async and proxy code share them.

A driver performs each effect and sends back its value, or throws its exception into the generator.
"""

import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

from contextkeel.errors import KeelError

T = TypeVar("T")
BACKGROUND = "contextkeel-background"  # the name of its threads and tasks


@dataclass(frozen=True, slots=True)
class Work:
    """Call a function that may block or take long. Async drivers call it off the event loop."""

    function: Callable[[], Any]


@dataclass(frozen=True, slots=True)
class Await:
    """Wait for another thread or task: gives the future's result, or `TimeoutError`. Never cancels the future."""

    future: Future[Any]
    timeout_s: float


Headers = Sequence[tuple[str, str]]


@dataclass(slots=True, kw_only=True)
class Send:
    """Start an upstream call. Gives a `Head` once the headers are in. At most one call is open at a time."""

    url: str
    headers: Mapping[str, str]
    body: bytes
    method: str = "POST"
    timeout_s: float | None = None  # for the headers and for any silence, if shorter than the driver's own
    own_credentials: bool = False  # the HTTP client must add none of the primary's
    other_origin: bool = False
    outlasts_client: bool = False  # `timeout_s` holds even where the driver's own is shorter
    purpose: str = "reply"  # or "notes", "counting" or "look-up"


@dataclass(slots=True)
class Head:
    status: int
    headers: Headers  # names in lower case

    def header(self, name: str) -> str:
        return next((value for found, value in self.headers if found == name), "")


@dataclass(slots=True)
class Read:
    """Gives the next bytes of the open call's body, decompressed, or `b""` at its end."""

    timeout_s: float | None = None


class Close:
    """End the open call, if there is one."""


@dataclass(slots=True)
class Sleep:
    seconds: float


@dataclass(slots=True)
class Background:
    """Drive `steps` on the side, over a call of their own. Nobody waits for them."""

    steps: "Steps[None]"


@dataclass(slots=True)
class Respond:
    """The client's response. Without a `body` it is a stream, and its events follow as `bytes`."""

    status: int
    headers: Headers
    body: bytes | None = None


class LinkError(KeelError):
    """The upstream could not be reached, or the connection broke. Raise it `from` the HTTP client's own error."""

    def __init__(self, message: str, *, timed_out: bool = False, connected: bool = True) -> None:
        super().__init__(message)
        self.timed_out = timed_out
        self.connected = connected  # false only where the request surely never left


Effect = Send | Read | Close | Sleep | Work | Await | Background | Respond | bytes
Steps = Generator[Effect, Any, T]


def relayed(steps: Steps[T], run: Callable[..., Any]) -> Steps[T]:
    """Like `yield from steps`, but `steps` is resumed through `run`."""
    try:
        effect = run(next, steps)
        while True:
            try:
                value = yield effect
            except Exception as error:
                effect = run(steps.throw, error)
            else:
                effect = run(steps.send, value)
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        run(steps.close)


def in_background(steps: Steps[None]) -> Background:
    """The steps keep their tenant and their span."""
    return Background(relayed(steps, copy_context().run))


def on_daemon_thread(function: Callable[[], object]) -> None:
    """A program that ends is not held up."""
    threading.Thread(target=function, name=BACKGROUND, daemon=True).start()


def run_offline(steps: Steps[T]) -> T:
    """Drive `steps` on this thread, without a network."""
    try:
        effect = next(steps)
        while True:
            try:
                value = _perform(effect)
            except Exception as error:
                effect = steps.throw(error)
            else:
                effect = steps.send(value)
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        steps.close()


def _perform(effect: Effect) -> Any:
    if isinstance(effect, Await):
        return effect.future.result(effect.timeout_s)
    if isinstance(effect, Background):
        return on_daemon_thread(lambda: run_offline(effect.steps))
    assert isinstance(effect, Work)
    return effect.function()
