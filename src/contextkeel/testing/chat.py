"""OpenAI Chat Completions, and the variants that other vendors serve."""

from collections.abc import Iterator
from itertools import pairwise

from contextkeel.jsonio import Json
from contextkeel.testing import sse
from contextkeel.testing.faults import Fault
from contextkeel.testing.rules import Rules
from contextkeel.testing.script import BilledReply

PING = b": ping\n\n"
STREAM_TYPE = sse.CONTENT_TYPE
_SYSTEM = ("system", "developer")
_THOUGHT_SIGNATURE = "c2ltdWxhdGVkIHRob3VnaHQ="
_FIELDS = {"role", "content", "name", "tool_calls", "tool_call_id", "refusal", "annotations", "audio", "function_call"}
_ERRORS = {
    "rate_limit": ("requests", "rate_limit_exceeded"),
    "overloaded": ("server_error", "server_is_overloaded"),
    "quota": ("insufficient_quota", "insufficient_quota"),
    "auth": ("invalid_request_error", "invalid_api_key"),
    "overflow": ("invalid_request_error", "context_length_exceeded"),
    "too_large": ("invalid_request_error", "request_too_large"),
    "previous_response": ("invalid_request_error", "previous_response_not_found"),
}


def problems(body: Json, rules: Rules) -> Iterator[str]:
    messages = body["messages"]
    if not isinstance(messages, list) or not messages:
        yield "Invalid 'messages': expected an array with at least one message."
        return
    yield from _pairing_problems(messages)
    yield from _order_problems([message["role"] for message in messages], rules)
    for index, message in enumerate(messages):
        yield from _shape_problems(f"messages[{index}]", message, rules)
    if rules.require_reasoning_content and body.get("tools"):
        replies = (message for message in messages if message["role"] == "assistant")
        if any(reply.get("reasoning_content") is None for reply in replies):
            yield "The `reasoning_content` in the thinking mode must be passed back to the API."
    if not rules.prefill and (messages[-1].get("prefix") or messages[-1].get("partial")):
        yield "This model does not support assistant message prefill. The conversation must end with a user message."


def _pairing_problems(messages: list[Json]) -> Iterator[str]:
    waiting: list[str] = []
    for message in [*messages, {"role": "end"}]:
        if message["role"] != "tool":
            if waiting:
                yield (
                    "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
                    f"'tool_call_id'. The following tool_call_ids did not have response messages: {', '.join(waiting)}"
                )
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
        elif message.get("tool_call_id") in waiting:
            waiting.remove(message["tool_call_id"])
        else:
            yield (
                "Invalid parameter: messages with role 'tool' must be a response to a preceding message "
                "with 'tool_calls'."
            )


def _order_problems(roles: list[str], rules: Rules) -> Iterator[str]:
    spoken = [role for role in roles if role not in _SYSTEM]
    if rules.single_system and any(role in _SYSTEM for role in roles[1:]):
        yield "System message must be at the beginning."
    if (rules.user_first or rules.alternate) and spoken[:1] != ["user"]:
        yield "The first message after the system prompt must use the 'user' role."
    if rules.alternate:
        for before, role in pairwise(spoken):
            if (before, role) == ("tool", "user"):
                yield "Unexpected role 'user' after role 'tool'"
            elif before == role != "tool":
                yield "Conversation roles must alternate user/assistant/user/assistant/..."


def _shape_problems(place: str, message: Json, rules: Rules) -> Iterator[str]:
    role, content, calls = message["role"], message.get("content"), message.get("tool_calls")
    if role not in ("system", "user", "assistant", "tool", "function") and not (
        role == "developer" and rules.developer_role
    ):
        yield f"Invalid value for '{place}.role': the role '{role}' is not supported."
    may_be_null = calls or message.get("function_call") or message.get("refusal") or message.get("audio")
    if not isinstance(content, str | list) and not (content is None and may_be_null):
        yield f"Invalid value for '{place}.content': expected a string or an array of parts."
    if [] in (content, calls) and not rules.empty_arrays:
        yield f"Invalid '{place}.{'content' if content == [] else 'tool_calls'}': empty array."
    if any(not isinstance(call["function"]["arguments"], str) for call in calls or () if "function" in call):
        yield f"Invalid type for '{place}.tool_calls': 'arguments' must be a string."
    if rules.require_thought_signatures and calls and not _is_signed(calls[0]):
        yield f"Function call is missing a thought_signature in functionCall parts: {place}."
    if rules.refuse_foreign_fields and (foreign := _foreign_fields(message, rules)):
        yield f"{place}: Extra inputs are not permitted: {', '.join(sorted(foreign))}"


