"""The history of an OpenAI Responses request."""

from collections.abc import Iterator, Mapping

from contextkeel.dialects import parts
from contextkeel.dialects.base import Dialect
from contextkeel.dialects.entry import Call, Entry, Media, Result, Role
from contextkeel.dialects.parts import objects, read_parts, string, unsealed
from contextkeel.errors import InvalidRequest
from contextkeel.jsonio import Json, without

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_CHANGING_TOOLS = ("additional_tools", "configuration_update")
_LAST_ONE_COUNTS = ("compaction", "reasoning_deadline")
_TOOL_SEARCH = ("tool_search_call", "tool_search_output")
_RUN_BY_PROVIDER = ("program", "clock_call", "multi_agent_call")
_OUTPUT_FIELDS = ("output", "results", "outputs", "result", "tools", "error")
_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_HOLD_NO_TEXT = ("computer_call_output", "mcp_approval_response", "tool_search_output")
_ASYNC = "async"
_FIELDS_OF_A_FAILURE: dict[str, Json] = {
    "apply_patch_call": {"status": "failed"},
    "tool_search_call": {"type": "tool_search_output", "execution": "client", "tools": []},
    "video_read_call": {"execution": "client", "status": "completed"},
}
_BOOKKEEPING = ("type", "id", "call_id", "status", "name", "output", "result", "results", "outputs", "error")


class Responses(Dialect):
    name = "responses"
    history_field = "input"
    system_field = "instructions"
    output_cap_fields = ("max_output_tokens",)
    schema_fields = ("tools", "text")
    fields_unfit_for_notes = (
        *("stream", "stream_options", "text", "tool_choice", "background", "metadata", "context_management"),
        *("include", "top_logprobs", "background_options", "multi_agent"),
    )
    text_type = "input_text"
    reply_spans_messages = True
    results_may_come_late = True

    def history(self, request: Json) -> list[Json]:
        if isinstance(text := request.get("input"), str):
            return [self.user_message(text)]
        if text is None and (self.history_is_on_server(request) or request.get("prompt")):
            return []
        return super().history(request)

    def history_is_on_server(self, request: Json) -> bool:
        items = request["input"] if isinstance(request.get("input"), list) else ()
        references = (isinstance(item, dict) and _kind(item) == "item_reference" for item in items)
        return bool(request.get("previous_response_id") or request.get("conversation")) or any(references)

    def leaves_calls_open(self, request: Json) -> bool:
        return any(item.get("async") for item in objects(request.get("input")))

    def tools(self, request: Json) -> list[Json]:
        added = [tool for item in objects(request.get("input")) for tool in _tools_added_by(item)]
        return [*super().tools(request), *added]

    def read(self, message: Json) -> Entry:
        kind, entry = _kind(message), Entry(role="assistant")
        by_provider = message.get("execution") == "server" or kind.removesuffix("_output") in _RUN_BY_PROVIDER
        call_id = "" if by_provider else string(message.get("call_id") or _old_call_id(message))
        if kind == "message":
            if (role := _ROLES.get(string(message.get("role")))) is None:
                raise InvalidRequest("it has neither a 'type' nor a known 'role'")
            entry.role = role
            entry.text = read_parts(message.get("content"), entry, self.image_tokens)
        elif kind == "mcp_approval_response":
            entry.role = "tool"
            entry.results.append(Result(string(message.get("approval_request_id")), _details(message, entry)))
        elif kind.endswith("_output") and call_id:
            entry.role = "tool"
            entry.results.append(Result(call_id, self._output(message, entry)))
        elif call_id or kind == "mcp_approval_request":
            entry.calls.append(_read_call(message, entry))
        elif kind.endswith(("_call", "_output")) or by_provider:
            call = _read_call(message, entry)
            entry.hosted.append((call, Result(call.id, self._output(message, entry), bool(message.get("error")))))
        else:
            entry.unquoted = _details(message, entry)
            entry.needs_next, entry.carried = kind == "reasoning", kind in (*_CHANGING_TOOLS, *_LAST_ONE_COUNTS)
        entry.carried |= kind in _TOOL_SEARCH
        if kind in _CHANGING_TOOLS:
            entry.role = "system"
        entry.needs_previous = entry.role == "assistant" and _goes_on_with_earlier_work(message)
        return entry

    def _output(self, item: Json, entry: Entry) -> str:
        if item["type"] == "image_generation_call":
            entry.media.append(Media("image", self.image_tokens))
            return ""
        output = next((item[name] for name in _OUTPUT_FIELDS if item.get(name)), "")
        if isinstance(output, dict) and parts.is_media(output):
            return read_parts([output], entry, self.image_tokens)
        if item["type"] in _TEXT_OUTPUTS and isinstance(output, list):
            return read_parts(output, entry, self.image_tokens)
        return output if isinstance(output, str) else string(unsealed(output, entry))

    def result(self, call: Call, text: str) -> Json:
        if call.kind == "mcp_approval_request":
            return {"type": "mcp_approval_response", "approval_request_id": call.id, "approve": False, "reason": text}
        if call.kind in (_ASYNC, "computer_call"):  # one may stay open, and only a real screenshot answers the other
            return {}
        fields = {"type": f"{call.kind}_output", "call_id": call.id, **_FIELDS_OF_A_FAILURE.get(call.kind, {})}
        return self.with_results(fields | ({"id": call.id} if call.kind == "local_shell_call" else {}), {0: text})

    def with_results(self, message: Json, texts: Mapping[int, str]) -> Json:
        if message["type"] in _HOLD_NO_TEXT:
            return message
        if message["type"] == "shell_call_output":
            outcome = (message.get("output") or [{}])[-1].get("outcome") or {"type": "timeout"}
            return {**message, "output": [{"stdout": texts[0], "stderr": "", "outcome": outcome}]}
        return {**message, "output": parts.with_text(message.get("output"), texts[0], self.text_type)}

    def attachments(self, message: Json) -> list[Json]:
        return super().attachments({"content": message["output"]} if _kind(message) in _TEXT_OUTPUTS else message)

    def without_media(self, message: Json, drop: Iterator[bool]) -> Json:
        name = "output" if _kind(message) in _TEXT_OUTPUTS else "content"
        if name not in message:
            return message
        return {**message, name: parts.without_media(message[name], drop, self.text_type)}

    def detach(self, messages: list[Json]) -> list[Json | None]:
        """A call's `id` ties it to the reasoning item before it, which a cut may have taken."""
        first = next((i for i, item in enumerate(messages) if _kind(item) == "reasoning"), len(messages))
        return [
            without(item, "id")
            if i < first and _kind(item) in ("function_call", "custom_tool_call") and "id" in item
            else item
            for i, item in enumerate(messages)
        ]

    def still_needed(self, carried: list[Json], *, opens_history: bool) -> list[Json]:
        last = {_kind(item): item for item in carried}
        state = [
            i for i in carried if _kind(i) in _CHANGING_TOOLS or (_kind(i) in _LAST_ONE_COUNTS and i is last[_kind(i)])
        ]
        return [*state, *_searches_that_loaded_tools(carried)]

    def notes_request(self, request: Json, history: list[Json], output_tokens: int) -> Json:
        notes = {**super().notes_request(request, history, output_tokens), "store": False}
        if notes.get("prompt") or any(_kind(item) in _CHANGING_TOOLS for item in history):
            notes["tool_choice"] = "none"
        if options := notes.get("prompt_cache_options"):  # a request that only warms the cache gets no reply
            notes["prompt_cache_options"] = without(options, "prewarm")
        if verbosity := (request.get("text") or {}).get("verbosity"):  # it is part of the cached prefix
            notes["text"] = {"verbosity": verbosity}
        return notes


