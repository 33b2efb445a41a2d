"""Anthropic's replies and errors."""

from contextkeel.formats.entry import ToolCall
from contextkeel.formats.parts import is_text, objects, string, text_of
from contextkeel.formats.reply import ModelReply, Stop, Usage, count
from contextkeel.jsonio import Json

_ERROR_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
_STOPS: dict[object, Stop] = {
    **dict.fromkeys(("end_turn", "stop_sequence", "tool_use", None), Stop.FINISHED),
    **dict.fromkeys(("pause_turn", "compaction"), Stop.PAUSED),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), Stop.CUT_OFF),
    **dict.fromkeys(("server_timeout", "schema_enforcement_failed"), Stop.CUT_OFF),
    **dict.fromkeys(("refusal", "sensitive"), Stop.FILTERED),
}


def read_reply(body: Json) -> ModelReply:
    # The API may write an empty text block, yet refuses to read one.
    blocks = [block for block in objects(body.get("content")) if not is_text(block) or text_of([block]).strip()]
    calls, reason = [read_call(block) for block in blocks if block.get("type") == "tool_use"], body.get("stop_reason")
    stop = Stop.UNCLEAR if reason == "tool_use" and not calls else _STOPS.get(reason, Stop.UNCLEAR)
    return ModelReply(
        stop=Stop.FAILED if body.get("error") or "content" not in body else stop,
        messages=[{"role": "assistant", "content": blocks}],
        text=text_of(body.get("content")),
        calls=calls,
        has_more=reason == "stop_sequence" or any(not is_text(b) and b.get("thinking") != "" for b in blocks),
        is_resumable=bool(((body.get("stop_details") or {}).get("resumption") or {}).get("token")),
        usage=_read_usage(body.get("usage") or {}),
        id=string(body.get("id")),
        model=string(body.get("model")),
        stop_reason=string(reason),
    )


def read_call(block: Json) -> ToolCall:
    return ToolCall(string(block.get("id")), string(block.get("name")), string(block.get("input")))


def error_body(status: int, message: str) -> Json:
    kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def _read_usage(usage: Json) -> Usage | None:
    """The provider's own compaction is billed, but left out of the top-level figures."""
    billed = [usage, *(each for each in objects(usage.get("iterations")) if each.get("type") == "compaction")]
    fresh, written, cached, output = (sum(count(each.get(name)) for each in billed) for name in _COUNTS)
    return Usage(total, output, cached) if (total := fresh + written + cached) else None
