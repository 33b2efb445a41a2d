"""A request in a provider's format, from a body or from messages in any of the forms that frameworks give them."""

from itertools import islice
from typing import Any

from contextkeel.errors import InvalidRequest
from contextkeel.formats import Format, format_of, unlabelled
from contextkeel.formats.parts import objects, string
from contextkeel.formats.unlabelled import HISTORY_FIELDS, stated_role, why_unreadable
from contextkeel.jsonio import Json, without
from contextkeel.report.log import Log, is_empty
from contextkeel.report.readers import langchain, sharegpt
from contextkeel.report.readers.fields import decoded, first, mapping, text

WANTED = f"a list of messages or an object with {' or '.join(map(repr, sorted(HISTORY_FIELDS, reverse=True)))}"
_PLAIN_ROLES, _PLAIN_FIELDS = ("user", "assistant", "system", "tool"), {"role", "content", "tool_call_id"}
_RUN_FIELDS = {"format", "id", "calls"}


def is_conversation(value: object) -> bool:
    if isinstance(value, dict):
        return unlabelled.is_request(value) or _listed_in(value) is not None
    return isinstance(value, list) and not langchain.is_message(value)


def is_message(value: object) -> bool:
    return stated_role(value) is not None or langchain.is_message(value) or sharegpt.is_message(value)


def described(value: object) -> str:
    if not isinstance(value, dict):
        return "is not one"
    return f"has the fields {', '.join(name[:40] for name in islice(value, 8)) or '(none)'}"


def log_of(name: str, value: Any, format_name: str | None) -> Log:
    if isinstance(value, list):
        log = _of_messages(name, value, {}, format_name)
    elif not isinstance(value, dict):
        raise InvalidRequest(f"expected {WANTED}, but this {described(value)}.")
    elif type(value.get("format")) is int or value.keys() >= _RUN_FIELDS:
        log = _of_exported_run(name, value, format_name)
    elif (messages := _listed_in(value)) is not None:
        log = _of_messages(name, messages, value, format_name)
    elif not HISTORY_FIELDS.isdisjoint(value):
        log = Log(name=name, request=value, format=format_of(value, format_name))
    else:
        raise InvalidRequest(f"expected {WANTED}, but this {described(value)}.")
    _check_is_understood(log)
    return log


def in_a_providers_form(messages: list[Any]) -> list[Any]:
    if messages and sharegpt.is_message(messages[0]):
        return sharegpt.as_chat(messages)
    if any(map(_has_typed_parts, messages)):
        return [each for message in messages for each in _from_typed_parts(message)]
    return list(map(langchain.as_chat, messages))


def with_setting(log: Log, *, model: str = "", system: str = "", tools: object = None) -> Json:
    """The request, with whichever of these it lacks."""
    request, format = log.request, log.format
    if system and not format.system_text(request) and stated_role(log.messages[0]) not in ("system", "developer"):
        opening = format.with_system(format.with_history(request, []), system)
        request = format.with_history(opening, [*format.history(opening), *log.messages])
    if (schemas := objects(decoded(tools))) and not format.tools(request):
        request = format.with_tools(request, [_as_sent(schema, format) for schema in schemas])
    return format.with_model(request, model) if model and not log.model else request


def _as_sent(tool: Json, format: Format) -> Json:
    if "name" not in tool or "input_schema" in tool:
        return tool
    return format.tool_schema(string(tool["name"]), string(tool.get("description")), mapping(tool.get("parameters")))


def _listed_in(value: Json) -> list[Any] | None:
    """The messages, unless `value` is a request as a provider takes it."""
    for name in ("messages", "input", *sharegpt.HISTORY_FIELDS):
        found = value.get(name) if name == "input" else decoded(value.get(name))
        if not isinstance(found, list) or not found or stated_role(value):
            continue
        if len(found) == 1 and isinstance(found[0], list) and is_conversation(found[0]):  # LangChain's batch of one
            return found[0]
        if name in HISTORY_FIELDS and found is value[name]:
            return found if any(map(_is_a_frameworks, found)) else None
        if is_message(found[0]):
            return found
    return None


