"""Drives an exchange on the caller's thread."""

import logging
import threading
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, Protocol

from contextkeel.effects import (
    Await,
    Background,
    Close,
    Effect,
    Head,
    Read,
    Respond,
    Send,
    Sleep,
    Steps,
    Work,
    on_daemon_thread,
)

logger = logging.getLogger("contextkeel")


class Link(Protocol):
    """One upstream call at a time. Network failures and timeouts are raised as `LinkError`."""

    def send(self, request: Send) -> Head: ...

    def read(self, timeout_s: float | None) -> bytes: ...

    def close(self) -> None: ...

    def interrupt(self) -> None:
        """Make a `read` on another thread return."""


class Driver:
    """`outputs` yields one `Respond`, then a stream's events."""

    def __init__(self, new_link: Callable[[], Link]) -> None:
        self._new_link, self._link = new_link, new_link()
        self._stopped = threading.Event()

    def outputs(self, steps: Steps[None]) -> Generator[Respond | bytes, None, None]:
        try:
            step = next(steps)
            while not self._stopped.is_set():
                if isinstance(step, (bytes, Respond)):
                    yield step
                    step = next(steps)
                    continue
                try:
                    resume, value = steps.send, self._perform(step)
                except Exception as error:
                    resume, value = steps.throw, error
                if not self._stopped.is_set():
                    step = resume(value)
        except StopIteration:
            return
        finally:
            steps.close()
            self._link.close()

    def stop(self) -> None:
        """End the upstream call and all retries, from another thread."""
        self._stopped.set()
        self._link.interrupt()

    def _perform(self, step: Effect) -> Any:
        match step:
            case Read():
                return self._link.read(step.timeout_s)
            case Send():
                return self._link.send(step)
            case Close():
                self._link.close()
            case Sleep():
                self._stopped.wait(step.seconds)
            case Work():
                return step.function()
            case Await():
                return step.future.result(step.timeout_s)
            case Background():
                on_daemon_thread(partial(self._drive_aside, step.steps))
        return None

    def _drive_aside(self, steps: Steps[None]) -> None:
        try:
            next(Driver(self._new_link).outputs(steps), None)
        except Exception as error:  # the client may have been closed meanwhile
            logger.debug("work in the background failed: %s", type(error).__name__)