def _kind(item: Json) -> str:
    return string(item.get("type") or ("item_reference" if item.keys() <= {"id", "type"} and item else "message"))


def _searches_that_loaded_tools(items: list[Json]) -> Iterator[Json]:
    """Each call with its output, once. Their ids would tie them to reasoning that is cut."""
    calls, found = dict[str, Json](), list[Json]()
    for item in items:
        if _kind(item) == "tool_search_call":
            calls[string(item.get("call_id"))] = item
        elif _kind(item) == "tool_search_output" and any(tool not in found for tool in objects(item.get("tools"))):
            found += objects(item["tools"])
            call = calls.pop(string(item.get("call_id")), None)
            yield from (without(each, "id") for each in (call, item) if each)


def _old_call_id(item: Json) -> object:
    return item.get("id") if item.get("type") == "local_shell_call_output" else None


def _goes_on_with_earlier_work(item: Json) -> bool:
    by_program = (item.get("caller") or {}).get("type") == "program" or item.get("type") == "program_output"
    return by_program or item.get("type") == "tool_search_output" or bool(item.get("approval_request_id"))


def _tools_added_by(item: Json) -> list[Json]:
    tools = item.get("tools")
    if isinstance(tools, dict):
        return objects([each.get("definition") for name in ("add", "replace") for each in objects(tools.get(name))])
    return objects(tools)


def _details(item: Json, entry: Entry) -> str:
    return string(unsealed(without(item, *_BOOKKEEPING), entry))


def _read_call(item: Json, entry: Entry) -> Call:
    kind = _kind(item)
    arguments = item.get("arguments", item.get("input"))
    is_output = kind.endswith("_output")
    text = "" if is_output else _details(item, entry) if arguments is None else string(arguments)
    return Call(
        string(item.get("call_id") or item.get("id")),
        string(item.get("name") or kind),
        text,
        _ASYNC if item.get("async") else kind,
    )
