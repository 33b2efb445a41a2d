"""Run a reply's calls so that none takes effect twice unnoticed, or without its approval."""

import inspect
import uuid
from asyncio import CancelledError
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

from contextkeel.events import logger
from contextkeel.jsonio import Json, dumps, loads
from contextkeel.runs.arguments import Function
from contextkeel.runs.drivers import Effect, FirstOf, Invoke, RunSteps, Start
from contextkeel.runs.errors import RunError, ToolError
from contextkeel.runs.events import CallFinished, CallStarted
from contextkeel.runs.open_run import OpenRun
from contextkeel.runs.progress import RunCall
from contextkeel.runs.results import result_entries
from contextkeel.runs.tools import Tool
from contextkeel.stores.base import digest

_MOST_AT_ONCE = 32
_key: ContextVar[str] = ContextVar("idempotency_key")


def idempotency_key() -> str:
    """Inside a tool or its check: a UUID for this call, the same on every attempt and on every machine."""
    try:
        return _key.get()
    except LookupError:
        raise RunError("idempotency_key() works only inside a tool or check that a run has called.") from None


def settle_calls(run: OpenRun, tools: Mapping[str, Tool]) -> RunSteps[None]:
    while call := run.progress.next_call:
        if call.status == "awaiting approval":
            raise run.awaits_approval(call)
        if len(group := (yield from _may_go_together(run, tools))) > 1:
            yield from _side_by_side(run, tools, group)
            continue
        try:
            tool = _tool_for(call, tools)
        except ToolError as error:
            if call.status == "unknown":
                raise run.paused(call, f"The tool has changed since: {error}") from None
            if call.approval == "approved":
                raise RunError(
                    f"Run {run.progress.id!r} has an approved call that its tools cannot take. {error} "
                    "Open the run with that tool, or export and import it to decide anew."
                ) from None
            yield CallStarted(run.progress.step, call.copy())
            yield from _finish(run, call, result_entries(call, str(error), failed=True))
        else:
            yield from _settle(run, tool, call)


def _tool_for(call: RunCall, tools: Mapping[str, Tool]) -> Tool:
    """Raises `ToolError` unless there is one that takes the call's arguments."""
    if call.name not in tools:
        raise ToolError(f"There is no tool named {call.name!r}. The tools are: {', '.join(tools) or 'none'}.")
    _arguments(tools[call.name], call)
    return tools[call.name]


def _arguments(tool: Tool, call: RunCall) -> Json:
    """A fresh copy each time, since a tool may change what it is given."""
    return tool.bind(loads(dumps(call.arguments)))


def _finish(run: OpenRun, call: RunCall, entries: list[Json]) -> RunSteps[None]:
    step = run.progress.step
    yield from run.record(*entries)
    yield CallFinished(step, call.copy())


def _is_allowed(run: OpenRun, tool: Tool, call: RunCall) -> RunSteps[bool]:
    if call.approval == "approved" or isinstance(tool.needs_approval, bool):
        return call.approval == "approved" or not tool.needs_approval
    try:
        return not (yield from _invoke(run, tool.needs_approval, tool, call))
    except Exception as error:
        logger.warning(
            "needs_approval of the tool %s raised %s, so a person is asked.", tool.name, type(error).__name__
        )
        return False


def _may_go_together(run: OpenRun, tools: Mapping[str, Tool]) -> RunSteps[list[RunCall]]:
    """The next calls, up to one that must keep its place in the order."""
    unfinished, group = [call for call in run.progress.calls if call.status != "done"], []
    for call in unfinished[:_MOST_AT_ONCE] if len(unfinished) > 1 else ():
        try:
            tool = _tool_for(call, tools)
        except ToolError:
            break
        if not tool.parallel or call.status == "awaiting approval" or not (yield from _is_allowed(run, tool, call)):
            break
        group.append(call)
    return group


def _side_by_side(run: OpenRun, tools: Mapping[str, Tool], calls: list[RunCall]) -> RunSteps[None]:
    """Each result is recorded when it comes. Whatever is interrupted is safe to run again."""
    for call in calls:
        yield CallStarted(run.progress.step, call.copy())
    yield from run.record(*(_intent(run, call) for call in calls))
    running: dict[Any, RunCall] = {}
    try:
        for call in calls:
            running[(yield from _invoke(run, tools[call.name].function, tools[call.name], call, Start))] = call
        while running:
            yield FirstOf(list(running))
            for future in [future for future in running if future.done()]:
                call = running.pop(future)
                try:
                    entries = result_entries(call, future.result())
                except Exception as error:
                    entries = _failure(call, error)
                yield from _finish(run, call, entries)
    finally:
        for future in running:
            future.cancel()


