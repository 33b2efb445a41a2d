"""OpenTelemetry spans of calls to a model, as OTLP JSON or from an SDK's console exporter."""

from collections.abc import Iterator
from typing import Any

from contextkeel.formats.parts import objects, string
from contextkeel.jsonio import Json
from contextkeel.report.readers import langchain
from contextkeel.report.readers.calls import CLIPPED, FAILED, LoggedCall, holds_messages
from contextkeel.report.readers.fields import decoded, first, mapping, seconds, text, usage_of

_ASK_FOR_A_REPLY = ("chat", "text_completion", "generate_content", "completion", "llm")
_DEFAULT_LIMIT = 128  # attributes of a span
_NO_CONTENT = (
    "Spans that hold no messages, and are not counted. Have the instrumentation put them on its spans, "
    "as with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
)
_DROPPED = "Spans that lost messages to the SDK's limit, and are not counted. Raise OTEL_ATTRIBUTE_COUNT_LIMIT"
# The conventions' name first, then older ones and those of OpenLLMetry and OpenInference.
_USAGE = {
    "prompt_tokens": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    "output_tokens": ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    "cached_tokens": (
        *("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
        *("gen_ai.usage.details.cache_read_tokens", "llm.token_count.prompt_details.cache_read"),
    ),
    "cache_write_tokens": (
        *("gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_creation_input_tokens"),
        *("gen_ai.usage.details.cache_write_tokens", "llm.token_count.prompt_details.cache_write"),
    ),
}


def recognises(row: Json) -> bool:
    is_span = "attributes" in row and not {"context", "spanId", "span_id", "traceId"}.isdisjoint(row)
    return is_span or not {"resourceSpans", "resource_spans", "resourceLogs"}.isdisjoint(row)


def calls(row: Json) -> Iterator[LoggedCall]:
    scopes = (
        scope
        for resource in objects(first(row, "resourceSpans", "resource_spans"))
        for scope in objects(first(resource, "scopeSpans", "scope_spans", "instrumentationLibrarySpans"))
    )
    for span in [row] if "attributes" in row else [span for scope in scopes for span in objects(scope.get("spans"))]:
        yield from _call(span)


def _call(span: Json) -> Iterator[LoggedCall]:
    events = [(text(event, "name"), _attributes(event)) for event in objects(span.get("events"))]
    found = {name: value for _, held in events for name, value in held.items()} | _attributes(span)
    kind = text(found, "gen_ai.operation.name", "llm.request.type", "openinference.span.kind").lower()
    model = text(found, "gen_ai.request.model", "gen_ai.response.model", "llm.model_name")
    request, reply = _messages(found, events)
    if not (kind or model or request):
        return
    is_outer = bool(kind) and kind not in _ASK_FOR_A_REPLY
    usage = usage_of({name: first(found, *names) for name, names in _USAGE.items()})
    status, ids = mapping(span.get("status")), mapping(span.get("context")) or span
    has_failed = "error.type" in found or first(status, "code", "status_code") in (2, "2", "ERROR", "STATUS_CODE_ERROR")
    system = decoded(found.get("gen_ai.system_instructions"))
    tools = [decoded(mapping(tool.get("tool")).get("json_schema")) for tool in objects(_indexed(found, "llm.tools"))]
    yield LoggedCall(
        request=request,
        reply=reply,
        usage=usage,
        at=seconds(first(span, "startTimeUnixNano", "start_time_unix_nano", "start_time")),
        model=model,
        system="\n".join(string(part.get("content")) for part in objects(system)) or string(system or None),
        tools=found.get("gen_ai.tool.definitions") or _indexed(found, "llm.request.functions") or tools,
        id=text(ids, "spanId", "span_id"),
        parent=text(span, "parentSpanId", "parent_span_id", "parent_id"),
        trace=text(ids, "traceId", "trace_id"),
        is_outer=is_outer,
        left_out=FAILED if has_failed and not usage else _why_left_out(request, found, span),
    )


def _why_left_out(request: object, found: Json, span: Json) -> str:
    if not request:
        return _NO_CONTENT
    if isinstance(request, str) and "gen_ai.input.messages" in found:
        return CLIPPED
    # Some SDKs drop the oldest attributes and some the newest, and the console does not say that any were dropped.
    is_full = bool(span.get("droppedAttributesCount")) or len(_attributes(span)) == _DEFAULT_LIMIT
    is_indexed = "gen_ai.prompt.0.role" in found and "input.value" not in found
    return _DROPPED if (is_full and is_indexed) or (isinstance(request, list) and None in request) else ""


def _messages(found: Json, events: list[tuple[str, Json]]) -> tuple[Any, Any]:
    """The request and the reply, in whichever of the conventions' forms the span has them."""
    if "gen_ai.input.messages" in found:
        return decoded(found["gen_ai.input.messages"]), decoded(found.get("gen_ai.output.messages"))
    if holds_messages(body := decoded(found.get("input.value"))):
        return body, found.get("output.value")
    for asked, answered in (("gen_ai.prompt", "gen_ai.completion"), ("llm.input_messages", "llm.output_messages")):
        if listed := _indexed(found, asked):
            reply = [_as_chat(each, "assistant") for each in objects(_indexed(found, answered))]
            return [each and _as_chat(each, "") for each in listed], reply
    if "gen_ai.prompt" in found:
        return decoded(found["gen_ai.prompt"]), found.get("gen_ai.completion")
    said = [(name.split("."), mapping(held.get("gen_ai.event.content")) or held) for name, held in events]
    request = [_as_chat(body, name[1]) for name, body in said if name[::2] == ["gen_ai", "message"]]
    return request, [_as_chat(body, "assistant") for name, body in said if name == ["gen_ai", "choice"]]


def _as_chat(fields: Json, role: str) -> Json | None:
    fields = mapping(fields.get("message")) or fields
    if not (role := text(fields, "role") or role):
        return None
    content = first(fields, "content", "contents")
    if objects(parts := decoded(content)) and all(
        "type" in part or "message_content" in part for part in objects(parts)
    ):
        content = [part.get("message_content", part) for part in objects(parts)]
    else:
        content = string(content)
    message: Json = {"role": role, "content": content}
    for call in objects(decoded(fields.get("tool_calls"))):
        call = call.get("tool_call", call)
        inner = mapping(call.get("function")) or call
        message.setdefault("tool_calls", []).append(
            langchain.chat_call(call.get("id"), inner.get("name"), inner.get("arguments"))
        )
    return message | ({"tool_call_id": text(fields, "tool_call_id", "id")} if role == "tool" else {})


def _indexed(attributes: Json, prefix: str) -> list[Any]:
    """The list that `prefix.0.name` and its like spell out, with `None` for each run of missing items."""
    groups: dict[int, Json] = {}
    for name, value in attributes.items():
        index, _, rest = name.removeprefix(prefix + ".").partition(".")
        if name.startswith(prefix + ".") and index.isdecimal() and rest:
            groups.setdefault(int(index), {})[rest] = value
    return [item for n in sorted(groups) for item in [None] * (n > 0 and n - 1 not in groups) + [_nested(groups[n])]]


def _nested(flat: Json) -> Json:
    nested = {name: value for name, value in flat.items() if "." not in name}
    for head in {name.partition(".")[0] for name in flat if "." in name}:
        inner = {name.partition(".")[2]: value for name, value in flat.items() if name.startswith(head + ".")}
        nested[head] = _indexed(flat, head) or _nested(inner)
    return nested


def _attributes(holder: Json) -> Json:
    given = holder.get("attributes")
    return _plain({"kvlistValue": {"values": given}}) if isinstance(given, list) else mapping(given)


def _plain(value: object) -> Any:
    """OTLP wraps each value in an object that names its type."""
    kind, held = next(iter(mapping(value).items()), ("", None))
    if kind.startswith("array"):
        return list(map(_plain, objects(mapping(held).get("values"))))
    if kind.startswith("kvlist"):
        return {text(each, "key"): _plain(each.get("value")) for each in objects(mapping(held).get("values"))}
    return held
