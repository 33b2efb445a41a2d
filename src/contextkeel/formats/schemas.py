"""JSON schemas in the subset that providers can enforce on an answer."""

import re
from typing import Any

from contextkeel.jsonio import Json, as_text

_KEPT = ("type", "enum", "const", "title", "description")
_HANDLED = ("properties", "required", "additionalProperties", "items", "anyOf", "oneOf", "$defs", "discriminator")


class _Unenforceable(Exception):
    pass


def strict(schema: Json) -> Json | None:
    """With closed objects, every field required, and other limits in words. None if that changes its meaning."""
    try:
        return _strict(schema) if schema.get("type") == "object" else None
    except _Unenforceable:
        return None


def named(schema: Json) -> Json:
    """As OpenAI's two formats take it."""
    name, closed = re.sub(r"[^A-Za-z0-9_-]", "_", schema.get("title") or "answer")[:64], strict(schema)
    return {"name": name, "schema": closed or schema, "strict": closed is not None}


def is_recursive(schema: Json) -> bool:
    """Whether some definitions remain once all those that refer to no other are taken away, again and again."""
    left = {f'"#/$defs/{name}"': as_text(each) for name, each in schema.get("$defs", {}).items()}
    while leaves := [name for name, text in left.items() if not any(other in text for other in left)]:
        left = {name: text for name, text in left.items() if name not in leaves}
    return bool(left)


def _strict(schema: Any) -> Json:
    if not isinstance(schema, dict) or not schema.keys() & {"type", "enum", "const", "anyOf", "oneOf", "$ref"}:
        raise _Unenforceable
    if "$ref" in schema:  # it may have nothing beside it
        return {"$ref": schema["$ref"]}
    closed = {name: schema[name] for name in _KEPT if name in schema}
    if limits := {name: value for name, value in schema.items() if name not in (*_KEPT, *_HANDLED)}:
        closed["description"] = f"{schema.get('description', '')} {as_text(limits)}".lstrip()
    if schema.get("type") == "object":
        if "properties" not in schema or schema.get("additionalProperties"):
            raise _Unenforceable
        fields = {name: _strict(each) for name, each in schema["properties"].items()}
        closed |= {"properties": fields, "required": list(fields), "additionalProperties": False}
    if schema.get("type") == "array":
        closed["items"] = _strict(schema.get("items"))
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        closed["anyOf"] = list(map(_strict, choices))
    if "$defs" in schema:
        closed["$defs"] = {name: _strict(each) for name, each in schema["$defs"].items()}
    return closed
