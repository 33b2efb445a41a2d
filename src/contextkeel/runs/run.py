"""The run that `keel.run` gives."""

import inspect
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from functools import cache, cached_property, partial
from typing import Any, Self, TypeVar, overload

from contextkeel.errors import KeelError, SettingsError, StoreError
from contextkeel.events import Events
from contextkeel.jsonio import Json
from contextkeel.runs import changes, wire
from contextkeel.runs.arguments import Function
from contextkeel.runs.drivers import RunSteps, abandon, adrive, doing, drive, next_event
from contextkeel.runs.errors import RunError, RunPaused, RunStopped
from contextkeel.runs.events import Finished, Paused, RunEvent
from contextkeel.runs.ledger import settle_calls
from contextkeel.runs.loop import Loop, Wrap
from contextkeel.runs.open_run import OpenRun
from contextkeel.runs.progress import RunCall
from contextkeel.runs.task import Task
from contextkeel.runs.tools import Tool, tool, tools_by_name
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
        wrap: Wrap | None = None,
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
        self._stream: RunSteps[None] | None = None  # the one that may go on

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
        return [call.copy() for call in self._run.progress.calls]

    @overload
    def complete(self, client: Any, *, model: str, response_format: type[T], **options: Any) -> T: ...
    @overload
    def complete(self, client: Any, *, model: str, **options: Any) -> str: ...
    def complete(self, client: Any, *, model: str, **options: Any) -> Any:
        """Go on until the model answers.

        Takes `prompt`, `system`, `max_steps`, `api`, and a Pydantic model as `response_format`. Other `options` go into
        each request.
        """
        task = _blocking(Task(client, model=model, **options), "await run.acomplete(...)")
        return drive(self._alone(self._complete(task, streams=False)))

    @overload
    async def acomplete(self, client: Any, *, model: str, response_format: type[T], **options: Any) -> T: ...
    @overload
    async def acomplete(self, client: Any, *, model: str, **options: Any) -> str: ...
    async def acomplete(self, client: Any, *, model: str, **options: Any) -> Any:
        return await adrive(self._alone(self._complete(Task(client, model=model, **options), streams=False)))

    def stream(self, client: Any, *, model: str, **options: Any) -> Generator[RunEvent, None, None]:
        """Like `complete`, but yields what happens. The last event is `Finished` or `Paused`."""
        steps = self._events_of(_blocking(Task(client, model=model, **options), "run.astream(...)"))
        try:
            while event := drive(self._alone(next_event(steps), stream=steps)):
                yield event
                if isinstance(event, Finished | Paused):  # the reader may have approved a call by now
                    return
        finally:
            drive(abandon(steps))

    async def astream(self, client: Any, *, model: str, **options: Any) -> AsyncGenerator[RunEvent, None]:
        steps = self._events_of(Task(client, model=model, **options))
        try:
            while event := await adrive(self._alone(next_event(steps), stream=steps)):
                yield event
                if isinstance(event, Finished | Paused):  # the reader may have approved a call by now
                    return
        finally:
            await adrive(abandon(steps))

    def add(self, *messages: Any, id: str | None = None) -> None:
        """Record messages, lists of them, an SDK's whole response, or text from the user, in one write.

        Nothing is added if the run has had this `id` before.
        """
        drive(self._alone(self._change(changes.adding, messages, id)))

    async def aadd(self, *messages: Any, id: str | None = None) -> None:
        await adrive(self._alone(self._change(changes.adding, messages, id)))

    def approve(self, call: RunCall | str | None = None) -> None:
        """Allow the call that awaits approval. With `call`, or its key, raises `RunError` if it is another by now."""
        drive(self._alone(self._change(changes.approving, call)))

    async def aapprove(self, call: RunCall | str | None = None) -> None:
        await adrive(self._alone(self._change(changes.approving, call)))

    def deny(self, reason: str = "", call: RunCall | str | None = None) -> None:
        """Refuse the call that awaits approval. The model reads the reason."""
        drive(self._alone(self._change(changes.denying, reason, call)))

    async def adeny(self, reason: str = "", call: RunCall | str | None = None) -> None:
        await adrive(self._alone(self._change(changes.denying, reason, call)))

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
        wrapped: C = self._wrap(client) if self._wrap else client
        return wrapped

    @cached_property
    def _tools(self) -> dict[str, Tool]:
        from contextkeel.compaction.recall import recall

        tools = tools_by_name(function for function in self._functions if function is not recall)
        tools.setdefault("recall", _recall_tool())
        return tools

    @property
    def _run(self) -> OpenRun:
        if self._opened is None:
            raise RunError(f"Run {self.id!r} is not open. Use `with keel.run(...) as run:`, or `async with`.")
        return self._opened

    def _open(self, loop_thread: threading.Thread | None) -> RunSteps[None]:
        if self._opened and not self._opened.is_closed:
            raise RunBusy(f"Run {self.id!r} is already open.")
        self._opened = self._stream = None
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

    def _alone(self, steps: RunSteps[T], stream: RunSteps[None] | None = None) -> RunSteps[T]:
        """A stream has the run only while it works, so one that is left unread is in nobody's way."""
        self._run.require_writable()
        if not self._busy.acquire(blocking=False):
            raise RunBusy(f"Run {self.id!r} is in the middle of another call.")
        try:
            if stream and stream is not self._stream and inspect.getgeneratorstate(stream) != inspect.GEN_CREATED:
                raise RunError(f"Run {self.id!r} was changed in the middle of this stream. Start another.")
            self._stream = stream
            return (yield from steps)
        finally:
            self._busy.release()

    def _complete(self, task: Task, *, streams: bool) -> RunSteps[Any]:
        loop = yield from doing(lambda: Loop(self._run, task, self._tools, self._wrap, streams))
        return (yield from loop.complete())

    def _events_of(self, task: Task) -> RunSteps[None]:
        try:
            answer = yield from self._complete(task, streams=True)
        except RunStopped:
            raise
        except RunPaused as pause:
            yield Paused(self.step, pause.call, pause.needs_approval, str(pause))
        else:
            yield Finished(self.step, answer)

    def _change(self, make_entries: Callable[..., list[Json]], *arguments: Any) -> RunSteps[None]:
        yield from self._run.record(*make_entries(self._run.progress, *arguments))

    def _call_tools(self) -> RunSteps[list[Json]]:
        before = len(self._run.progress.messages)
        yield from settle_calls(self._run, self._tools)
        return self._run.progress.messages[before:]


def _blocking(task: Task, instead: str) -> Task:
    if task.is_async:
        raise SettingsError(f"An async client needs `{instead}`.")
    return task


@cache
def _recall_tool() -> Tool:
    from contextkeel.compaction.recall import recall

    return Tool(tool(recall, idempotent=True))
