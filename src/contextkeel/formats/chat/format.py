"""OpenAI's Chat Completions."""

from collections.abc import Collection, Iterator, Mapping

from contextkeel.errors import InvalidRequest
from contextkeel.formats import schemas, sse
from contextkeel.formats.base import Format
from contextkeel.formats.chat import quirks as known_quirks
from contextkeel.formats.chat.stream import FAILED, ChatParser, ChatSplice, events_of
from contextkeel.formats.entry import Entry, Role, ToolCall, ToolResult
from contextkeel.formats.parts import objects, paragraphs, read_parts, string, text_of, with_text
from contextkeel.formats.reply import Dropped, ModelReply, Stop, Usage, count
from contextkeel.jsonio import Json, without

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_PREFILL_FLAG_BY_HOST = {
    "api.moonshot.ai": "partial",
    "api.moonshot.cn": "partial",
    "dashscope.aliyuncs.com": "partial",
    "dashscope-intl.aliyuncs.com": "partial",
    "api.mistral.ai": "prefix",
}
_STOPS = {  # the gravest first
    **dict.fromkeys(FAILED, Stop.FAILED),
    **dict.fromkeys(("length", "model_length", "max_tokens", "model_context_window_exceeded"), Stop.CUT_OFF),
    **dict.fromkeys(("content_filter", "sensitive", "safety", "recitation", "guardrail_intervened"), Stop.FILTERED),
}
_NOT_MORE = ("role", "content", "tool_calls", "function_call", "name", "provider_specific_fields", "extra_content")


class Chat(Format):
    name, endpoint, sdk_resource = "chat", "/chat/completions", "chat.completions"
    quirks_of_servers = known_quirks.OF_SERVERS
    parser, splice = ChatParser, ChatSplice
    output_cap_fields = ("max_completion_tokens", "max_tokens")
    schema_fields = ("tools", "functions", "response_format")
    quirk_by_wording = known_quirks.BY_WORDING
    fields_unfit_for_notes = (
        *("stream", "stream_options", "n", "stop", "response_format", "tool_choice", "function_call", "prediction"),
        *("store", "metadata", "audio", "modalities", "web_search_options", "logprobs", "top_logprobs", "logit_bias"),
    )
    harmless_tools = ("function", "custom", "builtin_function", "web_search", "retrieval", "browser_search")

    def looks_like(self, request: Json) -> bool:
        messages = objects(request.get("messages"))
        is_led_by_system = bool(messages) and messages[0].get("role") == "system" and "system" not in request
        return is_led_by_system or any(m.get("role") in ("tool", "developer") or "tool_calls" in m for m in messages)

    def streamed(self, request: Json, *, with_usage: bool = True) -> Json:
        return {**request, "stream": True, **({"stream_options": {"include_usage": True}} if with_usage else {})}

    def tool_schema(self, name: str, description: str, parameters: Json) -> Json:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}

    def usage_is_comparable(self, request: Json) -> bool:
        rewritten = any(request.get(name) for name in ("web_search_options", "transforms", "plugins", "data_sources"))
        return not rewritten and request.get("n") in (None, 1) and super().usage_is_comparable(request)

    def can_be_joined(self, request: Json) -> bool:
        return request.get("n") in (None, 1)

    def wants_free_text(self, request: Json) -> bool:
        return request.get("response_format") in (None, {"type": "text"})

    def read(self, message: Json) -> Entry:
        if not isinstance(role := message.get("role"), str):
            raise InvalidRequest("it has no 'role'")
        entry = Entry(role=_ROLES.get(role, "assistant"))
        content = message.get("content")
        if entry.role == "tool":
            text = string(content) if isinstance(content, dict) else read_parts(content, entry, self.image_tokens)
            entry.results.append(ToolResult(string(message.get("tool_call_id" if role == "tool" else "name")), text))
            return entry
        entry.text = read_parts(content, entry, self.image_tokens) or string(message.get("refusal"))
        entry.unquoted += string(message.get("reasoning_content") or message.get("reasoning"))
        entry.name = string(message.get("name"))
        entry.unquoted += entry.name
        if entry.role == "assistant" and "</think>" in entry.text:  # many templates drop it from earlier turns
            entry.doubtful_text = entry.text.rpartition("</think>")[0]
        entry.calls = _calls_in(message)
        return entry

    def result(self, call: ToolCall, text: str, *, failed: bool) -> Json:
        if call.kind == "function":
            return {"role": "function", "name": call.name, "content": text}
        return {"role": "tool", "tool_call_id": call.id, "content": text}

    def with_results(self, message: Json, texts: Mapping[int, str]) -> Json:
        return {**message, "content": with_text(message.get("content"), texts[0], self.text_type)}

    def with_answer_schema(self, request: Json, schema: Json) -> Json:
        return {**request, "response_format": {"type": "json_schema", "json_schema": schemas.named(schema)}}

    def notes_request(self, request: Json, history: list[Json], output_tokens: int) -> Json:
        notes = super().notes_request(request, history, output_tokens)
        return {**notes, "function_call": "none"} if notes.get("functions") else notes

    def loses_reasoning(self, request: Json, message: Json) -> bool:
        has_field = any(message.get(name) for name in known_quirks.REASONING_FIELDS)
        return has_field or bool(self.read(message).doubtful_text)

    def continued(self, request: Json, text: str, instruction: str) -> Json:
        longer = super().continued(request, text, instruction)
        reasons = any("reasoning_content" in message for message in request["messages"])
        return known_quirks.adapted(longer, ["needs_reasoning"]) if reasons else longer

    def prefilled(self, request: Json, text: str, host: str) -> Json | None:
        if (flag := _PREFILL_FLAG_BY_HOST.get(host)) is None or request.get("enable_thinking"):
            return None
        return {**request, "messages": [*request["messages"], {"role": "assistant", "content": text, flag: True}]}

    def quirks_of_fallback(self, model: str, primary_model: str, same_origin: bool) -> frozenset[str]:
        return known_quirks.quirks_of_fallback(model, primary_model, same_origin)

    def adapted(self, request: Json, quirks: Collection[str]) -> Json:
        return known_quirks.adapted(request, quirks)

    def read_reply(self, body: Json) -> ModelReply:
        choices = objects(body.get("choices"))
        messages = [_to_send_back(choice.get("message") or {}) for choice in choices]
        reasons = [string(choice.get("finish_reason")) for choice in choices]
        calls = [call for message in messages for call in _calls_in(message)]
        stop = next((stop for reason, stop in _STOPS.items() if reason in map(str.lower, reasons)), Stop.FINISHED)
        if body.get("error") or not choices:
            stop = Stop.FAILED
        elif stop is Stop.FINISHED and messages[0].get("refusal"):
            stop = Stop.FILTERED
        elif stop is Stop.FINISHED and "tool_calls" in reasons and not calls:
            stop = Stop.UNCLEAR
        return ModelReply(
            stop=stop,
            messages=messages[:1],
            text=next(filter(None, (text_of(message["content"]) for message in messages)), ""),
            calls=calls,
            has_more=any(map(_has_more, messages)),
            usage=_read_usage(body.get("usage")),
            id=string(body.get("id")),
            model=string(body.get("model")),
            stop_reason=reasons[-1] if reasons else "",
        )

    def is_reply(self, body: Json) -> bool:
        return "choices" in body

    def without_calls(self, payload: Json, dropped: Dropped) -> Json:
        return {**payload, "choices": [_without_calls(choice, dropped) for choice in payload.get("choices") or ()]}

    def opening_with(self, body: Json, text: str) -> Json:
        choice = body["choices"][0]
        own = choice["message"].get("content")
        content = [{"type": "text", "text": text}, *own] if isinstance(own, list) else paragraphs(text, own or "")
        return {**body, "choices": [{**choice, "message": {**choice["message"], "content": content}}]}

    def frame(self, payload: Json) -> bytes:
        return sse.write(payload)

    def events_of(self, body: Json) -> Iterator[Json]:
        return events_of(body)


