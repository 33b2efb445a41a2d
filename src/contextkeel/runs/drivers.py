"""The ledger and the loop are generators. These two drivers run them, with or without an event loop."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

from contextkeel.effects import Work

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Invoke:
    """Call a tool or a client, sync or async. Unlike `Work`, it is not waited for when the task is cancelled."""

    function: Callable[[], Any]


RunSteps = Generator[Work | Invoke, Any, T]


def doing(function: Callable[[], T]) -> RunSteps[T]:
    result: T = yield Work(function)
    return result


def drive(steps: RunSteps[T]) -> T:
    resume: Callable[[Any], Work | Invoke] = steps.send
    value: Any = None
    while True:
        try:
            effect = resume(value)
        except StopIteration as finished:
            result: T = finished.value
            return result
        try:
            resume, value = steps.send, effect.function()
            if inspect.isawaitable(value):
                value = _await_on_own_loop(value)
        except BaseException as error:
            resume, value = steps.throw, error


async def adrive(steps: RunSteps[T]) -> T:
    resume: Callable[[Any], Work | Invoke] = steps.send
    value: Any = None
    while True:
        try:
            effect = resume(value)
        except StopIteration as finished:
            result: T = finished.value
            return result
        try:
            perform = _to_its_end if isinstance(effect, Work) else _invoke
            resume, value = steps.send, await perform(effect.function)
        except GeneratorExit:
            raise
        except BaseException as error:
            resume, value = steps.throw, error


def _await_on_own_loop(awaitable: Awaitable[T]) -> T:
    """On another thread, since this one may have a loop running, as in a notebook."""

    async def wait() -> T:
        return await awaitable

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, lambda: asyncio.run(wait())).result()


async def _invoke(function: Callable[[], Any]) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function()
    value = await asyncio.to_thread(_call, function)
    return await value if inspect.isawaitable(value) else value


def _call(function: Callable[[], T]) -> T:
    try:
        return function()
    except StopIteration as error:  # a future cannot carry it, and would never finish
        raise RuntimeError("StopIteration") from error


async def _to_its_end(function: Callable[[], T]) -> T:
    """A write must not outlive its run's claim, so a cancelled task still waits for it."""
    future = asyncio.get_running_loop().run_in_executor(None, copy_context().run, function)
    cancelled = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled from future.exception()
    return future.result()
