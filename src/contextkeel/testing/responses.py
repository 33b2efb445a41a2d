"""OpenAI Responses."""

import re
from collections.abc import Iterator
from itertools import filterfalse

from contextkeel.jsonio import Json, loads
from contextkeel.testing import chat, sse
from contextkeel.testing.counting import messages_of
from contextkeel.testing.rules import Rules
from contextkeel.testing.script import BilledReply, Call

PING = chat.PING
STREAM_TYPE = sse.CONTENT_TYPE
error = chat.error

# An id that the simulator issued says which reply it is from, and whether that reply began with reasoning.
_OWN_ID = re.compile(r"[a-z]+_sim(?P<reply>\d+)(?P<reasoned>r?)_\d+")
_CLIENT_CALLS = ("function_call", "custom_tool_call", "computer_call", "tool_search_call")
_CLIENT_OUTPUTS = ("function_call_output", "custom_tool_call_output", "computer_call_output", "tool_search_output")
_SEARCH = ("tool_search_call", "tool_search_output")
_EMPTY_AT_FIRST: dict[str, Json] = {
    "reasoning": {"summary": []},
    "message": {"content": []},
    "function_call": {"arguments": ""},
    "custom_tool_call": {"input": ""},
}


def problems(body: Json, rules: Rules) -> Iterator[str]:
    items = messages_of(body)
    previous, conversation = body.get("previous_response_id"), body.get("conversation")
    if previous and conversation:
        yield "Mutually exclusive parameters: provide only one of 'previous_response_id' or 'conversation'."
    if previous and not previous.startswith("resp_sim"):
        yield f"Previous response with id '{previous}' not found."
    if not (previous or conversation):
        if not items and not body.get("prompt"):
            yield "Missing required parameter: 'input'."
        spoken = [i for i in items if i.get("role") not in ("system", "developer") and i.get("type") not in _SEARCH]
        if rules.user_first and not any(i.get("role") == "user" or i.get("type") == "compaction" for i in spoken[:1]):
            yield "The first item after the instructions must use the 'user' role."
    yield from _pairing_problems(items, sees_all=not (previous or conversation))
    yield from _reasoning_problems(items)
    for index, item in enumerate(items):
        yield from _shape_problems(f"input[{index}]", item, stored=body.get("store") is not False)


def _is_hosted_search(item: Json) -> bool:
    return item.get("type") in _SEARCH and item.get("execution") != "client"


def _pairing_problems(items: list[Json], *, sees_all: bool) -> Iterator[str]:
    waiting: list[str] = []
    for item in filterfalse(_is_hosted_search, items):
        if item.get("type") in _CLIENT_CALLS:
            waiting.append(item["call_id"])
        elif item.get("type") in _CLIENT_OUTPUTS:
            if item["call_id"] in waiting:
                waiting.remove(item["call_id"])
            elif sees_all:
                yield f"No tool call found for function call output with call_id {item['call_id']}."
    yield from (f"No tool output found for function call {call_id}." for call_id in waiting)


def _is_from_model(item: Json) -> bool:
    if "role" in item:
        return bool(item["role"] == "assistant")
    from_client = item.get("type", "item_reference").endswith(("_output", "_response", "compaction"))
    return _is_hosted_search(item) or not from_client


def _origin(item: Json) -> re.Match[str] | None:
    return _OWN_ID.fullmatch(item.get("id") or "")


def _same_reply(one: Json, other: Json) -> bool:
    first, second = _origin(one), _origin(other)
    return not (first and second) or first["reply"] == second["reply"]


def _reasoning_problems(items: list[Json]) -> Iterator[str]:
    reasoning = None
    for item, following in zip(items, [*items[1:], {"role": "end"}], strict=False):
        if not _is_from_model(item):
            reasoning = None
        elif item.get("type") == "reasoning":
            reasoning = item
            if not (_is_from_model(following) and _same_reply(item, following)):
                yield f"Item '{item.get('id')}' of type 'reasoning' was provided without its required following item."
        elif _needs_reasoning(item) and not (reasoning and _same_reply(reasoning, item)):
            yield (
                f"Item '{item['id']}' of type '{item.get('type', 'message')}' was provided without its required "
                "'reasoning' item."
            )


def _needs_reasoning(item: Json) -> bool:
    """Only whoever issued an id knows whether its reply began with reasoning."""
    origin = _origin(item)
    return bool(origin and origin["reasoned"])


def _shape_problems(place: str, item: Json, *, stored: bool) -> Iterator[str]:
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    if not stored and (kind == "item_reference" or (kind == "reasoning" and not item.get("encrypted_content"))):
        yield f"Item with id '{item.get('id')}' not found. Items are not persisted when `store` is set to false."
    if kind == "function_call" and not isinstance(item["arguments"], str):
        yield f"Invalid type for '{place}.arguments': expected a string."
    if kind == "custom_tool_call" and not isinstance(item["input"], str):
        yield f"Invalid type for '{place}.input': expected a string."
    if kind == "additional_tools" and "content" in item:
        yield f"Unknown parameter: '{place}.content'."
    if kind == "message":
        if item["role"] not in ("system", "developer", "user", "assistant"):
            yield f"Invalid value for '{place}.role': '{item['role']}'."
        wrong = ("text", "input_text" if item["role"] == "assistant" else "output_text")
        for part in () if isinstance(item["content"], str) else item["content"]:
            if part["type"] in wrong:
                yield f"Invalid value for '{place}.content': '{part['type']}' is not supported for this role."


