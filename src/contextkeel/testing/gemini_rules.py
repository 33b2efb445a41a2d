"""What Gemini demands of a request."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from contextkeel.jsonio import Json
from contextkeel.testing.rules import Rules

_THE_USERS_OWN = ("args", "response", "parameters", "parametersJsonSchema", "responseSchema", "responseJsonSchema")
_LISTS = ("contents", "parts", "tools", "functionDeclarations")
_OF_OTHER_FORMATS = ("stream", "messages", "system", "maxTokens", "maxOutputTokens", "toolChoice", "temperature")
_DATA = {"text", "inlineData", "fileData", "functionCall", "functionResponse", "toolCall", "toolResponse"}
_DATA |= {"executableCode", "codeExecutionResult"}
_BASE64 = re.compile(r"[\w+/-]*={0,2}", re.ASCII)
_SIGNS = re.compile(r"gemini-[3-9]")
_UNEQUAL = (
    "Please ensure that the number of function response parts is equal to the number of function call parts of the "
    "function call turn."
)


def canonical(value: Any) -> Any:
    """In camelCase, without nulls, with a list wherever one object may stand for it, and with every role."""
    if isinstance(value, list):
        return list(map(canonical, value))
    if not isinstance(value, dict):
        return value
    plain = Json()
    for name, item in value.items():
        name = re.sub("_([a-z])", lambda found: found[1].upper(), name) if "_" in name else name
        if item is not None:
            item = [item] if name in _LISTS and isinstance(item, dict) else item
            plain[name] = item if name in _THE_USERS_OWN else canonical(item)
    if "contents" in plain:
        plain["contents"] = [{**each, "role": each.get("role") or "user"} for each in plain["contents"]]
    return plain


def demands_signatures(model: str, rules: Rules) -> bool:
    return rules.require_thought_signatures or bool(_SIGNS.search(model))


def problems(body: Json, rules: Rules) -> Iterator[str]:
    body = canonical(body)
    for name in filter(body.__contains__, _OF_OTHER_FORMATS):
        yield f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.'
    if not body.get("contents"):
        yield "* GenerateContentRequest.contents: contents is not specified"
        return
    for index, content in enumerate(body["contents"]):
        yield from _shape_problems(f"contents[{index}]", content)
    yield from _tool_problems(body)
    turns = _turns(body["contents"])
    yield from _order_problems(turns, is_cached="cachedContent" in body, rules=rules)
    if rules.check_signatures and demands_signatures(str(body.get("model", "")), rules):
        yield from _signature_problems(turns)


def _shape_problems(place: str, content: Json) -> Iterator[str]:
    if content["role"] not in ("user", "model", "function"):
        yield "Please use a valid role: user, model."
    for name in content.keys() - {"role", "parts"}:
        yield f"""Invalid JSON payload received. Unknown name "{name}" at '{place}': Cannot find field."""
    if not content.get("parts"):
        yield f"* GenerateContentRequest.{place}.parts: contents.parts must not be empty."
    for number, part in enumerate(content.get("parts", ())):
        if len(part.keys() & _DATA) != 1:
            yield f"{place}.parts[{number}].data: required oneof field 'data' must have one initialized field"
        if not _BASE64.fullmatch(part.get("thoughtSignature", "")):
            yield f"Invalid value at '{place}.parts[{number}].thought_signature' (TYPE_BYTES), Base64 decoding failed."
        for kind, field in (("functionCall", "args"), ("functionResponse", "response")):
            if kind in part and not (part[kind].get("name") and isinstance(part[kind].get(field, {}), dict)):
                yield f"Invalid value at '{place}.parts[{number}].{kind}': it needs a name, and an object in '{field}'."


def _tool_problems(body: Json) -> Iterator[str]:
    if "cachedContent" in body and body.keys() & {"systemInstruction", "tools", "toolConfig"}:
        yield "CachedContent can not be used with a request setting system_instruction, tools or tool_config."
    names = Counter(each["name"] for tool in body.get("tools", ()) for each in tool.get("functionDeclarations", ()))
    yield from (f"Duplicate function declaration found: {name}" for name, times in names.items() if times > 1)
    if "functionCallingConfig" in body.get("toolConfig", {}) and not body.get("tools"):
        yield "Function calling config is set without function_declarations."


def _turns(contents: list[Json]) -> list[Json]:
    """The model's messages in a row are one turn. Results must come in one message."""
    turns = list[Json]()
    for is_models, run in groupby(contents, lambda content: content["role"] == "model"):
        messages = [{"role": "user", "parts": content.get("parts", [])} for content in run]
        turns += (
            [{"role": "model", "parts": [part for each in messages for part in each["parts"]]}]
            if is_models
            else messages
        )
    return turns


def _named(turn: Json, kind: str) -> list[str]:
    return sorted(part[kind].get("name", "") for part in turn["parts"] if kind in part)


def _order_problems(turns: list[Json], *, is_cached: bool, rules: Rules) -> Iterator[str]:
    if turns[0]["role"] == "model" and not is_cached and (rules.user_first or _named(turns[0], "functionCall")):
        yield "Please ensure that function call turn comes immediately after a user turn or a function response turn."
    waiting = _named(turns[0], "functionResponse") if is_cached else []
    for turn in turns:
        answered = _named(turn, "functionResponse")
        if answered and not waiting:
            yield "Please ensure that function response turn comes immediately after a function call turn."
        elif answered != waiting:
            yield _UNEQUAL
        waiting = _named(turn, "functionCall")


def _signature_problems(turns: list[Json]) -> Iterator[str]:
    """Only the steps since the user last spoke are checked, and only the first call of each."""
    for turn in reversed(turns):
        if turn["role"] == "user" and not _named(turn, "functionResponse"):
            return
        first = next((part for part in turn["parts"] if "functionCall" in part), None)
        if first and not first.get("thoughtSignature"):
            name = first["functionCall"].get("name")
            yield f"Function call is missing a thought_signature in functionCall parts: `default_api:{name}`."
