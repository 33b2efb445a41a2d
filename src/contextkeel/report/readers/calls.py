"""Logs with a row for each call to a model. A tool's reader finds the parts of a call, and this puts them together."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from contextkeel.errors import InvalidRequest
from contextkeel.formats import FORMATS, format_of
from contextkeel.formats.parts import objects
from contextkeel.formats.reply import Stop
from contextkeel.formats.unlabelled import label_of, stated_role, why_unreadable
from contextkeel.jsonio import Json
from contextkeel.report.log import Caveats, Log, LoggedTurn, LoggedUsage, named
from contextkeel.report.readers import requests
from contextkeel.report.readers.fields import decoded, first, mapping, text, usage_of


@dataclass(frozen=True, kw_only=True)
class LoggedCall:
    request: Any = None  # a body, messages or a prompt, perhaps as JSON in a string
    reply: Any = None
    usage: LoggedUsage | None = None
    at: float | None = None
    model: str = ""
    system: str = ""
    tools: Any = None
    id: str = ""
    parent: str = ""
    trace: str = ""
    is_outer: bool = False  # a trace or an agent's step, which counts only where its own calls are not in the log
    left_out: str = ""  # why it cannot be counted, worded for `Caveats`


UNKNOWN_ROW = "Rows with a message but of an unknown type, which were passed over"
FAILED = "Calls that failed, and are not counted"
WITHOUT_MESSAGES = "Calls that were logged without their messages, and are not counted"
CLIPPED = "Calls whose messages are clipped or not valid JSON, and are not counted"


class CallReader:
    """One for all the files of a command, since exports overlap."""

    def __init__(self, format_name: str | None, caveats: Caveats) -> None:
        self._format_name, self._caveats = format_name, caveats
        self._seen, self._ids, self._parents, self._traces = set[object](), set[str](), set[str](), set[str]()
        self._outer: dict[str, Log] = {}
        self._billed_outer, self._holders = dict[tuple[str, str], str](), set[tuple[str, str]]()

    def read(self, place: str, calls: Iterable[LoggedCall]) -> Iterator[Log]:
        with named(place):
            for call in calls:
                request = decoded(call.request)
                self._holders.update([(call.trace, call.parent), (call.trace, call.trace)])
                if call.is_outer:
                    if call.usage and call.model and holds_messages(request):
                        self._billed_outer[call.trace, call.id] = place
                    self._keep_in_reserve(place, call, request)
                elif reason := call.left_out or _why_unusable(request):
                    self._caveats.add(reason, place)
                elif self._is_new(call, log := self._log(place, call, request)):
                    yield log

    def finish(self) -> Iterator[Log]:
        for (trace, id), place in self._billed_outer.items():
            if trace in self._traces and (trace, id) not in self._holders:  # so its usage is no sum of others'
                self._caveats.add("Rows with usage that are not marked as calls to a model, and are not counted", place)
        for log in (log for trace, log in self._outer.items() if trace not in self._traces):
            self._caveats.add("Traces without a row for any call, whose own messages are read instead", log.name)
            yield log

    def _keep_in_reserve(self, place: str, call: LoggedCall, request: Any) -> None:
        if call.left_out or call.trace in self._traces or not holds_messages(request):
            return
        log, trace = self._log(place, replace(call, usage=None), request), call.trace or place
        state = mapping(call.reply)  # a graph gives back the whole history
        if holds_messages(state) and len((whole := self._log(place, call, state)).messages) > len(log.messages):
            log = replace(whole, logged=(), reply=None)
        self._outer[trace] = max(self._outer.get(trace, log), log, key=lambda each: len(each.messages))

    def _is_new(self, call: LoggedCall, log: Log) -> bool:
        """A call within a call of the same length is one call that two libraries logged."""
        key = call.id, call.trace, call.at, len(log.messages)
        own, parent = (f"{call.trace} {id} {len(log.messages)}" for id in (call.id, call.parent))
        if call.id and (key in self._seen or own in self._parents or parent in self._ids):
            self._caveats.add("Calls that were logged twice, and count once", log.name)
            return False
        self._seen.add(key)
        self._ids.update([own] if call.id else ())
        self._parents.update([parent] if call.parent else ())
        self._traces.update([call.trace] if call.trace else ())
        return True

    def _log(self, place: str, call: LoggedCall, request: Any) -> Log:
        if isinstance(request, str):
            request = [FORMATS["chat"].user_message(request)]
        log = requests.log_of(place, [request] if requests.is_message(request) else request, self._format_name)
        body, reply = mapping(call.reply), _messages_of(decoded(call.reply))
        if not self._format_name and log.format.name == "chat" and not log.format.looks_like(log.request):
            log = replace(log, format=format_of(log.format.with_history(log.request, [*log.messages, *reply])))
        model = call.model or log.model or text(body, "model")
        log = replace(log, request=requests.with_setting(log, model=model, system=call.system, tools=call.tools))
        usage = call.usage or usage_of(first(body, "usage", "usage_metadata", "usageMetadata"))
        usage = usage or (usage_of(body) if "prompt_eval_count" in body else None)
        if not usage and stated_role(log.messages[-1]) == "assistant":  # a finished history, and no request
            return replace(log, is_bare=False)
        return replace(
            log,
            is_bare=False,
            logged=(LoggedTurn(len(log.messages), usage, call.at, model),),
            reply=() if any(why_unreadable(message, log.format) for message in reply) else tuple(reply),
        )


def holds_messages(value: object) -> bool:
    listed = decoded(first(value, "messages", "input", "contents")) if isinstance(value, dict) else value
    listed = listed[0] if isinstance(listed, list) and len(listed) == 1 and isinstance(listed[0], list) else listed
    return isinstance(listed, list) and any(map(requests.is_message, listed))


def _why_unusable(request: object) -> str:
    if isinstance(request, str) and request.lstrip('" \n').replace("\\", "").startswith(
        ("[{", '{"', "{'", "[\n", "{\n")
    ):
        return CLIPPED
    if request and (isinstance(request, str) or requests.is_message(request) or holds_messages(request)):
        return ""
    is_readable = request and requests.is_conversation(request) and (isinstance(request, dict) or objects(request))
    return "" if is_readable else WITHOUT_MESSAGES


def _messages_of(reply: Any) -> list[Json]:
    """A reply as it would go back into the history."""
    if isinstance(reply, dict) and not requests.is_message(reply):
        for format in FORMATS.values():
            if format.is_reply(reply) and (parsed := format.parse_reply(reply)).stop is not Stop.FAILED:
                return parsed.messages
    if isinstance(reply, str):
        return [FORMATS["chat"].assistant_message(reply)] if reply else []
    try:
        found = objects(requests.in_a_providers_form(reply if isinstance(reply, list) else [reply]))
    except InvalidRequest:
        return []
    if all(message.get("role") == "assistant" and "type" not in message for message in found):
        return found[:1]  # the first of several choices
    return found if all(label_of(message) not in (None, "user", "text") for message in found) else []