def _settle(run: OpenRun, tool: Tool, call: RunCall) -> RunSteps[None]:
    """If the call raises and its check finds no effect, it gets one more attempt."""
    errors: list[Exception] = []
    if is_allowed := (yield from _is_allowed(run, tool, call)):
        yield CallStarted(run.progress.step, call.copy())
    while True:
        if call.status == "unknown" and not (tool.idempotent and is_allowed):
            found = yield from _check(run, tool, call, errors[-1] if errors else None)
            if found is not None:
                return (yield from _finish(run, call, result_entries(call, found)))
        if not is_allowed:
            return (yield from run.record({**_intent(run, call), "kind": "awaiting_approval"}))
        if len(errors) == 2:
            raise run.paused(call, f"It raised twice ({call.error}), and its check found nothing.") from errors[-1]
        try:
            entries = yield from _attempt(run, tool, call)
        except _Interrupted as interruption:
            errors.append(interruption.error)
        else:
            return (yield from _finish(run, call, entries))


class _Interrupted(Exception):
    """Keeps a tool's exceptions apart from the store's."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def _attempt(run: OpenRun, tool: Tool, call: RunCall) -> RunSteps[list[Json]]:
    is_first = call.status == "not started"
    try:
        yield from run.record(_intent(run, call))
    except CancelledError:  # as when a customer leaves on seeing `CallStarted`; nobody need look into that
        if is_first and call.status == "unknown":
            yield from run.record({"kind": "no_effect", "position": call.position})
        raise
    try:
        return result_entries(call, (yield from _invoke(run, tool.function, tool, call)))
    except Exception as error:
        if tool.idempotent or isinstance(error, ToolError):
            return _failure(call, error)
        yield from run.record(_interruption(call, error, may_be_running=False))
        raise _Interrupted(error) from None
    except (GeneratorExit, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as cancellation:  # it stops a coroutine, but not a thread
        on_thread = not inspect.iscoroutinefunction(tool.function) and run.is_async
        yield from run.record(_interruption(call, cancellation, may_be_running=on_thread))
        raise


def _check(run: OpenRun, tool: Tool, call: RunCall, cause: Exception | None) -> RunSteps[Any]:
    """The call's result, or `None` if it is safe to run again."""
    how = f"It was interrupted by {call.error}" if call.error else "It started, but no result was recorded"
    if not tool.check:
        raise run.paused(call, f"{how}, and it has no check and is not idempotent.") from cause
    try:
        found = yield from _invoke(run, tool.check, tool, call)
    except Exception as error:
        raise run.paused(call, f"{how}, and its check raised {_describe(error)}.") from error
    if found is False:
        raise run.paused(call, f"{how}, and its check gave False. A check gives None for no effect.") from cause
    if found is None and call.may_be_running:
        raise run.paused(call, "Its check found nothing, but whoever started it may still be running it.")
    return found


def _invoke(
    run: OpenRun, function: Function, tool: Tool, call: RunCall, how: Callable[[Function], Effect] = Invoke
) -> RunSteps[Any]:
    token = _key.set(_key_of(run, call))
    try:
        return (yield how(partial(function, **_arguments(tool, call))))
    finally:
        _key.reset(token)


def _key_of(run: OpenRun, call: RunCall) -> str:
    progress = run.progress
    return call.key or str(uuid.UUID(digest(f"{progress.nonce}/{progress.step}/{call.position}"), version=4))


def _intent(run: OpenRun, call: RunCall) -> Json:
    return {"kind": "intent", "position": call.position, "key": _key_of(run, call)}


def _failure(call: RunCall, error: Exception) -> list[Json]:
    text = (str(error) or "The tool failed.") if isinstance(error, ToolError) else _describe(error)
    return result_entries(call, text, failed=True)


def _interruption(call: RunCall, error: BaseException, *, may_be_running: bool) -> Json:
    return {
        "kind": "interrupted",
        "position": call.position,
        "error": _describe(error),
        "may_be_running": may_be_running,
    }


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000].removesuffix(": ")