def _is_a_frameworks(message: object) -> bool:
    if isinstance(message, dict) and message.get("role") in _PLAIN_ROLES and message.keys() <= _PLAIN_FIELDS:
        return False  # most are, and a log may have millions
    return langchain.is_message(message) or sharegpt.is_message(message) or _has_typed_parts(message)


def _of_messages(name: str, given: list[Any], beside: Json, format_name: str | None) -> Log:
    messages = in_a_providers_form(given)
    if format_name or any(map(_is_a_frameworks, given)):
        format = format_of({}, format_name or "chat")
    else:
        format = unlabelled.format_of_messages(messages)
    log = Log(name=name, request=format.with_history({}, messages), format=format)
    from_end = [
        turn for place, message in enumerate(given, -len(given)) if (turn := langchain.logged_turn(message, place))
    ]
    model = text(beside, "model") or next((turn.model for turn in reversed(from_end)), "")
    if messages:
        setting = {"system": text(beside, "system"), "tools": first(beside, "tools", "functions")}
        request = with_setting(log, model=model, **setting)
    else:
        request = log.request
    logged = tuple(turn._replace(sent=len(format.history(request)) + turn.sent) for turn in from_end)
    return Log(name=name, request=request, format=format, is_bare=not beside, logged=logged)


def _has_typed_parts(message: object) -> bool:
    """OpenTelemetry's form. Gemini's parts have no type."""
    return isinstance(message, dict) and any("type" in part for part in objects(message.get("parts")))


def _from_typed_parts(message: Any) -> list[Any]:
    if not _has_typed_parts(message):
        return [{**without(message, "parts"), "content": ""} if mapping(message).get("parts") == [] else message]
    results, content, calls = list[Json](), list[Json](), list[Json]()
    for part in objects(message["parts"]):
        if (kind := part.get("type")) == "tool_call_response":
            result = string(first(part, "response", "result"))
            results.append({"role": "tool", "tool_call_id": string(part.get("id")), "content": result})
        elif kind == "tool_call":
            calls.append(langchain.chat_call(part.get("id"), part.get("name"), part.get("arguments")))
        elif kind == "text":
            content.append({"type": "text", "text": string(first(part, "content", "text"))})
        elif kind in ("blob", "uri", "file", "binary"):  # their bytes are no text
            content.append({"type": "image_url" if part.get("modality") == "image" else "file"})
        else:
            content.append(part)
    role = "user" if message.get("role") == "tool" else message.get("role")
    said = content[0]["text"] if [part.get("type") for part in content] == ["text"] else content or None
    rest = {"role": role, "content": said} | ({"tool_calls": calls} if calls else {})
    return [*results, rest] if content or calls else results


def _check_is_understood(log: Log) -> None:
    """A framework's own form of messages can pass for a provider's, and would give figures that mean nothing."""
    if not (messages := log.messages):
        raise InvalidRequest("it holds no messages.")
    if not any(stated_role(message) == "user" for message in messages) and (roles := log.unknown_roles):
        found = ", ".join(map(repr, islice(roles, 5)))
        raise InvalidRequest(f"no message has the role 'user'. Rename {found} to system, user, assistant or tool.")
    if not any(why_unreadable(message, log.format) or not is_empty(log.format.read(message)) for message in messages):
        raise InvalidRequest(f"no message has any 'content'. The first {described(messages[0])}.")


def _of_exported_run(name: str, document: Json, format_name: str | None) -> Log:
    from contextkeel.runs.snapshots import parse

    run = parse(document)
    # A person may add an instruction to an exported run as plain text.
    messages = [unlabelled.user_message(each) if isinstance(each, str) else each for each in run.messages]
    named = format_name or run.api
    format = format_of({}, named) if named else unlabelled.format_of_messages(messages)
    request = format.with_history({}, messages)
    if run.system:
        opening = format.with_system(format.with_history({}, []), run.system)
        request = format.with_history(opening, [*format.history(opening), *messages])
    return Log(name=name, request=format.with_model(request, run.model) if run.model else request, format=format)
