"""Messages that do not say which format is theirs, as in a log or a run's journal."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from contextkeel.errors import InvalidRequest
from contextkeel.formats import FORMATS, Format, format_of
from contextkeel.formats.entry import Entry, ToolCall, ToolResult
from contextkeel.formats.reply import MISSHAPEN
from contextkeel.jsonio import Json

HISTORY_FIELDS = {format.history_field for format in FORMATS.values()}
KNOWN_ROLES = frozenset({"system", "developer", "user", "assistant", "tool", "function", "model"})
_MESSAGE_FIELDS = {"role", "call_id"}  # a call may have an "input" too


def is_request(value: Json) -> bool:
    return not HISTORY_FIELDS.isdisjoint(value) and _MESSAGE_FIELDS.isdisjoint(value)


def stated_role(message: object) -> object:
    return message.get("role") if isinstance(message, dict) else None


def label_of(message: Json) -> str | None:
    """Its role, or else its type. What has neither is no message."""
    return next((label for name in ("role", "type") if isinstance(label := message.get(name), str)), None)


def user_message(text: str) -> Json:
    return FORMATS["chat"].user_message(text)


def read(message: Json) -> Entry:
    """By the first format that can read it."""
    return next((entry for _, entry in _readings(message)), Entry(role="assistant"))


def calls_in(message: Json, likely: str | None = None) -> tuple[str | None, list[ToolCall]]:
    """A message's function calls, and the format that they show it to have. The `likely` one is tried first."""
    readings = chain(_read_as([FORMATS[likely]] if likely else [], message), _readings(message))
    found = ((name, [call for call in entry.calls if call.is_function]) for name, entry in readings)
    return next(((name, calls) for name, calls in found if calls), (None, []))


def results_in(message: Json) -> list[ToolResult]:
    return next((entry.results for _, entry in _readings(message) if entry.results), [])


def tool_in(definition: Json | None) -> tuple[str | None, str | None, Json | None]:
    """A name, a description and the schema of the parameters, from a tool's definition or from that schema alone."""
    if definition is None:
        return None, None, None
    inner = definition.get("function") or definition.get("toolSpec") or definition
    if not isinstance(inner.get("name"), str):
        return None, None, definition
    names = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema")
    schema: Json = next((inner[name] for name in names if inner.get(name)), {})
    return inner["name"], inner.get("description"), schema.get("json", schema)


def _readings(message: Json) -> Iterator[tuple[str, Entry]]:
    owner = _owner_of(message)
    yield from _read_as([owner] if owner else FORMATS.values(), message)


def _read_as(formats: Iterable[Format], message: Json) -> Iterator[tuple[str, Entry]]:
    for format in formats:
        try:
            entry = format.read(message)
        except (InvalidRequest, *MISSHAPEN):
            continue
        yield format.name, entry


def _owner_of(message: object) -> Format | None:
    return next((format for format in FORMATS.values() if isinstance(message, dict) and format.owns(message)), None)


def format_of_messages(messages: list[Any]) -> Format:
    if owner := next(filter(None, map(_owner_of, messages)), None):
        return owner
    chat, responses = FORMATS["chat"], FORMATS["responses"]
    format = format_of(chat.with_history({}, messages))
    if format is chat:  # people put the system prompt first in a bare list, also where the format keeps it apart
        format = format_of(chat.with_history({}, messages[1:]))
    if any(stated_role(message) is None for message in messages):
        entries = [responses.read(message) for message in messages if not why_unreadable(message, responses)]
        faults = sum(bool(why_unreadable(message, format)) for message in messages)
        if len(messages) - len(entries) < faults and any(entry.role == "user" or entry.calls for entry in entries):
            return responses
    return format


def why_unreadable(message: object, format: Format) -> str | None:
    if not isinstance(message, dict):
        return f"it must be an object, not {type(message).__name__}"
    try:
        format.read(message)
    except (InvalidRequest, TypeError, AttributeError, RecursionError) as error:
        return str(error)
    return None
