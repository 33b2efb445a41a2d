"""A small agent loop. Only a whole reply enters the journal, so every step can be resumed."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from contextkeel.errors import SettingsError
from contextkeel.jsonio import Json, as_text, loads
from contextkeel.runs import wire
from contextkeel.runs.drivers import RunSteps, doing
from contextkeel.runs.errors import RunError
from contextkeel.runs.events import ReplySaved, ReplyStarted
from contextkeel.runs.ledger import settle_calls
from contextkeel.runs.model_calls import ModelCalls
from contextkeel.runs.open_run import OpenRun
from contextkeel.runs.task import Task
from contextkeel.runs.tools import Tool
from contextkeel.runs.wire import JudgedReply, Unusable

Wrap = Callable[[Any], Any]


class Loop:
    def __init__(self, run: OpenRun, task: Task, tools: Mapping[str, Tool], wrap: Wrap | None, streams: bool) -> None:
        self._run, self._progress, self._task, self._tools, self._streams = run, run.progress, task, tools, streams
        self._format = format = task.format(run.progress)
        if unfit := [name for name in format.fields_unfit_for_runs if task.options.get(name)]:
            raise SettingsError(f"A run keeps the history, and streams by run.stream, so it cannot take {unfit[0]}.")
        self._acts_remotely = format.acts_on_server(task.options)
        self._schemas = [format.tool_schema(each.name, each.description, each.parameters) for each in tools.values()]
        self._answer_schema = task.answer_type and task.answer_type.model_json_schema()
        client = wrap(task.client) if wrap else task.client
        self._model = ModelCalls(format, client, task.sdk_options, is_protected=bool(wrap))

    def complete(self) -> RunSteps[Any]:
        if entries := self._task.entries(self._progress, self._format.name):
            yield from self._run.record(*entries)
        while self._progress.answer is None:
            yield from settle_calls(self._run, self._tools)
            if limit := self._task.limit_reached(self._progress):
                yield from self._stop(f"it reached {limit}, so it needs a higher max_steps.")
            reply = yield from self._whole_reply()
            yield from self._record({"kind": "reply", "messages": reply.messages, "answer": reply.answer})
            if reply.answer is not None:
                self._run.emit("run_finished")
            yield ReplySaved(self._progress.step, reply.text)
        try:
            return self._task.parsed(self._progress.answer)
        except ValueError as error:
            raise RunError(
                f"Run {self._progress.id!r} has an answer that does not fit response_format. {error}"
            ) from None

    def _whole_reply(self) -> RunSteps[JudgedReply]:
        reply = yield from self._ask(self._task.options)
        if reply.flaw and not self._acts_remotely and (options := self._second_try(reply.flaw)) is not None:
            reply = yield from self._ask(options, reply)
        if reply.flaw:
            advice = "Raise the cap, or ask for less with run.add." if reply.flaw is Unusable.CUT_OFF else reply.misfit
            yield from self._stop(f"the model's reply {reply.flaw}, and was not used. {advice}".strip())
        return reply

    def _second_try(self, flaw: Unusable) -> Json | None:
        if flaw is Unusable.CUT_OFF:
            return self._format.with_more_room(self._task.options)
        return self._task.options if flaw in (Unusable.HALF_WRITTEN, Unusable.EMPTY, Unusable.MISFIT) else None

    def _ask(self, options: Json, earlier: JudgedReply | None = None) -> RunSteps[JudgedReply]:
        if self._progress.asking:
            raise self._run.paused(None, "A request that allowed such tools got no whole reply.")
        yield ReplyStarted(step := self._progress.step + 1)
        request = yield from doing(partial(self._request, options, earlier))
        if self._acts_remotely:
            yield from self._record({"kind": "asking", "open": True})
        try:
            reply = yield from (self._model.streamed(request, step) if self._streams else self._model.whole(request))
        except Exception as error:
            status = self._format.status_of(error)
            if self._acts_remotely and status in range(400, 500) and status != 408:
                yield from self._record({"kind": "asking", "open": False})
            # A provider's message may quote the key, so the journal gets only the kind of error.
            why = f"the model call failed with {type(error).__name__}" + (f" (HTTP {status})." if status else ".")
            yield from self._record({"kind": "stopped", "reason": why})
            if self._progress.asking:
                raise self._run.paused(None, f"It got no reply: {why}") from error
            raise self._run.stopped(f"{why} {str(error)[:600].rstrip('.')}.") from error
        return self._checked(wire.judged(reply))

    def _checked(self, reply: JudgedReply) -> JudgedReply:
        try:
            if reply.answer is not None and not reply.flaw:
                self._task.parsed(reply.answer)
        except ValueError as error:
            return replace(reply, flaw=Unusable.MISFIT, misfit=f"{error}.")
        return reply

    def _request(self, options: Json, earlier: JudgedReply | None) -> Json:
        progress, format = self._progress, self._format
        request = format.new_request(self._task.model, progress.system, progress.messages, options)
        request = format.with_tools(request, self._schemas)
        if self._answer_schema:
            request = format.with_answer_schema(request, self._answer_schema)
        if earlier and earlier.misfit:
            correction = f"{earlier.misfit} Answer again, with only JSON of this schema: {as_text(self._answer_schema)}"
            request = format.continued(request, earlier.text, correction)
        return _sendable(request)

    def _record(self, entry: Json) -> RunSteps[None]:
        cuts, self._model.cuts = self._model.cuts, []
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
