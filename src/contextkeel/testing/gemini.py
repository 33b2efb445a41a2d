"""Google's generateContent, on the Gemini API and on Vertex."""

import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import parse_qsl

from contextkeel.jsonio import Json, as_text, dumps, loads
from contextkeel.testing import gemini_rules, sse
from contextkeel.testing.faults import Fault
from contextkeel.testing.gemini_rules import canonical, demands_signatures
from contextkeel.testing.rules import Rules
from contextkeel.testing.script import BilledReply, Request

PING = b"\n\n"  # its SDKs cannot read a comment
STREAM_TYPE = "text/event-stream"
problems = gemini_rules.problems

_ROUTE = re.compile(
    r"/(?:models|(?=tunedModels/|endpoints/))/?(.+):(generateContent|streamGenerateContent|countTokens)$"
)
_SIGNATURE = "c2ltdWxhdGVk"
_REASONS = {"length": "MAX_TOKENS", "content_filter": "SAFETY", "stop": "STOP", "tool_calls": "STOP", None: "STOP"}
_STATUSES = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
_STATUSES |= {503: "UNAVAILABLE", 504: "DEADLINE_EXCEEDED"}
_DETAIL = "type.googleapis.com/google.rpc."


def identify(request: Request, path: str) -> None:
    if request.method == "POST" and (found := _ROUTE.search(path)):
        request.format, request.model = "gemini", found[1]
        request.route = "count" if found[2] == "countTokens" else "reply"
        request.stream = ("alt", "sse") in parse_qsl(request.query)
    elif "x-goog-api-key" in request.headers and request.route != "reply":
        request.format = "gemini"


def keys_in(request: Request) -> tuple[str | None, ...]:
    return request.headers.get("x-goog-api-key"), dict(parse_qsl(request.query)).get("key")


def model_list(names: list[str], asked: str, rules: Rules, states_windows: bool) -> Json:
    def describe(name: str) -> Json:
        return {"name": f"models/{name}"} | ({"inputTokenLimit": rules.window_of(name)} if states_windows else {})

    return describe(asked) if asked else {"models": list(map(describe, names))}


def countable(body: Json) -> Json:
    body = canonical(body)
    config, system = body.get("generationConfig", {}), body.get("systemInstruction", {})
    return {
        "system": list(map(_block, system.get("parts", ()))),
        "messages": [{"role": each["role"], "content": list(map(_block, each["parts"]))} for each in body["contents"]],
        "tools": body.get("tools"),
        "response_format": config.get("responseSchema") or config.get("responseJsonSchema"),
        "max_tokens": config.get("maxOutputTokens"),
    }


def _block(part: Json) -> Json:
    if "inlineData" in part or "fileData" in part:
        return {"type": "file"}
    if call := part.get("functionCall"):
        return {"name": call["name"], "input": call.get("args", {})}
    if result := part.get("functionResponse"):
        values = list(result["response"].values())
        text = values[0] if len(values) == 1 and isinstance(values[0], str) else as_text(result["response"])
        return {"content": [{"text": text}, *map(_block, result.get("parts", ()))]}
    return {name: value for name, value in part.items() if name != "thoughtSignature"}


def thinks(body: Json, rules: Rules) -> bool:
    return bool(canonical(body).get("generationConfig", {}).get("thinkingConfig", {}).get("includeThoughts"))


def overflow_message(window: int, tokens: int, cap: int) -> str:
    return f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window})."


def error(fault: Fault) -> tuple[int, Json]:
    status, message, details = fault.status or 500, fault.message, list[Json]()
    if fault.kind == "auth":
        status, message = 400, "API key not valid. Please pass a valid API key."
        details.append({"@type": f"{_DETAIL}ErrorInfo", "reason": "API_KEY_INVALID"})
    elif fault.kind in ("rate_limit", "quota"):  # the same words, and only the details differ
        message = "You exceeded your current quota, please check your plan and billing details."
        period = "Day" if fault.kind == "quota" else "Minute"
        violation = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel", "quotaValue": "1000"}
        details.append({"@type": f"{_DETAIL}QuotaFailure", "violations": [violation]})
        if wait := fault.headers.get("retry-after"):
            details.append({"@type": f"{_DETAIL}RetryInfo", "retryDelay": f"{wait}s"})
    name = _STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
    return status, {
        "error": {"code": status, "message": message, "status": name} | ({"details": details} if details else {})
    }


def error_event(body: Json, position: int) -> bytes:
    """Google writes plain JSON, not an event."""
    return dumps(body) + b"\n"


def whole(turn: BilledReply, rules: Rules) -> Any:
    if turn.request.path.endswith("streamGenerateContent"):
        return list(_chunks(turn, rules))
    return _chunk(turn, _parts(turn, rules, lambda text: [text] if text else []), is_last=True)


def events(turn: BilledReply, rules: Rules) -> Iterator[bytes]:
    return map(sse.data, _chunks(turn, rules))


def _chunks(turn: BilledReply, rules: Rules) -> Iterator[Json]:
    parts = _parts(turn, rules, sse.words)
    if not parts or "text" not in parts[-1]:
        parts.append({"text": ""})
    return (_chunk(turn, [part], is_last=part is parts[-1]) for part in parts)


def _parts(turn: BilledReply, rules: Rules, split: Callable[[str], list[str]]) -> list[Json]:
    thoughts = [{"text": text, "thought": True} for text in split(turn.reply.reasoning or "")]
    said: list[Json] = [{"text": text} for text in split(turn.reply.text)]
    calls: list[Json] = [{"functionCall": call} for call in _calls(turn) or ()]
    if (said or calls) and (thoughts or demands_signatures(turn.request.model, rules)):
        (calls[0] if calls else said[-1])["thoughtSignature"] = _SIGNATURE
    return [*thoughts, *said, *calls]


def _calls(turn: BilledReply) -> list[Json] | None:
    """None where the arguments of one are no JSON object, which Google reports in place of all the calls."""
    try:
        return [
            {**({"id": call.id} if call.id else {}), "name": call.name, "args": {**loads(call.arguments_text)}}
            for call in turn.reply.calls
        ]
    except (ValueError, TypeError):
        return None


def _chunk(turn: BilledReply, parts: list[Json], *, is_last: bool) -> Json:
    candidate: Json = {"content": {"role": "model", **({"parts": parts} if parts else {})}, "index": 0}
    usage = {"promptTokenCount": turn.input_tokens, "totalTokenCount": turn.input_tokens}
    if is_last:
        usage |= {"candidatesTokenCount": turn.output_tokens, "totalTokenCount": turn.input_tokens + turn.output_tokens}
        usage |= {"cachedContentTokenCount": turn.request.cached_tokens} if turn.request.cached_tokens else {}
    if is_last and turn.finishes:
        reason = _REASONS.get(turn.reply.stop, turn.reply.stop)
        candidate["finishReason"] = "MALFORMED_FUNCTION_CALL" if _calls(turn) is None else reason
    identity = {"modelVersion": turn.request.model, "responseId": f"reply-{turn.request.number}"}
    return {"candidates": [candidate], **({"usageMetadata": usage} if turn.reply.usage else {}), **identity}
