"""OpenAI's Responses."""

from collections.abc import Callable, Collection, Iterator, Mapping
from uuid import uuid4

from contextkeel.formats import parts, schemas
from contextkeel.formats.base import FOREIGN_REASONING, VALID_ARGUMENTS, Format
from contextkeel.formats.entry import Entry, ToolCall
from contextkeel.formats.files import EncodedFile
from contextkeel.formats.parts import as_valid_arguments, objects, string, text_of
from contextkeel.formats.reply import Dropped, ModelReply, Stop, Usage, count
from contextkeel.formats.responses import items
from contextkeel.formats.responses.items import (
    ASYNC,
    CHANGING_TOOLS,
    TEXT_OUTPUTS,
    is_client_call,
    kind_of,
    tools_added_by,
)
from contextkeel.formats.responses.stream import ResponsesParser, ResponsesSplice, events_of
from contextkeel.formats.stream import StreamEvent
from contextkeel.jsonio import Json, without

_HOLD_NO_TEXT = ("computer_call_output", "mcp_approval_response", "tool_search_output")
_FIELDS_OF_A_FAILURE: dict[str, Json] = {
    "apply_patch_call": {"status": "failed"},
    "tool_search_call": {"type": "tool_search_output", "execution": "client", "tools": []},
    "video_read_call": {"execution": "client", "status": "completed"},
}
_TIED_TO_REASONING = ("function_call", "custom_tool_call", "message")
_QUIRK_BY_WORDING = {FOREIGN_REASONING: r"encrypted.content|\brs_|type reasoning|required reasoning item"}


