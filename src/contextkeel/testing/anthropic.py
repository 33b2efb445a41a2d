"""Anthropic Messages."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

from contextkeel.jsonio import Json, loads
from contextkeel.testing import sse
from contextkeel.testing.counting import referenced_tools
from contextkeel.testing.faults import Fault
from contextkeel.testing.rules import Rules
from contextkeel.testing.script import BilledReply
from contextkeel.testing.signatures import SIGNED_FIELD, due_signatures, sign_reply

PING = sse.named({"type": "ping"})
STREAM_TYPE = sse.CONTENT_TYPE
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal", "stop": "end_turn", "tool_calls": "tool_use"}
_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_ROLE_OF_BLOCK = {
    "thinking": "assistant",
    "redacted_thinking": "assistant",
    "tool_use": "assistant",
    "server_tool_use": "assistant",
    "mcp_tool_use": "assistant",
    "tool_addition": "system",
    "tool_removal": "system",
}

Speech = tuple[int, str, list[Json]]
"""Consecutive messages of one role, merged: the index of the first, the role and the blocks."""


def problems(body: Json, rules: Rules) -> Iterator[str]:
    if not isinstance(body["messages"], list) or not body["messages"]:
        yield "messages: at least one message is required"
        return
    speeches = list(_merged(body["messages"]))
    yield from _order_problems(speeches, rules)
    yield from _pairing_problems(speeches)
    yield from _placement_problems(speeches)
    yield from _content_problems(body)
    yield from _reference_problems(body)
    yield from _mark_problems(body)
    if thinks(body, rules):
        yield from _open_turn_problems(speeches)
    if rules.check_signatures and not _drops_stale_thinking(body):
        for place, block, signature in due_signatures(body):
            if block.get(SIGNED_FIELD[block["type"]]) != signature:
                yield (
                    f"{place}: Invalid `signature` in `thinking` block. "
                    "The block was modified, or is bound to a different conversation."
                )


def _blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _nested_blocks(content: Any) -> Iterator[Json]:
    for block in _blocks(content):
        if block["type"] == "tool_result" and isinstance(block.get("content"), list):
            yield from block["content"]
        yield block


def _merged(messages: list[Json]) -> Iterator[Speech]:
    for role, group in groupby(enumerate(messages), key=lambda pair: pair[1]["role"]):
        run = list(group)
        yield run[0][0], role, [block for _, message in run for block in _blocks(message["content"])]


def _has(blocks: list[Json], *kinds: str) -> bool:
    return any(block["type"] in kinds for block in blocks)


def _order_problems(speeches: list[Speech], rules: Rules) -> Iterator[str]:
    if rules.user_first and speeches[0][1] != "user" and not _has(speeches[0][2], "compaction"):
        yield 'messages: first message must use the "user" role'
    roles = [None, *(role for _, role, _ in speeches), "assistant"]
    for (index, role, _), before, after in zip(speeches, roles, roles[2:], strict=False):
        if role not in ("user", "assistant") and (before, role, after) != ("user", "system", "assistant"):
            yield f'messages.{index}: Unexpected role "{role}" in this position.'
    _, role, blocks = speeches[-1]
    # A paused turn is resumed by sending it back, which is not prefill.
    if role == "assistant" and not _has(blocks, "server_tool_use", "mcp_tool_use", "compaction"):
        if not rules.prefill:
            yield (
                "This model does not support assistant message prefill. The conversation must end with a user message."
            )
        elif blocks and blocks[-1].get("text", "")[-1:].isspace():
            yield "messages: final assistant content cannot end with trailing whitespace"


def _pairing_problems(speeches: list[Speech]) -> Iterator[str]:
    edge: Speech = (0, "", [])
    for (caller, _, before), (index, role, blocks) in pairwise([edge, *speeches, edge]):
        waiting = [block["id"] for block in before if block["type"] == "tool_use"]
        leading = role == "user"
        for block in blocks:
            leading = leading and block["type"] == "tool_result"
            if leading and block["tool_use_id"] in waiting:
                waiting.remove(block["tool_use_id"])
            elif block["type"] == "tool_result":
                yield (
                    f"messages.{index}: unexpected `tool_use_id` found in `tool_result` blocks: "
                    f"{block['tool_use_id']}. Each `tool_result` block must come first in its message, "
                    "and have a corresponding `tool_use` block in the previous message."
                )
        if waiting:
            yield (
                f"messages.{caller}: `tool_use` ids were found without `tool_result` blocks immediately after: "
                f"{', '.join(waiting)}. Each `tool_use` block must have a corresponding `tool_result` block "
                "in the next message."
            )


def _placement_problems(speeches: list[Speech]) -> Iterator[str]:
    server_calls = set()
    for index, role, blocks in speeches:
        for block in blocks:
            kind = block["type"]
            if _ROLE_OF_BLOCK.get(kind, role) != role:
                yield f"messages.{index}: `{kind}` blocks can only be in `{_ROLE_OF_BLOCK[kind]}` messages."
            elif kind.endswith("_tool_use"):
                server_calls.add(block["id"])
            elif kind.endswith("_tool_result") and block["tool_use_id"] not in server_calls:
                yield f"messages.{index}: unexpected `tool_use_id` found in `{kind}` blocks: {block['tool_use_id']}."


def _reference_problems(body: Json) -> Iterator[str]:
    defined = {tool.get("name") for tool in body.get("tools") or ()}
    for name in referenced_tools(body["messages"]):
        if name not in defined:
            yield f"Tool reference '{name}' not found in available tools"


def _only_sets_options(message: Json) -> bool:
    return message["role"] == "system" and message["content"] == [] and bool(message.get("output_config"))


def _content_problems(body: Json) -> Iterator[str]:
    contents = {
        f"messages.{index}": message["content"]
        for index, message in enumerate(body["messages"])
        if not _only_sets_options(message)
    }
    if body.get("system"):
        contents["system"] = body["system"]
    for place, content in contents.items():
        if not content:
            yield f"{place}: all messages must have non-empty content"
            continue
        for block in _nested_blocks(content):
            if block["type"] == "text" and not block["text"].strip():
                yield f"{place}: text content blocks must be non-empty"
            elif block["type"] == "tool_use" and not isinstance(block["input"], dict):
                yield f"{place}: tool_use.input: Input should be a valid dictionary"
            elif block["type"] in SIGNED_FIELD and block.get("cache_control"):
                yield f"{place}: thinking.cache_control: Extra inputs are not permitted"


def _marks(body: Json) -> list[Json]:
    contents = [body.get("system") or [], *(message["content"] for message in body["messages"])]
    holders = [*(body.get("tools") or ()), *(block for content in contents for block in _nested_blocks(content)), body]
    return [holder["cache_control"] for holder in holders if holder.get("cache_control")]


def _mark_problems(body: Json) -> Iterator[str]:
    lifetimes = [mark.get("ttl", "5m") for mark in _marks(body)]
    if len(lifetimes) > 4:
        yield f"A maximum of 4 blocks with cache_control may be provided. Found {len(lifetimes)}."
    if ("5m", "1h") in pairwise(lifetimes):
        yield "A ttl='1h' cache_control block must not come after a ttl='5m' cache_control block."


def _open_turn_problems(speeches: list[Speech]) -> Iterator[str]:
    opening = None
    for speech in speeches:
        _, role, blocks = speech
        if role == "user" and not _has(blocks, "tool_result"):
            opening = None
        elif role == "assistant":
            opening = opening or speech
    if opening and _has(opening[2], "tool_use") and not _has(opening[2][:1], *SIGNED_FIELD, "compaction"):
        yield (
            f"messages.{opening[0]}.content.0.type: Expected `thinking` or `redacted_thinking`, but found "
            f"`{opening[2][0]['type']}`. When `thinking` is enabled, a final `assistant` message must start with a "
            "thinking block (preceding the lastmost set of `tool_use` and `tool_result` blocks)."
        )


def _drops_stale_thinking(body: Json) -> bool:
    binding: Json = (body.get("thinking") or {}).get("block_binding") or {}
    return binding.get("prefix_mismatch_behavior") == "drop_block"


def countable(body: Json) -> Json:
    return body


def thinks(body: Json, rules: Rules) -> bool:
    return (body.get("thinking") or {}).get("type") in ("enabled", "adaptive")


def overflow_message(window: int, tokens: int, cap: int) -> str:
    if tokens > window:
        return f"prompt is too long: {tokens} tokens > {window} maximum"
    return (
        f"input length and `max_tokens` exceed context limit: {tokens} + {cap} > {window}, "
        "decrease input length or `max_tokens` and try again"
    )


def error(fault: Fault) -> tuple[int, Json]:
    status = 529 if fault.kind == "overloaded" else fault.status or 500
    usual = "api_error" if status >= 500 else "invalid_request_error"
    detail: Json = {"type": _ERRORS.get(status, usual), "message": fault.message}
    if fault.kind == "quota":
        detail["message"] = "You have reached your API usage limits."
        detail["details"] = {"error_code": "enforced_spend_limit_reached"}
    return status, {"type": "error", "error": detail}


def error_event(body: Json, position: int) -> bytes:
    return sse.named({"type": "error"} | body)


def whole(turn: BilledReply, rules: Rules) -> Json:
    reason = turn.reply.stop or ("tool_use" if turn.reply.calls else "end_turn")
    return {
        "id": f"msg_{turn.request.number}",
        "type": "message",
        "role": "assistant",
        "model": turn.request.model,
        "content": list(_reply_blocks(turn)),
        "stop_reason": _STOP_REASONS.get(reason, reason) if turn.finishes else None,
        "stop_sequence": None,
        "usage": _usage(turn),
    }


def events(turn: BilledReply, rules: Rules) -> Iterator[bytes]:
    message = whole(turn, rules)
    opening: Json = message | {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 0}}
    yield sse.named({"type": "message_start", "message": opening})
    arguments = (call.arguments_text for call in turn.reply.calls)
    for index, block in enumerate(message["content"]):
        empty, deltas = _in_pieces(block, arguments)
        yield sse.named({"type": "content_block_start", "index": index, "content_block": block | empty})
        yield from (sse.named({"type": "content_block_delta", "index": index, "delta": delta}) for delta in deltas)
        yield sse.named({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield sse.named({"type": "message_delta", "delta": stop, "usage": message["usage"]})
    yield sse.named({"type": "message_stop"})


def _in_pieces(block: Json, arguments: Iterator[str]) -> tuple[Json, list[Json]]:
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": word} for word in sse.words(block["text"])]
    if block["type"] == "compaction":
        return {"content": None}, [{"type": "compaction_delta", "content": block["content"]}]
    if block["type"] == "tool_use":
        fragments = sse.fragments(next(arguments))
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": fragment} for fragment in fragments]
    deltas = [{"type": "thinking_delta", "thinking": word} for word in sse.words(block["thinking"])]
    return {"thinking": "", "signature": ""}, [*deltas, {"type": "signature_delta", "signature": block["signature"]}]


def _reply_blocks(turn: BilledReply) -> Iterator[Json]:
    body = turn.request.body
    if turn.reply.compaction:
        yield {"type": "compaction", "content": turn.reply.compaction}
        body = body | {"messages": []}
    if (thinking := turn.reply.reasoning) is not None:
        yield {"type": "thinking", "thinking": thinking, "signature": sign_reply(body, thinking)}
    if turn.reply.text:
        yield {"type": "text", "text": turn.reply.text}
    for call_id, call in turn.calls("toolu"):
        try:
            arguments = loads(call.arguments_text)
        except ValueError:  # only a stream can carry broken arguments in this format
            arguments = {}
        yield {"type": "tool_use", "id": call_id, "name": call.name, "input": arguments}


def _usage(turn: BilledReply) -> Json:
    if not turn.reply.usage:  # the SDK cannot read a stream without the field
        return {"input_tokens": 0, "output_tokens": 0}
    fresh = turn.input_tokens - turn.request.cached_tokens
    written = fresh if _marks(turn.request.body) else 0
    return {
        "input_tokens": fresh - written,
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": turn.request.cached_tokens,
        "output_tokens": turn.output_tokens,
    }
