"""LangChain's messages in Chat's form: from `dumps`, `messages_to_dict` and `model_dump`, or (role, text) pairs."""

from typing import Any

from contextkeel.formats.parts import objects, string
from contextkeel.jsonio import Json
from contextkeel.report.log import LoggedTurn
from contextkeel.report.readers.fields import first, mapping, text, usage_of

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "function", "chat": ""}
_BLOCKS_THAT_REPEAT_CALLS = ("tool_use", "tool_call", "function_call", "tool_call_chunk")


def is_message(value: object) -> bool:
    return _fields(value) is not None


def as_chat(value: Any) -> Any:
    if (fields := _fields(value)) is None:
        return value
    content, extra = fields.get("content"), mapping(fields.get("additional_kwargs"))
    calls = objects(fields.get("tool_calls")) + objects(fields.get("invalid_tool_calls"))
    message = {"role": fields["role"], "content": string(content) if isinstance(content, dict) else content}
    if calls := calls or objects(extra.get("tool_calls")):
        message["tool_calls"] = [
            call if "function" in call else chat_call(call.get("id"), call.get("name"), call.get("args"))
            for call in calls
        ]
        if isinstance(content, list):
            message["content"] = [
                part for part in content if mapping(part).get("type") not in _BLOCKS_THAT_REPEAT_CALLS
            ]
    elif extra.get("function_call"):
        message["function_call"] = extra["function_call"]
    name = "name" if fields["role"] == "function" else "tool_call_id"
    return message | ({name: fields[name]} if fields.get(name) else {})


def chat_call(id: object, name: object, arguments: object) -> Json:
    function = {"name": string(name), "arguments": string({} if arguments is None else arguments)}
    return {"id": string(id), "type": "function", "function": function}


def logged_turn(value: object, sent: int) -> LoggedTurn | None:
    """A reply keeps its own usage and model."""
    fields = _fields(value) or {}
    about = mapping(fields.get("response_metadata"))
    usage = usage_of(fields.get("usage_metadata") or first(about, "token_usage", "usage"))
    return LoggedTurn(sent, usage, None, text(about, "model_name", "model")) if usage else None


def _fields(value: Any) -> Json | None:
    match value:
        case {"lc": _, "id": [*_, str(kind)], "kwargs": dict(fields)}:
            pass
        case {"type": str(kind), "data": {"content": _} as fields}:
            pass
        case {"type": str(kind), "content": _} if "role" not in value or kind == "chat":
            fields = dict(value)
        case {"role": "human" | "ai" as kind} if "content" in value:
            fields = dict(value)
        case {"role": "assistant", "tool_calls": [{"args": _}, *_]}:
            kind, fields = "ai", dict(value)
        case [str(kind), str(content)]:
            kind, fields = {"user": "human", "assistant": "ai"}.get(kind, kind), {"content": content}
        case _:
            return None
    role = _ROLES.get(kind.removesuffix("Chunk").removesuffix("Message").lower())
    return None if role is None else {**fields, "role": role or fields.get("role")}
