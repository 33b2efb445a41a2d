"""Amazon Bedrock's Converse. Bedrock checks a request, and hands it on to a model with the rules of Messages."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise

from contextkeel.jsonio import Json, as_text, dumps, loads, without
from contextkeel.testing import anthropic, eventstream, sse
from contextkeel.testing.faults import Fault
from contextkeel.testing.rules import Rules
from contextkeel.testing.script import BilledReply, Request
from contextkeel.testing.signatures import SIGNED_FIELD, due_signatures, sign_reply

PING, STREAM_TYPE = b"", eventstream.CONTENT_TYPE
_ROUTE = re.compile(r"/model/(.+)/converse(-stream)?$")
_FROM_THE_MODEL = "The model returned the following errors: "
_MEDIA = ("image", "document", "video", "audio")
_TOOL_CHANGES = {"toolAddition": "tool_addition", "toolRemoval": "tool_removal"}
_KINDS = {"text", "toolUse", "toolResult", "reasoningContent", "cachePoint", "guardContent", "citationsContent"}
_KINDS |= {"searchResult", *_MEDIA, *_TOOL_CHANGES}
_MOST_DOCUMENTS = 5
_STOP_REASONS = {
    "length": "max_tokens",
    "content_filter": "content_filtered",
    "stop": "end_turn",
    "tool_calls": "tool_use",
}
_EXCEPTIONS = {
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}


def identify(request: Request, path: str) -> None:
    if request.method == "POST" and (route := _ROUTE.search(path)):
        request.format, request.route, request.model, request.stream = "converse", "reply", route[1], bool(route[2])


def is_own(body: Json) -> bool:
    contents = [message.get("content") for message in body.get("messages") or () if isinstance(message, dict)]
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    return any(isinstance(block, dict) and block and block.keys() <= _KINDS for block in blocks)


def problems(body: Json, rules: Rules) -> Iterator[str]:
    messages = body.get("messages") or []
    if not messages or (rules.user_first and messages[0]["role"] != "user"):
        yield "A conversation must start with a user message. Try again with a conversation that starts with one."
        return
    if misshapen := list(_shape_problems(body)):
        yield from misshapen
        return
    if rules.alternate and any(one["role"] == other["role"] for one, other in pairwise(messages)):
        yield "A conversation must alternate between user and assistant roles. Make sure that it does and try again."
    yield from _tool_problems(body)
    yield from _document_problems(messages)
    yield from (_FROM_THE_MODEL + problem for problem in anthropic.problems(countable(body), rules))


def _shape_problems(body: Json) -> Iterator[str]:
    contents = {f"messages.{index}.content": message["content"] for index, message in enumerate(body["messages"])}
    for place, content in (contents | ({"system": body["system"]} if body.get("system") else {})).items():
        if not isinstance(content, list) or not content:
            yield f"The content field in the Message object at {place} is empty, or is not a list."
            continue
        for position, block in enumerate(content):
            if len(block) != 1 or not block.keys() <= _KINDS:
                yield f"ContentBlock object at {place}.{position} must set one of the following keys: text, image."
            elif "text" in block and not (block["text"] and any(map(_says_something, content))):
                yield f"The text field in the ContentBlock object at {place}.{position} is blank."
            elif (result := block.get("toolResult")) and result.get("status") == "error" and not result["content"]:
                yield f"The content field at {place}.{position}.toolResult cannot be empty when status value is error."


def _tool_problems(body: Json) -> Iterator[str]:
    waiting: list[str] = []
    uses_tools = any("toolUse" in b or "toolResult" in b for message in body["messages"] for b in message["content"])
    if uses_tools and not (body.get("toolConfig") or {}).get("tools"):
        yield "The toolConfig field must be defined when using toolUse and toolResult content blocks."
    if (body.get("toolConfig") or {}).get("toolChoice", {}).keys() - {"auto", "any", "tool"}:
        yield "The ToolChoice object at toolConfig.toolChoice must set one of the following keys: auto, any, tool."
    for role, group in groupby(enumerate(body["messages"]), key=lambda pair: pair[1]["role"]):
        run = list(group)
        place, blocks = f"messages.{run[0][0]}.content", [block for _, message in run for block in message["content"]]
        if role == "assistant":
            waiting = [b["toolUse"]["toolUseId"] for b in blocks if "toolUse" in b and not _is_hosted(b)]
        elif role == "user":
            answered = [block["toolResult"]["toolUseId"] for block in blocks if "toolResult" in block]
            if len(answered) > len(waiting):
                yield (
                    f"The number of toolResult blocks at {place} exceeds the number of toolUse blocks of previous turn."
                )
            elif missing := [call_id for call_id in waiting if call_id not in answered]:
                yield f"Expected toolResult blocks at {place} for the following Ids: {', '.join(missing)}"
            waiting = []


def _document_problems(messages: list[Json]) -> Iterator[str]:
    names = [block["document"]["name"] for message in messages for block in message["content"] if "document" in block]
    if len(names) > _MOST_DOCUMENTS:
        yield f"You can't include more than {_MOST_DOCUMENTS} documents in a request."
    if len(set(names)) < len(names):
        yield "Messages can't contain duplicate document names. Rename the document and retry your request."
    for message in messages:
        kinds = {kind for block in message["content"] for kind in block}
        if "document" in kinds and "text" not in kinds:
            yield "A text block must be included when using documents. Add a text block and try again."
        if message["role"] != "user" and kinds & {"image", "document"}:
            yield "Images and documents can only be included in user messages."


def _says_something(block: Json) -> bool:
    return "cachePoint" not in block and ("text" not in block or bool(block["text"].strip()))


def _is_hosted(block: Json) -> bool:
    return bool(block["toolUse"].get("type") == "server_tool_use")


def countable(body: Json) -> Json:
    if not body.get("messages") or any(_shape_problems(body)):
        return {}
    own, config = body.get("additionalModelRequestFields") or {}, body.get("toolConfig") or {}
    return {
        "system": _translated(body.get("system") or [], "system"),
        "messages": [{"role": m["role"], "content": _translated(m["content"], m["role"])} for m in body["messages"]],
        "tools": _translated(config.get("tools") or [], "tools"),
        "max_tokens": (body.get("inferenceConfig") or {}).get("maxTokens"),
        "thinking": own.get("thinking"),
        "output_config": {"format": (body.get("outputConfig") or {}).get("textFormat")},
    }


def _translated(blocks: list[Json], role: str) -> list[Json]:
    """A cache point marks the block before it."""
    found: list[Json] = []
    for block in blocks:
        if _says_something(block):
            found.append(block if role == "tools" else _block(block, role))
        elif found and "cachePoint" in block:
            found[-1] = found[-1] | {"cache_control": block["cachePoint"]}
    return found


def _block(block: Json, role: str) -> Json:
    ((kind, value),) = block.items()
    if kind == "text":
        return {"type": "text", "text": value}
    if kind == "json":
        return {"type": "text", "text": as_text(value)}
    if kind == "guardContent":
        return _block({"text": value["text"]["text"]} if "text" in value else value, role)
    if kind == "citationsContent":
        return {"type": "text", "text": "".join(piece["text"] for piece in value["content"])}
    if kind == "toolUse":
        call = {"id": value["toolUseId"], "name": value["name"], "input": value["input"]}
        return {"type": "server_tool_use" if _is_hosted(block) else "tool_use", **call}
    if kind == "toolResult":
        content = _translated(value["content"], role)
        kind = "hosted_tool_result" if role == "assistant" else "tool_result"
        return {"type": kind, "tool_use_id": value["toolUseId"], "content": content}
    if kind == "reasoningContent":
        if "redactedContent" in value:
            return {"type": "redacted_thinking", "data": value["redactedContent"]}
        text, signature = value["reasoningText"]["text"], value["reasoningText"].get("signature")
        return {
            "type": "unsigned_thinking" if signature is None else "thinking",
            "thinking": text,
            "signature": signature,
        }
    if kind in _MEDIA and value["source"].keys() & {"bytes", "s3Location"}:
        return {"type": "image", "source": value["source"]}
    return {"type": _TOOL_CHANGES.get(kind, kind), "value": value}


def sign_reasoning(body: Json) -> Json:
    signed: Json = loads(dumps(body))
    blocks = [
        block["reasoningContent"] for m in signed["messages"] for block in m["content"] if "reasoningContent" in block
    ]
    holders = [block.get("reasoningText", block) for block in blocks]
    places = [(holder, name) for holder in holders for name in ("signature", "redactedContent") if name in holder]
    for (holder, name), (_, block, signature) in zip(places, due_signatures(countable(signed)), strict=True):
        holder[name] = block[SIGNED_FIELD[block["type"]]] = signature
    return signed


def thinks(body: Json, rules: Rules) -> bool:
    return anthropic.thinks(body.get("additionalModelRequestFields") or {}, rules)


def overflow_message(window: int, tokens: int, cap: int) -> str:
    if tokens > window:
        return "Input is too long for requested model."
    return _FROM_THE_MODEL + anthropic.overflow_message(window, tokens, cap)


def error(fault: Fault) -> tuple[int, Json]:
    """Outside a stream, `__type` goes in a header."""
    status = 403 if fault.status == 401 else fault.status or 500
    name = _EXCEPTIONS.get(status, "InternalServerException" if status >= 500 else "ValidationException")
    message = "Too many tokens per day, please wait before trying again." if fault.kind == "quota" else fault.message
    return status, {"message": message, "__type": name}


def error_event(body: Json, position: int) -> bytes:
    name = body.get("__type", "ModelStreamErrorException")
    return eventstream.frame("exception", name[0].lower() + name[1:], without(body, "__type"))


def whole(turn: BilledReply, rules: Rules) -> Json:
    reason = turn.reply.stop or ("tool_use" if turn.reply.calls else "end_turn")
    stop = {"stopReason": _STOP_REASONS.get(reason, reason)} if turn.finishes else {}
    message = {"role": "assistant", "content": list(_reply_blocks(turn))}
    return {"output": {"message": message}, **stop, "usage": _usage(turn), "metrics": {"latencyMs": 1}}


def events(turn: BilledReply, rules: Rules) -> Iterator[bytes]:
    def event(name: str, **payload: object) -> bytes:
        return eventstream.frame("event", name, {**payload, "p": "abcd"})  # Bedrock pads its events

    reply, arguments = whole(turn, rules), (call.arguments_text for call in turn.reply.calls)
    yield event("messageStart", role="assistant")
    for index, block in enumerate(reply["output"]["message"]["content"]):
        deltas: list[Json] = [{"text": word} for word in sse.words(block.get("text", ""))]
        if call := block.get("toolUse"):
            yield event("contentBlockStart", contentBlockIndex=index, start={"toolUse": without(call, "input")})
            deltas = [{"toolUse": {"input": fragment}} for fragment in sse.fragments(next(arguments))]
        elif thought := block.get("reasoningContent", {}).get("reasoningText"):
            pieces = [*({"text": word} for word in sse.words(thought["text"])), without(thought, "text")]
            deltas = [{"reasoningContent": piece} for piece in pieces]
        yield from (event("contentBlockDelta", contentBlockIndex=index, delta=delta) for delta in deltas)
        yield event("contentBlockStop", contentBlockIndex=index)
    yield event("messageStop", **without(reply, "output", "usage", "metrics"))
    yield event("metadata", usage=reply["usage"], metrics=reply["metrics"])


def _reply_blocks(turn: BilledReply) -> Iterator[Json]:
    if (thought := turn.reply.reasoning) is not None:
        signature = sign_reply(turn.request.countable, thought)
        yield {"reasoningContent": {"reasoningText": {"text": thought, "signature": signature}}}
    if turn.reply.text:
        yield {"text": turn.reply.text}
    for call_id, call in turn.calls("tooluse"):
        try:
            arguments = loads(call.arguments_text)
        except ValueError:  # only a stream can carry broken arguments in this format
            arguments = {}
        yield {"toolUse": {"toolUseId": call_id, "name": call.name, "input": arguments}}


def _usage(turn: BilledReply) -> Json:
    if not turn.reply.usage:
        return {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}
    cached, total = turn.request.cached_tokens, turn.input_tokens + turn.output_tokens
    usage = {"inputTokens": turn.input_tokens - cached, "outputTokens": turn.output_tokens, "totalTokens": total}
    return usage | ({"cacheReadInputTokens": cached} if cached else {})