def _calls_in(message: Json) -> list[ToolCall]:
    calls = [_read_call(call) for call in message.get("tool_calls") or ()]
    if old_style := message.get("function_call"):
        calls.append(_read_call({"id": old_style.get("name"), "function": old_style})._replace(kind="function"))
    return calls


def _read_call(call: Json) -> ToolCall:
    inner = call.get("function") or call.get("custom") or {}
    arguments, kind = inner.get("arguments", inner.get("input")), "custom" if call.get("custom") else ""
    return ToolCall(string(call.get("id")), string(inner.get("name")), string(arguments), kind)


def _read_usage(usage: object) -> Usage | None:
    if not isinstance(usage, dict) or not (prompt := count(usage.get("prompt_tokens"))):
        return None
    details = usage.get("prompt_tokens_details") or {}
    cached = count(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens"))
    cached = cached or count(usage.get("cached_tokens") or usage.get("cache_read_input_tokens"))
    # Some gateways leave cached tokens out of the prompt's count.
    return Usage(prompt + cached * (cached > prompt), count(usage.get("completion_tokens")), cached)


def _has_more(message: Json) -> bool:
    return bool(objects(message["content"])) or any(value for name, value in message.items() if name not in _NOT_MORE)


def _to_send_back(message: Json) -> Json:
    """Unknown fields stay, since some servers need their reasoning back. An empty list of calls is refused."""
    kept = {name: value for name, value in message.items() if value not in (None, []) and name != "annotations"}
    if calls := objects(kept.get("tool_calls")):
        kept["tool_calls"] = [{**call, "id": call.get("id") or f"call_{index}"} for index, call in enumerate(calls)]
    return {"role": "assistant", "content": None, **kept}


def _without_calls(choice: Json, dropped: Dropped) -> Json:
    name = "delta" if "delta" in choice else "message"
    holder, kept = choice.get(name) or {}, []
    for call in objects(holder.get("tool_calls")):
        position = call.get("index") if name == "delta" else None  # later pieces of a call do not repeat its name
        if position not in dropped.positions and _read_call(call).name not in dropped.names:
            kept.append(
                call if position is None else {**call, "index": position - sum(p < position for p in dropped.positions)}
            )
    return {**choice, name: without(holder, "tool_calls", "function_call") | ({"tool_calls": kept} if kept else {})}
