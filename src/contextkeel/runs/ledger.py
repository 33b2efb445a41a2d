"""Run a reply's calls, one after another, so that none takes effect twice unnoticed."""

import inspect
import uuid
from collections.abc import Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

from contextkeel.jsonio import Json, as_text, dumps, loads
from contextkeel.runs.drivers import Invoke, RunSteps
from contextkeel.runs.errors import RunError, ToolError
from contextkeel.runs.open_run import OpenRun
from contextkeel.runs.progress import RunCall
from contextkeel.runs.tools import Function, Tool
from contextkeel.stores.base import digest

_key: ContextVar[str] = ContextVar("idempotency_key")


def idempotency_key() -> str:
    """Inside a tool or its check: a UUID for this call, the same on every attempt and on every machine."""
    try:
        return _key.get()
    except LookupError:
        raise RunError("idempotency_key() works only inside a tool or check that a run has called.") from None


def result_entry(call: RunCall, value: object, *, failed: bool = False) -> Json:
    return {"kind": "result", "position": call.position, "text": _as_result(value), "failed": failed}


def settle_calls(run: OpenRun, tools: Mapping[str, Tool]) -> RunSteps[None]:
    while call := run.progress.next_call:
        try:
            tool = _tool_for(call, tools)
            _arguments(tool, call)
        except ToolError as error:
            if call.status == "unknown":
                raise run.paused(call, f"The tool has changed since: {error}") from None
            yield from run.record(result_entry(call, error, failed=True))
        else:
            yield from run.record((yield from _settle(run, tool, call)))


def _tool_for(call: RunCall, tools: Mapping[str, Tool]) -> Tool:
    if call.name not in tools:
        raise ToolError(f"There is no tool named {call.name!r}. The tools are: {', '.join(tools) or 'none'}.")
    return tools[call.name]


def _arguments(tool: Tool, call: RunCall) -> Json:
    """A fresh copy each time, since a tool may change what it is given."""
    return tool.bind(loads(dumps(call.arguments)))


def _settle(run: OpenRun, tool: Tool, call: RunCall) -> RunSteps[Json]:
    """The entry for the call's result. If it raises and its check finds no effect, it gets one more attempt."""
    errors: list[Exception] = []
    while True:
        if call.status == "unknown" and not tool.idempotent:
            found = yield from _check(run, tool, call, errors[-1] if errors else None)
            if found is not None:
                return result_entry(call, found)
        if len(errors) == 2:
            raise run.paused(call, f"It raised twice ({call.error}), and its check found nothing.") from errors[-1]
        try:
            return (yield from _attempt(run, tool, call))
        except _Interrupted as interruption:
            errors.append(interruption.error)


class _Interrupted(Exception):
    """Keeps a tool's exceptions apart from the store's."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def _attempt(run: OpenRun, tool: Tool, call: RunCall) -> RunSteps[Json]:
    yield from run.record({"kind": "intent", "position": call.position, "key": _key_of(run, call)})
    try:
        return result_entry(call, (yield from _invoke(run, tool.function, tool, call)))
    except ToolError as error:
        return result_entry(call, str(error) or "The tool failed.", failed=True)
    except Exception as error:
        if tool.idempotent:
            return result_entry(call, _describe(error), failed=True)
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


def _invoke(run: OpenRun, function: Function, tool: Tool, call: RunCall) -> RunSteps[Any]:
    token = _key.set(_key_of(run, call))
    try:
        return (yield Invoke(partial(function, **_arguments(tool, call))))
    finally:
        _key.reset(token)


def _key_of(run: OpenRun, call: RunCall) -> str:
    progress = run.progress
    return call.key or str(uuid.UUID(digest(f"{progress.nonce}/{progress.step}/{call.position}"), version=4))


def _interruption(call: RunCall, error: BaseException, *, may_be_running: bool) -> Json:
    return {
        "kind": "interrupted",
        "position": call.position,
        "error": _describe(error),
        "may_be_running": may_be_running,
    }


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000].removesuffix(": ")


def _as_result(value: object) -> str:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    try:
        return as_text(value)
    except (TypeError, ValueError, RecursionError):  # the effect has happened, so any text beats an error
        return str(value)
