"""Ollama's own routes. Like the real server, it drops what does not fit unless the request forbids that."""

from collections.abc import Iterator
from dataclasses import fields

from contextkeel.jsonio import Json, dumps, loads
from contextkeel.testing import sse
from contextkeel.testing.faults import Fault
from contextkeel.testing.rules import Rules
from contextkeel.testing.script import BilledReply, Call, Request

PING = b" "  # the format has none, but space before a line does no harm
STREAM_TYPE = "application/x-ndjson"
_CREATED_AT = "2025-01-01T00:00:00Z"
_TYPES = {"role": str, "content": str, "thinking": str, "images": list, "tool_calls": list, "tool_name": str}


def identify(request: Request, path: str) -> None:
    """The list of loaded models is for Ollama's own clients, so that to the others this is another make of server."""
    if request.method == "POST" and path.endswith("/api/chat"):
        request.format, request.route, request.stream = "ollama", "reply", request.body.get("stream") is not False
    elif request.method == "POST" and path.endswith("/api/generate") and not request.body.get("prompt"):
        request.format, request.route = "ollama", "load"
    elif path.endswith(("/api/ps", "/api/tags", "/api/version")) and request.headers.get("user-agent", "").startswith(
        "ollama"
    ):
        request.format, request.route = "ollama", "models"


def rules_for(body: Json, rules: Rules) -> Rules:
    """`window` is the server's default, and `truncate_silently` makes it one from before `truncate` existed."""
    options = body.get("options")
    asked = options.get("num_ctx") if isinstance(options, dict) else None
    own: Json = {
        "window": asked if isinstance(asked, int) and asked > 0 else rules.window,
        "cap_counts": False,
        "truncate_silently": rules.truncate_silently or body.get("truncate") is not False,
    }
    return Rules(**{field.name: getattr(rules, field.name) for field in fields(Rules)} | own)


def problems(body: Json, rules: Rules) -> Iterator[str]:
    messages = body["messages"]
    for message in messages:
        for name, kind in _TYPES.items():
            if not isinstance(message.get(name), kind | None):
                yield f"json: cannot unmarshal into Go struct field ChatRequest.messages.{name} of type {kind.__name__}"
        if any(not isinstance(call["function"].get("arguments", {}), dict) for call in message.get("tool_calls") or ()):
            yield "Value looks like object, but can't find closing '}' symbol"
    if rules.paired_calls:
        yield from _pairing_problems(messages)
    roles = [message["role"] for message in messages]
    if rules.single_system and "system" in roles[1:]:
        yield "System message must be at the beginning."
    if rules.user_first and next((role for role in roles if role != "system"), "user") != "user":
        yield "The first message after the system prompt must use the 'user' role."


def _pairing_problems(messages: list[Json]) -> Iterator[str]:
    waiting: list[str] = []
    for message in [*messages, {"role": "end"}]:
        if message["role"] != "tool":
            if waiting:
                yield f"Missing tool result for the calls to: {', '.join(waiting)}"
            waiting = [call["function"]["name"] for call in message.get("tool_calls") or ()]
        elif waiting:
            waiting.remove(message["tool_name"] if message.get("tool_name") in waiting else waiting[0])
        else:
            yield "Unexpected tool result: no call is waiting for one."


def countable(body: Json) -> Json:
    messages = [
        {**message, "images": [{"type": "image"} for _ in message["images"]]} if message.get("images") else message
        for message in body["messages"]
    ]
    cap = max(0, (body.get("options") or {}).get("num_predict") or 0)
    return {"messages": messages, "tools": body.get("tools"), "max_tokens": cap}


def thinks(body: Json, rules: Rules) -> bool:
    return bool(body.get("think"))


def overflow_message(window: int, tokens: int, cap: int) -> str:
    return "the input length exceeds the context length"


def error(fault: Fault) -> tuple[int, Json]:
    return fault.status or 500, {"error": fault.message}


def error_event(body: Json, position: int) -> bytes:
    return _line(body)


def metadata(request: Request, rules: Rules, loaded: dict[str, int | None]) -> Json:
    """`loaded` has the window with which each model was last used."""
    if request.route == "load":
        return {"model": request.model, "created_at": _CREATED_AT, "response": "", "done": True, "done_reason": "load"}
    if request.path.endswith("/api/version"):
        return {"version": "0.11.0" if rules.truncate_silently else "0.24.0"}
    names = {model if ":" in model else f"{model}:latest": window for model, window in loaded.items()}
    return {"models": [{"name": name, "model": name, "context_length": window} for name, window in names.items()]}


def whole(turn: BilledReply, rules: Rules) -> Json:
    reply = turn.reply
    said = {"thinking": reply.reasoning, "tool_calls": _calls(turn)}
    return _piece(turn, content=reply.text, **{name: value for name, value in said.items() if value}) | _ending(turn)


def events(turn: BilledReply, rules: Rules) -> Iterator[bytes]:
    yield from (_line(_piece(turn, thinking=word)) for word in sse.words(turn.reply.reasoning or ""))
    yield from (_line(_piece(turn, content=word)) for word in sse.words(turn.reply.text))
    yield from (_line(_piece(turn, tool_calls=[call])) for call in _calls(turn))
    yield _line(_piece(turn) | _ending(turn))


def _line(payload: Json) -> bytes:
    return dumps(payload) + b"\n"


def _piece(turn: BilledReply, **said: object) -> Json:
    message = {"role": "assistant", "content": "", **said}
    return {"model": turn.request.model, "created_at": _CREATED_AT, "message": message, "done": False}


def _calls(turn: BilledReply) -> list[Json]:
    return [
        {"id": id, "function": {"index": index, "name": call.name, "arguments": _arguments(call)}}
        for index, (id, call) in enumerate(turn.calls("call"))
    ]


def _arguments(call: Call) -> object:
    """The server parses them, so it never sends malformed ones."""
    try:
        return loads(call.arguments_text)
    except ValueError:
        return {}


def _ending(turn: BilledReply) -> Json:
    reason = "length" if turn.reply.stop == "length" else "stop"
    usage = {"prompt_eval_count": turn.input_tokens, "eval_count": turn.output_tokens}
    return {"done": True, **({"done_reason": reason} if turn.finishes else {}), **(usage if turn.reply.usage else {})}