def _is_signed(call: Json) -> bool:
    signature = (call.get("extra_content") or {}).get("google", {}).get("thought_signature")
    return bool(signature)


def _foreign_fields(message: Json, rules: Rules) -> set[str]:
    foreign = set(message) - _FIELDS
    for call in message.get("tool_calls") or ():
        foreign |= set(call) - {"id", "type", "function", "custom", "index"}
    own = {
        "reasoning_content": rules.require_reasoning_content,
        "extra_content": rules.require_thought_signatures,
        "prefix": rules.prefill,
        "partial": rules.prefill,
    }
    return {name for name in foreign if not own.get(name)}


def countable(body: Json) -> Json:
    return body


def thinks(body: Json, rules: Rules) -> bool:
    return rules.require_reasoning_content


def overflow_message(window: int, tokens: int, cap: int) -> str:
    opening = f"This model's maximum context length is {window} tokens. However, "
    if tokens > window:
        return f"{opening}your messages resulted in {tokens} tokens. Please reduce the length of the messages."
    return (
        f"{opening}you requested {tokens + cap} tokens ({tokens} in the messages, {cap} in the completion). "
        "Please reduce the length of the messages or completion."
    )


def error(fault: Fault) -> tuple[int, Json]:
    status = fault.status or 500
    usual = ("server_error" if status >= 500 else "invalid_request_error", None)
    error_type, code = _ERRORS.get(fault.kind or "", usual)
    return status, {"error": {"message": fault.message, "type": error_type, "param": None, "code": code}}


def error_event(body: Json, position: int) -> bytes:
    return sse.data(body)


def whole(turn: BilledReply, rules: Rules) -> Json:
    calls = _calls(turn, rules)
    message: Json = {"role": "assistant", "content": turn.reply.text or (None if calls else "")}
    if turn.reply.reasoning is not None:
        message["reasoning_content"] = turn.reply.reasoning
    if calls:
        message["tool_calls"] = calls
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish_reason(turn)}
    return _envelope(turn, "chat.completion") | {"choices": [choice], "usage": _usage(turn)}


def events(turn: BilledReply, rules: Rules) -> Iterator[bytes]:
    envelope = _envelope(turn, "chat.completion.chunk")
    for delta in _deltas(turn, rules):
        yield sse.data(envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})
    if reason := _finish_reason(turn):
        yield sse.data(envelope | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
    if turn.reply.usage and (turn.request.body.get("stream_options") or {}).get("include_usage"):
        yield sse.data(envelope | {"choices": [], "usage": _usage(turn)})
    yield b"data: [DONE]\n\n"


def _deltas(turn: BilledReply, rules: Rules) -> Iterator[Json]:
    yield {"role": "assistant", "content": ""}
    yield from ({"reasoning_content": word} for word in sse.words(turn.reply.reasoning or ""))
    yield from ({"content": word} for word in sse.words(turn.reply.text))
    for index, call in enumerate(_calls(turn, rules)):
        yield {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
        for fragment in sse.fragments(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": fragment}}]}


def _calls(turn: BilledReply, rules: Rules) -> list[Json]:
    calls: list[Json] = [
        {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": call.arguments_text}}
        for call_id, call in turn.calls("call")
    ]
    if calls and rules.require_thought_signatures:
        calls[0]["extra_content"] = {"google": {"thought_signature": _THOUGHT_SIGNATURE}}
    return calls


def _envelope(turn: BilledReply, kind: str) -> Json:
    return {"id": f"chatcmpl-{turn.request.number}", "object": kind, "created": 1700000000, "model": turn.request.model}


def _finish_reason(turn: BilledReply) -> str | None:
    return (turn.reply.stop or ("tool_calls" if turn.reply.calls else "stop")) if turn.finishes else None


def _usage(turn: BilledReply) -> Json | None:
    usage = {
        "prompt_tokens": turn.input_tokens,
        "completion_tokens": turn.output_tokens,
        "total_tokens": turn.input_tokens + turn.output_tokens,
        "prompt_tokens_details": {"cached_tokens": turn.request.cached_tokens},
    }
    return usage if turn.reply.usage else None
