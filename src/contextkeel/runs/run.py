"""The run that `keel.run` gives."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar

from contextkeel.errors import KeelError, SettingsError, StoreError
from contextkeel.events import Events
from contextkeel.jsonio import Json
from contextkeel.runs import changes, wire
from contextkeel.runs.drivers import RunSteps, adrive, doing, drive
from contextkeel.runs.errors import RunError
from contextkeel.runs.ledger import settle_calls
from contextkeel.runs.loop import Loop, Task
from contextkeel.runs.open_run import OpenRun
from contextkeel.runs.progress import RunCall
from contextkeel.runs.tools import Function, Tool, tool, tools_by_name
from contextkeel.stores import DurableStore, RunBusy, Store

T = TypeVar("T")
C = TypeVar("C")


class Run:
    """Opens or resumes in `with` or `async with`, and is the run's only writer until the block ends."""

    def __init__(
        self,
        id: str,
        *,
        store: Store,
        tools: Iterable[Function] = (),
        tenant: str = "",
        wrap: Callable[[Any], Any] = lambda client: client,
        events: Events | None = None,
    ) -> None:
        if not isinstance(id, str) or not id:
            raise SettingsError(f"A run's id must be a string that is not empty, not {id!r}.")
        if not isinstance(tools, Iterable):
            raise SettingsError("tools must be a list of functions.")
        if not isinstance(store, DurableStore):
            raise StoreError(f"A run needs a store that lasts, which a {type(store).__name__} is not.")
        self.id = id
        self._store, self._tenant, self._wrap, self._events = store, tenant, wrap, events or Events(None)
        self._functions = list(tools)
        self._opened: OpenRun | None = None
        self._busy = threading.Lock()

    def __enter__(self) -> Self:
        drive(self._open(None))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._close(error)

    async def __aenter__(self) -> Self:
        await adrive(self._open(threading.current_thread()))
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await adrive(doing(partial(self._close, error)))

    @property
    def messages(self) -> list[Json]:
        """The whole history, uncut. The list is a copy, but its messages are for reading only."""
        return list(self._run.progress.messages)

    @property
    def state(self) -> Json:
        """Your own JSON. Setting a key saves it, except on an event loop; other changes go with the next write."""
        return self._run.state

    @state.setter
    def state(self, values: Json) -> None:
        if not isinstance(values, dict):
            raise SettingsError(f"A run's state must be a dict, not a {type(values).__name__}.")
        self._run.state.replace(values)

    @property
    def step(self) -> int:
        return self._run.progress.step

    @property
    def answer(self) -> str | None:
        return self._run.progress.answer

    @property
    def calls(self) -> list[RunCall]:
        """The newest reply's calls, until all of them have a result."""
        return [replace(call) for call in self._run.progress.calls]

    def complete(
        self,
        client: Any,
        *,
        model: str,
        prompt: str | None = None,
        system: str | None = None,
        max_steps: int = 500,
        api: str | None = None,
        **options: Any,
    ) -> str:
        """Go on until the model answers. `api="responses"` picks that API; `options` go into each request."""
        task = Task(
            client=client, model=model, prompt=prompt, system=system, max_steps=max_steps, api=api, options=options
        )
        if task.is_async:
            raise SettingsError("An async client needs `await run.acomplete(...)`.")
        return drive(self._alone(self._complete(task)))

    async def acomplete(
        self,
        client: Any,
        *,
        model: str,
        prompt: str | None = None,
        system: str | None = None,
        max_steps: int = 500,
        api: str | None = None,
        **options: Any,
    ) -> str:
        task = Task(
            client=client, model=model, prompt=prompt, system=system, max_steps=max_steps, api=api, options=options
        )
        return await adrive(self._alone(self._complete(task)))

    def add(self, *messages: Any) -> None:
        """Record messages, lists of them, an SDK's whole response, or text from the user, in one write."""
        drive(self._alone(self._change(changes.adding, messages)))

    async def aadd(self, *messages: Any) -> None:
        await adrive(self._alone(self._change(changes.adding, messages)))

    def call_tools(self) -> list[Json]:
        """Run the newest reply's unfinished calls through the ledger. Gives the messages that this added."""
        return drive(self._alone(self._call_tools()))

    async def acall_tools(self) -> list[Json]:
        return await adrive(self._alone(self._call_tools()))

    def resolve(self, result: object = None, *, failed: bool = False, retry: bool = False) -> None:
        """Settle the call of unknown outcome: give its `result`, say how it `failed`, or let it run again."""
        drive(self._alone(self._change(changes.resolving, result, failed, retry)))

    async def aresolve(self, result: object = None, *, failed: bool = False, retry: bool = False) -> None:
        await adrive(self._alone(self._change(changes.resolving, result, failed, retry)))

    def save(self) -> None:
        """Save changes to the state now."""
        self._run.write()

    async def asave(self) -> None:
        await adrive(self._run.record())

    def tool_schemas(self, api: str = "chat") -> list[Json]:
        """The tools, and `recall`, as a request in the format `api` lists them."""
        format = wire.format_named(api)
        return [format.tool_schema(each.name, each.description, each.parameters) for each in self._tools.values()]

    def wrap(self, client: C) -> C:
        """Like `keel.wrap`, with cuts kept in this run's store."""
        wrapped: C = self._wrap(client)
        return wrapped

    @cached_property
    def _tools(self) -> dict[str, Tool]:
        from contextkeel.compaction.recall import recall

        tools = tools_by_name(function for function in self._functions if function is not recall)
        tools.setdefault("recall", Tool(tool(recall, idempotent=True)))
        return tools

    @property
    def _run(self) -> OpenRun:
        if self._opened is None:
            raise RunError(f"Run {self.id!r} is not open. Use `with keel.run(...) as run:`, or `async with`.")
        return self._opened

    def _open(self, loop_thread: threading.Thread | None) -> RunSteps[None]:
        if self._opened and not self._opened.is_closed:
            raise RunBusy(f"Run {self.id!r} is already open.")
        self._opened = None
        try:
            yield from doing(partial(self._claim, loop_thread))
        except BaseException as error:
            if self._opened:  # cancelled while it opened
                yield from doing(partial(self._close, error))
            raise
        if self._run.progress.messages:
            self._run.emit("run_resumed")

    def _claim(self, loop_thread: threading.Thread | None) -> None:
        if self._functions:
            self.tool_schemas()  # a faulty tool is refused before anything is written
        self._opened = OpenRun(self._store, self._tenant, self.id, self._events, loop_thread)

    def _close(self, earlier_error: BaseException | None) -> None:
        try:
            self._run.close()
        except KeelError:
            if not earlier_error:
                raise

    def _alone(self, steps: RunSteps[T]) -> RunSteps[T]:
        self._run.require_writable()
        if not self._busy.acquire(blocking=False):
            raise RunBusy(f"Run {self.id!r} is in the middle of another call.")
        try:
            return (yield from steps)
        finally:
            self._busy.release()

    def _complete(self, task: Task) -> RunSteps[str]:
        loop = yield from doing(lambda: Loop(self._run, task, self._tools, self._wrap))
        return (yield from loop.complete())

    def _change(self, make_entries: Callable[..., list[Json]], *arguments: Any) -> RunSteps[None]:
        yield from self._run.record(*make_entries(self._run.progress, *arguments))

    def _call_tools(self) -> RunSteps[list[Json]]:
        before = len(self._run.progress.messages)
        yield from settle_calls(self._run, self._tools)
        return self._run.progress.messages[before:]