class Responses(Format):
    name, endpoint, sdk_resource = "responses", "/responses", "responses"
    parser, splice = ResponsesParser, ResponsesSplice
    history_field = "input"
    system_field = "instructions"
    output_cap_fields = ("max_output_tokens",)
    schema_fields = ("tools", "text")
    quirk_by_wording = _QUIRK_BY_WORDING
    fields_unfit_for_notes = (
        *("stream", "stream_options", "text", "tool_choice", "background", "metadata", "context_management"),
        *("include", "top_logprobs", "background_options", "multi_agent"),
    )
    fields_unfit_for_runs = (*Format.fields_unfit_for_runs, "background", "previous_response_id", "conversation")
    harmless_tools = (
        *("function", "custom", "namespace", "computer", "local_shell", "apply_patch", "shell"),
        *("web_search", "file_search", "tool_search", "clock", "video_read"),
    )
    client_tools = ("function", "custom", "namespace", "local_shell", "apply_patch")
    text_type = "input_text"
    reply_spans_messages = results_may_come_late = True

    def looks_like(self, request: Json) -> bool:
        return "messages" not in request and bool(request.keys() & {"input", "previous_response_id", "conversation"})

    def tools(self, request: Json) -> list[Json]:
        added = [tool for item in objects(request.get("input")) for tool in tools_added_by(item)]
        return [*super().tools(request), *added]

    def tool_schema(self, name: str, description: str, parameters: Json) -> Json:
        # Strict mode, the default here, allows no optional parameter.
        return {"type": "function", "name": name, "description": description, "parameters": parameters, "strict": False}

    def with_one_more_tool(self, request: Json, schema: Json) -> Json:
        """A client that defines its tools in the history may be using a model that takes no others."""
        if request.get("tools"):
            return super().with_one_more_tool(request, schema)
        history = self.history(request)
        at = next((n for n, item in enumerate(history) if self.read(item).role != "system"), len(history))
        added = {"type": "additional_tools", "role": "developer", "tools": [schema]}
        return self.with_history(request, [*history[:at], added, *history[at:]])

    def acts_on_server(self, request: Json) -> bool:
        """`previous_response_id` alone is safe: a second reply forks from the same point. A prompt hides its tools."""
        stored = any(request.get(name) for name in ("conversation", "background", "prompt"))
        return stored or any(map(_is_hosted_shell, self.tools(request))) or super().acts_on_server(request)

    def usage_is_comparable(self, request: Json) -> bool:
        added = request.get("prompt") or request.get("multi_agent")
        return not added and request.get("truncation") != "auto" and super().usage_is_comparable(request)

    def rechained(self, request: Json, new_id_of: Callable[[str], str | None]) -> Json:
        new_id = new_id_of(string(request.get("previous_response_id")))
        return {**request, "previous_response_id": new_id} if new_id else request

    def can_be_joined(self, request: Json) -> bool:
        """A client that chains responses would go on from the id of one that never finished."""
        return not request.get("previous_response_id")

    def wants_free_text(self, request: Json) -> bool:
        updates = [item for item in objects(request.get("input")) if item.get("type") == "configuration_update"]
        last: Json = next((holder["text"] for holder in reversed([request, *updates]) if holder.get("text")), {})
        return last.get("format") in (None, {"type": "text"})

    def read(self, message: Json) -> Entry:
        return items.read(message)

    def history(self, request: Json) -> list[Json]:
        if isinstance(text := request.get("input"), str):
            return [self.user_message(text)]
        if text is None and (self.history_is_on_server(request) or request.get("prompt")):
            return []
        return super().history(request)

    def history_is_on_server(self, request: Json) -> bool:
        given = request["input"] if isinstance(request.get("input"), list) else ()
        doubtful = (item for item in given if isinstance(item, dict) and "id" in item)
        references = (kind_of(item) == "item_reference" for item in doubtful)
        return bool(request.get("previous_response_id") or request.get("conversation")) or any(references)

    def leaves_calls_open(self, request: Json) -> bool:
        return any(item.get("async") for item in objects(request.get("input")))

    def reads_old_reasoning(self, request: Json) -> bool:
        """Newer models read it by default, and their usage then shows it."""
        return (request.get("reasoning") or {}).get("context") == "all_turns"

    def attachments(self, message: Json) -> list[Json]:
        return super().attachments({"content": message["output"]} if kind_of(message) in TEXT_OUTPUTS else message)

    def without_media(self, message: Json, drop: Iterator[bool]) -> Json:
        name = "output" if kind_of(message) in TEXT_OUTPUTS else "content"
        if name not in message:
            return message
        return {**message, name: parts.without_media(message[name], drop, self.text_type)}

    def result(self, call: ToolCall, text: str, *, failed: bool) -> Json:
        if call.kind == "mcp_approval_request":
            return {"type": "mcp_approval_response", "approval_request_id": call.id, "approve": False, "reason": text}
        if call.kind in (ASYNC, "computer_call"):  # one may stay open, and only a real screenshot answers the other
            return {}
        fields = {
            "type": f"{call.kind or 'function_call'}_output",
            "call_id": call.id,
            **_FIELDS_OF_A_FAILURE.get(call.kind, {}),
        }
        return self.with_results(fields | ({"id": call.id} if call.kind == "local_shell_call" else {}), {0: text})

    def with_results(self, message: Json, texts: Mapping[int, str]) -> Json:
        if message["type"] in _HOLD_NO_TEXT:
            return message
        if message["type"] == "shell_call_output":
            outcome = (message.get("output") or [{}])[-1].get("outcome") or {"type": "timeout"}
            return {**message, "output": [{"stdout": texts[0], "stderr": "", "outcome": outcome}]}
        return {**message, "output": parts.with_text(message.get("output"), texts[0], self.text_type)}

    def detach(self, messages: list[Json]) -> list[Json | None]:
        """A call's `id` ties it to the reasoning item before it, which a cut may have taken."""
        first = next((i for i, item in enumerate(messages) if kind_of(item) == "reasoning"), len(messages))
        return [
            without(item, "id")
            if i < first and kind_of(item) in ("function_call", "custom_tool_call") and "id" in item
            else item
            for i, item in enumerate(messages)
        ]

    def still_needed(self, carried: list[Json], *, opens_history: bool) -> list[Json]:
        return items.still_needed(carried)

    def new_request(self, model: str, system: str | None, history: list[Json], options: Json) -> Json:
        # A server that stores nothing cannot look reasoning up by its id.
        sealed = {"include": ["reasoning.encrypted_content"]} if options.get("store") is False else {}
        return super().new_request(model, system, history, sealed | options)

    def with_answer_schema(self, request: Json, schema: Json) -> Json:
        wanted = {"type": "json_schema", **schemas.named(schema)}
        return {**request, "text": {**(request.get("text") or {}), "format": wanted}}

    def file_part(self, file: EncodedFile) -> Json:
        if file.is_image:
            return {"type": "input_image", "image_url": file.url}
        return {"type": "input_file", "filename": file.name, "file_data": file.url}

    def join_with_files(self, results: list[Json], files: list[list[EncodedFile]]) -> list[Json]:
        return [
            {**result, "output": [{"type": self.text_type, "text": result["output"]}, *map(self.file_part, own)]}
            if own
            else result
            for result, own in zip(results, files, strict=True)
        ]

    def notes_request(self, request: Json, history: list[Json], output_tokens: int) -> Json:
        notes = {**super().notes_request(request, history, output_tokens), "store": False}
        if notes.get("prompt") or any(kind_of(item) in CHANGING_TOOLS for item in history):
            notes["tool_choice"] = "none"
        if options := notes.get("prompt_cache_options"):  # a request that only warms the cache gets no reply
            notes["prompt_cache_options"] = without(options, "prewarm")
        if verbosity := (request.get("text") or {}).get("verbosity"):  # it is part of the cached prefix
            notes["text"] = {"verbosity": verbosity}
        return notes

    def loses_reasoning(self, request: Json, message: Json) -> bool:
        return kind_of(message) == "reasoning" and not self.reads_old_reasoning(request)

    def asked_in_loop(self, result: Json, text: str, cache_mark: Json | None) -> list[Json]:
        return [result, {**self.user_message(text, (), cache_mark), "role": "developer"}]

    def assistant_message(self, text: str) -> Json:
        return {"type": "message", **super().assistant_message(text)}  # optional for OpenAI, but not for llama.cpp

    def quirks_of_fallback(self, model: str, primary_model: str, same_origin: bool) -> frozenset[str]:
        return frozenset(() if same_origin and model == primary_model else (FOREIGN_REASONING,))

    def adapted(self, request: Json, quirks: Collection[str]) -> Json:
        if not isinstance(history := request.get("input"), list):
            return request
        if FOREIGN_REASONING in quirks:
            kept = [item for item in history if item.get("type") != "reasoning"]
            history = [without(item, "id") if item.get("type") in _TIED_TO_REASONING else item for item in kept]
        if VALID_ARGUMENTS in quirks:
            history = [as_valid_arguments(item) if item.get("type") == "function_call" else item for item in history]
        return {**request, "input": history}

    def read_reply(self, body: Json) -> ModelReply:
        output, usage = objects(body.get("output")), body.get("usage") or {}
        messages = [item for item in output if item.get("type") == "message"]
        final = [message for message in messages if message.get("phase") != "commentary"] or messages
        cached = count((usage.get("input_tokens_details") or {}).get("cached_tokens"))
        total = count(usage.get("input_tokens"))
        return ModelReply(
            stop=_stop(body, output),
            messages=output,
            text="".join(text_of(message.get("content")) for message in final),
            calls=[items.read_call(item, Entry(role="assistant")) for item in output if is_client_call(item)],
            has_more=any(map(_has_more, output)),
            usage=Usage(total, count(usage.get("output_tokens")), cached) if total else None,
            id=string(body.get("id")),
            model=string(body.get("model")),
            stop_reason=string((body.get("incomplete_details") or {}).get("reason") or body.get("status")),
        )

    def is_reply(self, body: Json) -> bool:
        return body.get("object") == "response" or (isinstance(body.get("output"), list) and "type" not in body)

    def without_calls(self, payload: Json, dropped: Dropped) -> Json:
        if "response" in payload:
            return {**payload, "response": self.without_calls(payload["response"], dropped)}
        if "output" not in payload:
            return payload
        calls = [item for item in payload["output"] or () if is_client_call(item)]
        gone = [id(call) for position, call in enumerate(calls) if position in dropped.positions]
        return {**payload, "output": [item for item in payload["output"] or () if id(item) not in gone]}

    def opening_with(self, body: Json, text: str) -> Json:
        part = {"type": "output_text", "text": text, "annotations": []}
        said = {**self.assistant_message(text), "id": f"msg_{uuid4().hex}", "status": "completed", "content": [part]}
        first = next((item for item in body["output"] if item.get("type") == "message"), None)
        if first is None:
            return {**without(body, "output_text"), "output": [said, *body["output"]]}
        joined = {**first, "content": [part, *first["content"]]}
        return {
            **without(body, "output_text"),
            "output": [joined if item is first else item for item in body["output"]],
        }

    def moved_up(self, event: Json, blocks: int) -> Json:
        return {**event, "output_index": event["output_index"] - blocks} if "output_index" in event else event

    def payload_of(self, event: StreamEvent) -> Json:
        return {**({} if event.block is None else {"output_index": event.block}), **super().payload_of(event)}

    def events_of(self, body: Json) -> Iterator[Json]:
        return events_of(body)

    def error_frame(self, status: int, code: str, message: str) -> bytes:
        # The SDK types this event flat, but raises only on a nested `error`.
        flat = {"type": "error", "code": code, "message": message, "param": None}
        return self.frame(flat | self.error_body(status, code, message))


def _stop(body: Json, output: list[Json]) -> Stop:
    if (
        body.get("status") == "failed"
        or body.get("error")
        or ("output" not in body and body.get("object") != "response")
    ):
        return Stop.FAILED
    if body.get("status") == "incomplete":
        return (
            Stop.FILTERED if (body.get("incomplete_details") or {}).get("reason") == "content_filter" else Stop.CUT_OFF
        )
    written = [item for item in output if item.get("type") in ("message", "function_call")]
    if any(part.get("status") not in ("completed", None) for part in (body, *written)):
        return Stop.UNCLEAR
    refuses = any(part.get("type") == "refusal" for item in output for part in objects(item.get("content")))
    return Stop.FILTERED if refuses else Stop.FINISHED


def _has_more(item: Json) -> bool:
    if item.get("type") in ("reasoning", "message"):
        others = [part for part in objects(item.get("content")) if part.get("type") != "output_text"]
        return bool(item.get("summary")) or any(part.get("text", True) for part in others)
    return True


def _is_hosted_shell(tool: Json) -> bool:
    return tool.get("type") == "shell" and not items.runs_locally(tool)
