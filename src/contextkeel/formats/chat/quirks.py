"""What vendors and chat templates demand beyond OpenAI's rules. Each quirk is one change to a copy of the request."""

from collections.abc import Callable, Collection

from contextkeel.formats.base import VALID_ARGUMENTS
from contextkeel.formats.parts import as_valid_arguments, parts_of
from contextkeel.jsonio import Json, without

OF_SERVERS = ("no_developer", "one_system", "needs_reasoning", "needs_signatures", "new_cap_name", "old_cap_name")
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")
_SIGNATURE_FIELDS = ("extra_content", "thought_signature", "provider_specific_fields")
_STAND_IN_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_SYSTEM_ROLES = ("system", "developer")
_QUIRK_BY_FAMILY = {"deepseek": "needs_reasoning", "kimi": "needs_reasoning", "gemini": "needs_signatures"}
_REFUSED = (
    r"(?:unknown|unrecogni|unsupported|not supported|not permitted|not allowed|unexpected|invalid|corrupt|extra )"
)
BY_WORDING = {
    "needs_reasoning": r"reasoning_content.{0,80}(?:missing|must be passed|required)|missing.{0,40}reasoning_content",
    "needs_signatures": r"missing.{0,40}thought.signature|thought.signature.{0,40}(?:missing|required)",
    "no_reasoning": rf"{_REFUSED}.{{0,80}}\breasoning(?:_content|_details)?\b|reasoning_\w+.{{0,80}}{_REFUSED}",
    "no_signatures": rf"{_REFUSED}.{{0,80}}(?:extra_content|signature)|(?:extra_content|signature).{{0,80}}{_REFUSED}",
    "no_developer": r"\bdeveloper\b.{0,80}(?:role|not one of|expected|support)|(?:role|invalid).{0,80}\bdeveloper\b",
    "one_system": r"system message.{0,40}(?:beginning|first|start|only)|(?:one|single|multiple) system message",
    "alternating": r"alternat|successive|consecutive|role user after role tool",
    "new_cap_name": r"use max_completion_tokens instead",
    "old_cap_name": rf"{_REFUSED}.{{0,40}}max_completion_tokens|max_completion_tokens.{{0,30}}not (?:permit|supp)",
}


def quirks_of_fallback(model: str, primary_model: str, same_origin: bool) -> frozenset[str]:
    family = _family(model)
    quirks = {_QUIRK_BY_FAMILY[family]} if family else set()
    if family != _family(primary_model) or not (same_origin or family):
        quirks |= {"no_signatures"} if "needs_reasoning" in quirks else {"no_signatures", "no_reasoning"}
    return frozenset(quirks if same_origin else quirks | {"no_developer"})


def _family(model: str) -> str | None:
    return next((family for family in _QUIRK_BY_FAMILY if family in model.lower()), None)


def adapted(request: Json, quirks: Collection[str]) -> Json:
    messages = request["messages"]
    for quirk, change in _CHANGES.items():
        if quirk in quirks and not (quirk == "no_reasoning" and "needs_reasoning" in quirks):
            messages = change(messages)
    if "new_cap_name" in quirks:
        request = _renamed(request, "max_tokens", "max_completion_tokens")
    elif "old_cap_name" in quirks:
        request = _renamed(request, "max_completion_tokens", "max_tokens")
    return {**request, "messages": messages}


def _renamed(request: Json, old: str, new: str) -> Json:
    return {new if name == old else name: value for name, value in request.items()}


def _each(role: str, change: Callable[[Json], Json]) -> Callable[[list[Json]], list[Json]]:
    return lambda messages: [change(message) if message.get("role") == role else message for message in messages]


def _unsigned(message: Json) -> Json:
    calls = [without(call, *_SIGNATURE_FIELDS) for call in message.get("tool_calls") or ()]
    return without(message, *_SIGNATURE_FIELDS) | ({"tool_calls": calls} if calls else {})


def _signed(message: Json) -> Json:
    calls = message.get("tool_calls")
    if not calls or calls[0].get("extra_content"):
        return message
    return {**message, "tool_calls": [{**calls[0], "extra_content": _STAND_IN_SIGNATURE}, *calls[1:]]}


def _with_valid_arguments(message: Json) -> Json:
    calls = [
        {**call, "function": as_valid_arguments(call["function"])} if call.get("function") else call
        for call in message.get("tool_calls") or ()
    ]
    return {**message, "tool_calls": calls} if calls else message


def _with_reasoning(message: Json) -> Json:
    # Some vendors take an empty string for a missing one.
    return {**message, "reasoning_content": message.get("reasoning_content") or " "}


def _one_system(messages: list[Json]) -> list[Json]:
    system = [message for message in messages if message.get("role") in _SYSTEM_ROLES]
    rest = [message for message in messages if message.get("role") not in _SYSTEM_ROLES]
    return [{**system[0], "role": "system", "content": _joined(system)}, *rest] if system else messages


def _alternating(messages: list[Json]) -> list[Json]:
    merged: list[Json] = []
    for message in messages:
        role, last = message.get("role"), merged[-1] if merged else {"role": "system"}
        if role == last.get("role") and role in ("user", "assistant"):
            merged[-1] = {**last, **message, "content": _joined([last, message])}
            continue
        if role == "user" and last.get("role") == "tool":
            merged.append({"role": "assistant", "content": "(The results arrived.)"})
        elif role == "assistant" and last.get("role") in _SYSTEM_ROLES:
            merged.append({"role": "user", "content": "(The conversation begins.)"})
        merged.append(message)
    return merged


def _joined(messages: list[Json]) -> str | list[Json]:
    contents = [message["content"] for message in messages if message.get("content")]
    if all(isinstance(content, str) for content in contents):
        return "\n\n".join(contents)
    return [part for content in contents for part in parts_of(content)]


_CHANGES: dict[str, Callable[[list[Json]], list[Json]]] = {
    "no_developer": _each("developer", lambda message: {**message, "role": "system"}),
    "one_system": _one_system,
    "alternating": _alternating,
    "no_reasoning": _each("assistant", lambda message: without(message, *REASONING_FIELDS)),
    VALID_ARGUMENTS: _each("assistant", _with_valid_arguments),
    "no_signatures": _each("assistant", _unsigned),
    "needs_reasoning": _each("assistant", _with_reasoning),
    "needs_signatures": _each("assistant", _signed),
}
