"""Drives an exchange under asyncio, over any HTTP client. `contextkeel.exchange.flow` says how to use it."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, Protocol

from contextkeel.effects import (
    BACKGROUND,
    Await,
    Background,
    Close,
    Effect,
    Head,
    LinkError,
    Read,
    Respond,
    Send,
    Sleep,
    Steps,
    Work,
)
from contextkeel.transport.alarm import Alarm

logger = logging.getLogger("contextkeel")
_background: set[asyncio.Task[None]] = set()  # the loop holds its tasks only weakly


class AsyncLink(Protocol):
    """One upstream call at a time. Network failures are raised as `LinkError`. The driver enforces the timeouts."""

    async def send(self, request: Send) -> Head: ...

    async def read(self) -> bytes:
        """Whatever has arrived, decompressed, or `b""` at the end."""

    async def close(self) -> None:
        """Also called when no call is open."""


async def drive(steps: Steps[None], new_link: Callable[[], AsyncLink]) -> AsyncGenerator[Respond | bytes, None]:
    """Yields one `Respond`, then a stream's events. Closing or cancelling ends the upstream call and all retries."""
    link, alarm = new_link(), Alarm()
    try:
        step = next(steps)
        while True:
            if isinstance(step, (bytes, Respond)):
                yield step
                step = next(steps)
                continue
            try:
                value = await (
                    _call(step, link, alarm) if isinstance(step, (Read, Send)) else _perform(step, link, new_link)
                )
            except Exception as error:
                step = steps.throw(error)
            else:
                step = steps.send(value)
    except StopIteration:
        return
    finally:
        alarm.dismiss()
        steps.close()
        await link.close()


async def _call(step: Read | Send, link: AsyncLink, alarm: Alarm) -> Head | bytes:
    try:
        with alarm.after(step.timeout_s):
            return await (link.read() if isinstance(step, Read) else link.send(step))
    except TimeoutError:
        raise LinkError("the upstream sent nothing in time", timed_out=True) from None


async def _perform(step: Effect, link: AsyncLink, new_link: Callable[[], AsyncLink]) -> Any:
    match step:
        case Close():
            await link.close()
        case Sleep():
            await asyncio.sleep(step.seconds)
        case Work():
            return await asyncio.to_thread(step.function)
        case Await():
            return await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(step.future)), step.timeout_s)
        case Background():
            task = asyncio.create_task(_drive_aside(step.steps, new_link), name=BACKGROUND)
            _background.add(task)
            task.add_done_callback(_background.discard)
    return None


async def _drive_aside(steps: Steps[None], new_link: Callable[[], AsyncLink]) -> None:
    try:
        async with aclosing(drive(steps, new_link)) as outputs:
            await anext(outputs, None)
    except Exception as error:  # the client may have been closed meanwhile
        logger.debug("work in the background failed: %s", type(error).__name__)
