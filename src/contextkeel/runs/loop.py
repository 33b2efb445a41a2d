"""A small agent loop. Only a whole reply enters the journal, so every step can be resumed."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import msgspec

from contextkeel.errors import SettingsError
from contextkeel.events import Event, overhearing
from contextkeel.formats import Format
from contextkeel.formats.unlabelled import user_message
from contextkeel.jsonio import Json, dumps, loads
from contextkeel.runs import wire
from contextkeel.runs.drivers import Invoke, RunSteps, doing
from contextkeel.runs.errors import RunError
from contextkeel.runs.ledger import settle_calls
from contextkeel.runs.open_run import OpenRun
from contextkeel.runs.progress import Progress
from contextkeel.runs.tools import Tool
from contextkeel.runs.wire import JudgedReply, Unusable
from contextkeel.stores.base import digest

_SDK_OPTIONS = {"timeout", "extra_headers", "extra_query"}


@dataclass(frozen=True, kw_only=True)
class Task:
    client: Any
    model: str
    prompt: str | None
    system: str | None
    max_steps: int
    api: str | None
    options: Json

    def __post_init__(self) -> None:
        if not isinstance(self.model, str) or not self.model:
            raise SettingsError("model must be a model's name.")
        if not isinstance(self.prompt, str | None) or not isinstance(self.system, str | None):
            raise SettingsError("prompt and system must be text. Give other content to run.add.")
        if self.prompt is not None and not self.prompt.strip():
            raise SettingsError("prompt is empty.")
        if type(self.max_steps) is not int or self.max_steps < 1:
            raise SettingsError(f"max_steps must be a whole number above 0, not {self.max_steps!r}.")

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(getattr(self.client, "post", None))

    def body_options(self) -> Json:
        options = {name: value for name, value in self.options.items() if name not in {*_SDK_OPTIONS, "extra_body"}}
        try:
            return dict(loads(dumps({**options, **(self.options.get("extra_body") or {})})))
        except TypeError as error:
            raise SettingsError(f"The options of complete go into the request, but {error}.") from None

    def format(self, progress: Progress) -> Format:
        spoken = wire.spoken_by(self.client)
        format = wire.format_named(self.api or (progress.api if progress.api in spoken else None) or spoken[0])
        if format.name not in spoken:
            raise SettingsError(f"A {type(self.client).__name__} client cannot use api={format.name!r}.")
        if progress.step and progress.api not in (None, format.name):
            raise RunError(f"Run {progress.id!r} is in the {progress.api} format, and cannot go on in {format.name}.")
        return format

    def entries(self, progress: Progress, api: str) -> list[Json]:
        """What this call adds to the journal: nothing, when it only resumes."""
        texts = {"prompt": self.prompt, "system": self.system}
        given = {**progress.given, **{name: digest(text) for name, text in texts.items() if text is not None}}
        new = {name for name in given if given[name] != progress.given.get(name)}
        self._refuse_to_ignore(progress, new)
        if not new and (progress.answer is not None or (progress.api, progress.model) == (api, self.model)):
            return []
        system = self.system if "system" in new else progress.system
        task = {"kind": "task", "api": api, "model": self.model, "system": system, "given": given}
        if self.prompt and "prompt" in new:
            return [task, {"kind": "messages", "messages": [user_message(self.prompt)]}]
        return [task]

    def _refuse_to_ignore(self, progress: Progress, new: set[str]) -> None:
        ways = "Use a new run id, or leave it out to resume. To give this run a further instruction, use run.add."
        if "prompt" in new and "prompt" in progress.given:
            raise RunError(f"Run {progress.id!r} was started with a different prompt. {ways}")
        if new == {"system"} and progress.answer is not None:
            raise RunError(f"Run {progress.id!r} was finished under a different system prompt. {ways}")
        if self.prompt is None and not progress.messages:
            raise RunError(f"Run {progress.id!r} is new, so it needs a prompt.")


class Loop:
    def __init__(self, run: OpenRun, task: Task, tools: Mapping[str, Tool], wrap: Callable[[Any], Any]) -> None:
        self._run, self._progress, self._task, self._tools = run, run.progress, task, tools
        self._format = format = task.format(run.progress)
        self._options = task.body_options()
        if unfit := [name for name in format.fields_unfit_for_runs if self._options.get(name)]:
            raise SettingsError(f"A run keeps the history and reads whole replies, so it cannot take {unfit[0]}.")
        self._acts_remotely = format.acts_on_server(self._options)
        self._schemas = [format.tool_schema(each.name, each.description, each.parameters) for each in tools.values()]
        create = attrgetter(format.sdk_resource)(wrap(task.client)).with_raw_response.create
        self._create = partial(create, **{name: task.options[name] for name in task.options.keys() & _SDK_OPTIONS})
        self._cuts: list[Json] = []

    def complete(self) -> RunSteps[str]:
        if entries := self._task.entries(self._progress, self._format.name):
            yield from self._run.record(*entries)
        while self._progress.answer is None:
            yield from settle_calls(self._run, self._tools)
            if self._progress.step >= self._task.max_steps:
                yield from self._stop(f"it reached max_steps={self._task.max_steps}, so it needs a higher limit.")
            reply = yield from self._whole_reply()
            yield from self._record({"kind": "reply", "messages": reply.messages, "answer": reply.answer})
            if reply.answer is not None:
                self._run.emit("run_finished")
        return self._progress.answer

    def _whole_reply(self) -> RunSteps[JudgedReply]:
        reply = yield from self._ask(self._options)
        if reply.flaw and not self._acts_remotely and (options := self._second_try(reply.flaw)) is not None:
            reply = yield from self._ask(options)
        if reply.flaw:
            advice = " Raise the cap, or ask for less with run.add." if reply.flaw is Unusable.CUT_OFF else ""
            yield from self._stop(f"the model's reply {reply.flaw}, and was not used.{advice}")
        return reply

    def _second_try(self, flaw: Unusable) -> Json | None:
        if flaw is Unusable.CUT_OFF:
            return self._format.with_more_room(self._options)
        return self._options if flaw in (Unusable.HALF_WRITTEN, Unusable.EMPTY) else None

    def _ask(self, options: Json) -> RunSteps[JudgedReply]:
        if self._progress.asking:
            raise self._run.paused(None, "A request that allowed such tools got no whole reply.")
        arguments = yield from doing(partial(self._sdk_arguments, options))
        if self._acts_remotely:
            yield from self._record({"kind": "asking", "open": True})
        try:
            return wire.judged(self._format.parse_reply((yield from self._send(arguments))))
        except Exception as error:
            status = getattr(error, "status_code", None)
            if self._acts_remotely and status in range(400, 500) and status != 408:
                yield from self._record({"kind": "asking", "open": False})
            # A provider's message may quote the key, so the journal gets only the kind of error.
            why = f"the model call failed with {type(error).__name__}" + (f" (HTTP {status})." if status else ".")
            yield from self._record({"kind": "stopped", "reason": why})
            if self._progress.asking:
                raise self._run.paused(None, f"It got no reply: {why}") from error
            raise self._run.stopped(f"{why} {str(error)[:600].rstrip('.')}.") from error

    def _sdk_arguments(self, options: Json) -> Json:
        progress = self._progress
        request = self._format.new_request(self._task.model, progress.system, progress.messages, options)
        return self._format.sdk_arguments(_sendable(self._format.with_tools(request, self._schemas)))

    def _send(self, arguments: Json) -> RunSteps[Any]:
        async def send_async() -> Any:
            return await self._create(**arguments)

        token = overhearing.set(self._note_cut)
        try:
            response = yield Invoke(send_async if self._task.is_async else partial(self._create, **arguments))
        finally:
            overhearing.reset(token)
        return response.http_response.content

    def _note_cut(self, event: Event) -> None:
        if event.kind == "cut":
            data = {name: value for name, value in event.data.items() if isinstance(value, str | int | float)}
            self._cuts.append({"kind": "cut", "data": data})

    def _record(self, entry: Json) -> RunSteps[None]:
        cuts, self._cuts = self._cuts, []
        yield from self._run.record(*cuts, entry)

    def _stop(self, why: str) -> RunSteps[None]:
        yield from self._record({"kind": "stopped", "reason": why})
        raise self._run.stopped(why)


def _sendable(request: Json) -> Json:
    """The journal keeps half of a surrogate pair as it is, but no SDK can send one."""
    try:
        msgspec.json.encode(request)
    except UnicodeEncodeError:
        text = json.dumps(request, ensure_ascii=False).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        request = loads(text)
    return request
