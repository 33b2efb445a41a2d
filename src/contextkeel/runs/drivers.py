"""The ledger and the loop are generators. These two drivers run them, with or without an event loop."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable, Collection, Generator
from concurrent import futures
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

from contextkeel.effects import Work
from contextkeel.runs.events import RunEvent

T = TypeVar("T")
_MOST_THREADS = 1024


@dataclass(frozen=True, slots=True)
class Invoke:
    """Call a tool or a client, sync or async. Unlike `Work`, it is not waited for when the task is cancelled."""

    function: Callable[[], Any]


@dataclass(frozen=True, slots=True)
class Start:
    """Like `Invoke`, but gives a future at once."""

    function: Callable[[], Any]


@dataclass(frozen=True, slots=True)
class FirstOf:
    """Wait until one of these futures is done."""

    futures: Collection[Any]


Effect = Work | Invoke | Start | FirstOf | RunEvent
RunSteps = Generator[Effect, Any, T]


class _Abandoned(BaseException):
    """Unlike `GeneratorExit`, it lets the steps yield the effects that clean up."""


def doing(function: Callable[[], T]) -> RunSteps[T]:
    result: T = yield Work(function)
    return result


def next_event(steps: RunSteps[Any], error: BaseException | None = None) -> RunSteps[RunEvent | None]:
    """Go on with `steps` as far as their next event, or their end."""
    resume: Callable[[Any], Effect] = steps.throw if error else steps.send
    value: Any = error
    while True:
        try:
            effect = resume(value)
        except StopIteration:
            return None
        if isinstance(effect, RunEvent):
            return effect
        try:
            resume, value = steps.send, (yield effect)
        except GeneratorExit:
            raise
        except BaseException as failure:
            resume, value = steps.throw, failure


def abandon(steps: RunSteps[Any]) -> RunSteps[None]:
    with suppress(_Abandoned):
        yield from next_event(steps, _Abandoned())


def drive(steps: RunSteps[T]) -> T:
    resume: Callable[[Any], Effect] = steps.send
    value: Any = None
    while True:
        try:
            effect = resume(value)
        except StopIteration as finished:
            result: T = finished.value
            return result
        try:
            resume, value = steps.send, _perform(effect)
        except BaseException as error:
            resume, value = steps.throw, error


async def adrive(steps: RunSteps[T]) -> T:
    resume: Callable[[Any], Effect] = steps.send
    value: Any = None
    while True:
        try:
            effect = resume(value)
        except StopIteration as finished:
            result: T = finished.value
            return result
        try:
            resume, value = steps.send, await _aperform(effect)
        except GeneratorExit:
            raise
        except BaseException as error:
            resume, value = steps.throw, error


def _perform(effect: Effect) -> Any:
    match effect:
        case Work() | Invoke():
            return _call_and_wait(effect.function)
        case Start():
            return _on_a_thread(partial(_call_and_wait, effect.function))
        case FirstOf():
            return futures.wait(effect.futures, return_when=futures.FIRST_COMPLETED)


async def _aperform(effect: Effect) -> Any:
    match effect:
        case Work():
            return await _to_its_end(effect.function)
        case Invoke():
            return await _invoke(effect.function)
        case Start():
            return asyncio.create_task(_invoke(effect.function))
        case FirstOf():
            return await asyncio.wait(effect.futures, return_when=asyncio.FIRST_COMPLETED)


@cache
def _threads() -> futures.ThreadPoolExecutor:
    """Started as needed. In the event loop's small pool, a few slow tools would hold up every run's writes."""
    return futures.ThreadPoolExecutor(_MOST_THREADS, "contextkeel-run")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.cache_clear)


def _on_a_thread(function: Callable[[], T]) -> futures.Future[T]:
    return _threads().submit(copy_context().run, function)


def _call_and_wait(function: Callable[[], Any]) -> Any:
    value = function()
    return _await_on_own_loop(value) if inspect.isawaitable(value) else value


def _await_on_own_loop(awaitable: Awaitable[T]) -> T:
    """On another thread, since this one may have a loop running, as in a notebook."""

    async def wait() -> T:
        return await awaitable

    with futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, lambda: asyncio.run(wait())).result()


async def _invoke(function: Callable[[], Any]) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function()
    value = await asyncio.wrap_future(_on_a_thread(partial(_call, function)))
    return await value if inspect.isawaitable(value) else value


def _call(function: Callable[[], T]) -> T:
    try:
        return function()
    except StopIteration as error:  # a future cannot carry it, and would never finish
        raise RuntimeError("StopIteration") from error


async def _to_its_end(function: Callable[[], T]) -> T:
    """A write must not outlive its run's claim, so a cancelled task still waits for it."""
    future, done, loop = _on_a_thread(function), asyncio.Event(), asyncio.get_running_loop()
    future.add_done_callback(lambda _: loop.call_soon_threadsafe(done.set))  # cheaper than wrap_future and wait
    cancelled = None
    while not done.is_set():
        try:
            await done.wait()
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled from future.exception()
    return future.result()