def countable(body: Json) -> Json:
    return body


def thinks(body: Json, rules: Rules) -> bool:
    return bool(body.get("reasoning")) and body["reasoning"].get("effort") != "none"


def overflow_message(window: int, tokens: int, cap: int) -> str:
    if tokens > window:
        return "Your input exceeds the context window of this model. Please adjust your input and try again."
    return chat.overflow_message(window, tokens, cap)


def error_event(body: Json, position: int) -> bytes:
    return sse.named({"type": "error", "sequence_number": position} | body)


def whole(turn: BilledReply, rules: Rules) -> Json:
    body = turn.request.body
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(turn.reply.stop or "")
    return {
        "id": f"resp_{'unstored' if body.get('store') is False else 'sim'}{turn.request.number}",
        "object": "response",
        "created_at": 1700000000,
        "model": turn.request.model,
        "status": ("incomplete" if reason else "completed") if turn.finishes else None,
        "error": None,
        "incomplete_details": {"reason": reason} if reason else None,
        "output": _output(turn),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _usage(turn),
    }


def _output(turn: BilledReply) -> list[Json]:
    reply = turn.reply
    stem = f"sim{turn.request.number}{'' if reply.reasoning is None else 'r'}"
    items: list[Json] = []
    if reply.compaction:
        items.append({"type": "compaction", "id": f"cmp_{turn.request.number}", "encrypted_content": reply.compaction})
    if reply.reasoning is not None:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        items.append({"type": "reasoning", "id": f"rs_{stem}_0", "summary": summary, "encrypted_content": f"enc{stem}"})
    if reply.text or not items + list(reply.calls):
        content = [{"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}]
        message = {"type": "message", "id": f"msg_{stem}_0", "role": "assistant", "content": content}
        items.append(message | {"status": "completed"})
    for index, (call_id, call) in enumerate(turn.calls("call")):
        items.append(_call_item(call, f"{stem}_{index}") | {"call_id": call_id, "status": "completed"})
    return items


def _call_item(call: Call, suffix: str) -> Json:
    text = call.arguments_text
    if call.kind == "tool_search":
        return {"type": "tool_search_call", "id": f"tsc_{suffix}", "execution": "client", "arguments": loads(text)}
    named = {"name": call.name} | ({"namespace": call.namespace} if call.namespace else {})
    if call.kind == "custom":
        return {"type": "custom_tool_call", "id": f"ctc_{suffix}", **named, "input": text}
    return {"type": "function_call", "id": f"fc_{suffix}", **named, "arguments": text}


def events(turn: BilledReply, rules: Rules) -> Iterator[bytes]:
    for number, (name, fields) in enumerate(_steps(whole(turn, rules))):
        yield sse.named({"type": f"response.{name}", "sequence_number": number} | fields)


def _steps(response: Json) -> Iterator[tuple[str, Json]]:
    opening: Json = response | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield "created", {"response": opening}
    yield "in_progress", {"response": opening}
    for index, item in enumerate(response["output"]):
        empty = _EMPTY_AT_FIRST.get(item["type"], {}) | {"status": "in_progress"}
        yield "output_item.added", {"output_index": index, "item": item | empty}
        for name, fields in _item_steps(item):
            yield name, {"item_id": item["id"], "output_index": index} | fields
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"] or "completed", {"response": response}


def _item_steps(item: Json) -> Iterator[tuple[str, Json]]:
    if item["type"] == "function_call":
        yield from (("function_call_arguments.delta", {"delta": piece}) for piece in sse.fragments(item["arguments"]))
        yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}
    elif item["type"] == "custom_tool_call":
        yield from (("custom_tool_call_input.delta", {"delta": piece}) for piece in sse.fragments(item["input"]))
        yield "custom_tool_call_input.done", {"input": item["input"]}
    elif item["type"] == "message":
        yield from _part_steps(item["content"][0], "content_part", "output_text", {"content_index": 0, "logprobs": []})
    elif item["type"] == "reasoning":
        part = item["summary"][0]
        yield from _part_steps(part, "reasoning_summary_part", "reasoning_summary_text", {"summary_index": 0})


def _part_steps(part: Json, part_name: str, text_name: str, place: Json) -> Iterator[tuple[str, Json]]:
    yield f"{part_name}.added", place | {"part": part | {"text": ""}}
    yield from ((f"{text_name}.delta", place | {"delta": word}) for word in sse.words(part["text"]))
    yield f"{text_name}.done", place | {"text": part["text"]}
    yield f"{part_name}.done", place | {"part": part}


def _usage(turn: BilledReply) -> Json | None:
    usage = {
        "input_tokens": turn.input_tokens,
        "input_tokens_details": {"cached_tokens": turn.request.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": turn.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": turn.input_tokens + turn.output_tokens,
    }
    return usage if turn.reply.usage else None
