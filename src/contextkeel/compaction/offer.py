"""The recall tool as we offer it ourselves, and the replies that hold its calls."""

import json
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256

from contextkeel.formats import Format
from contextkeel.formats.entry import ToolCall
from contextkeel.jsonio import Json, as_text, loads

_NAMES = ("recall", "recall_earlier", "contextkeel_recall")
_DESCRIPTION = (
    "Bring back earlier parts of this conversation that were cut or shortened. Use it before you guess a value, "
    "ask the user again or repeat a call. Give a query to search for, or a handle such as m12r0 to read."
)
_PARAMETERS = {"query": {"type": "string"}, "handle": {"type": "string"}, "page": {"type": "integer"}}


def free_name(format: Format, request: Json) -> str | None:
    """None where the client has declared our tool itself, or cannot safely be given it."""
    if not format.is_free_to_call(request) or is_declared(format, request):
        return None
    taken = format.tool_names(request)
    return next((name for name in _NAMES if name not in taken), None)


def is_recall(tool_name: str) -> bool:
    """Frameworks put a prefix before a tool's name."""
    return tool_name == "recall" or tool_name.endswith(("_recall", ".recall", "-recall"))


def may_be_ours(tool_name: str) -> bool:
    return tool_name in _NAMES or is_recall(tool_name)


def is_declared(format: Format, request: Json) -> bool:
    """A tool of that name which takes other arguments is somebody else's."""
    if not any(map(is_recall, format.tool_names(request))):
        return False
    named = [
        as_text(tool)
        for tool in format.tools(request)
        if any(map(is_recall, format.tool_names(format.with_tools({}, [tool]))))
    ]
    return not named or any('"handle"' in text or '"properties":{"' not in text for text in named)


def schema_for(format: Format, name: str) -> Json:
    return format.tool_schema(name, _DESCRIPTION, {"type": "object", "properties": _PARAMETERS})


def fingerprint(text: str, calls: Iterable[ToolCall]) -> str:
    """Of a reply, however a client spaces its text and its arguments when it sends it back."""
    return sha256(b"".join([ascii("".join(text.split())).encode(), *map(call_digest, calls)])).hexdigest()[:16]


def call_digest(call: ToolCall) -> bytes:
    """The same for a repeat of the call, however its arguments are ordered and spaced."""
    arguments = call.arguments or "{}"
    with suppress(ValueError, RecursionError):
        arguments = json.dumps(loads(arguments), sort_keys=True)
    return sha256(f"{call.name} {arguments}".encode(errors="replace")).digest()
