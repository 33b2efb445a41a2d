"""Ollama's messages: plain text with images beside it, and calls and results that need have no id."""

from contextkeel.errors import InvalidRequest
from contextkeel.formats.entry import Entry, Media, Role, ToolCall, ToolResult
from contextkeel.formats.parts import objects, string
from contextkeel.jsonio import Json

IMAGE_TOKENS = 768  # as the server reckons when it decides what fits
_ROLES: dict[str, Role] = {"system": "system", "user": "user", "tool": "tool"}


def read(message: Json) -> Entry:
    if not isinstance(role := message.get("role"), str):
        raise InvalidRequest("it has no 'role'")
    if not isinstance(content := message.get("content"), str | None):
        raise InvalidRequest(f"content must be text, not {type(content).__name__}")
    entry = Entry(role=_ROLES.get(role.lower(), "assistant"), unquoted=string(message.get("thinking")))
    entry.media = [Media("image", IMAGE_TOKENS) for _ in images_in(message)]
    if entry.role == "tool":
        name = string(message.get("tool_name") or message.get("name"))
        entry.results.append(ToolResult(string(message.get("tool_call_id")) or name, content or "", name=name))
        return entry
    entry.text, entry.calls = content or "", calls_in(message)
    if entry.role == "assistant" and "</think>" in entry.text:  # many templates drop it from earlier turns
        entry.doubtful_text = entry.text.rpartition("</think>")[0]
    return entry


def images_in(message: Json) -> list[object]:
    return list(images) if isinstance(images := message.get("images"), list | tuple) else []


def calls_in(message: Json) -> list[ToolCall]:
    return [read_call(call) for call in objects(message.get("tool_calls"))]


def read_call(call: Json) -> ToolCall:
    """One without an id goes by its name."""
    function = call.get("function") or {}
    name = string(function.get("name"))
    return ToolCall(string(call.get("id")) or name, name, string(function.get("arguments") or {}))


def to_send_back(message: Json) -> Json:
    """Each call gets an id, so that two of one name can be told apart. Servers that know no ids ignore them."""
    kept = {name: value for name, value in message.items() if value}
    if calls := objects(kept.get("tool_calls")):
        kept["tool_calls"] = [{**call, "id": call.get("id") or f"call_{index}"} for index, call in enumerate(calls)]
    return {"role": "assistant", "content": "", **kept}


def has_untyped_call(message: Json) -> bool:
    functions = [call.get("function") for call in objects(message.get("tool_calls")) if "type" not in call]
    return any(isinstance(function.get("arguments"), dict) for function in objects(functions))


def answers_by_name(message: Json) -> bool:
    return message.get("role") == "tool" and bool(message.get("tool_name")) and not message.get("tool_call_id")


def is_only_ollamas(message: Json) -> bool:
    """Whether it has a shape that no other format has."""
    has_own_field = isinstance(message.get("thinking"), str) or any(type(each) is str for each in images_in(message))
    return has_own_field or has_untyped_call(message) or answers_by_name(message)


def is_refused(message: Json) -> bool:
    """Whether it has a shape of Chat Completions that Ollama's own route does not take."""
    functions = objects([call.get("function") for call in objects(message.get("tool_calls"))])
    return isinstance(message.get("content"), list) or any(isinstance(f.get("arguments"), str) for f in functions)
