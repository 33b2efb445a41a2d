"""Reads and edits one message: a role, and parts that each hold one kind of thing."""

from collections.abc import Iterator, Mapping
from itertools import count

from contextkeel.errors import InvalidRequest
from contextkeel.formats.entry import Entry, Media, Role, ToolCall, ToolResult
from contextkeel.formats.gemini.fields import drop, get, listed, put, section
from contextkeel.formats.parts import FILE_TOKENS, string
from contextkeel.jsonio import Json

IMAGE_TOKENS = 1120  # Gemini 3's default; earlier models take 258 a tile
_ROLES: dict[object, Role] = {
    **dict.fromkeys(("user", "function", "tool", "", None), "user"),
    **dict.fromkeys(("model", "assistant"), "assistant"),
}
_SIGNATURE_CHARACTERS_PER_TOKEN = 5
_BASE64_CHARACTERS_PER_TOKEN = 5  # of a text file
_ENVELOPES = ("output", "error", "result", "content")  # Google's names for "the whole result"
_LONGEST_VALUE = 200  # characters; a longer text is a document, whatever it is named


def parts_in(message: Json) -> list[Json]:
    return listed(message, "parts")


def call_in(part: Json) -> Json:
    """Empty too for the later pieces of a call that is streamed, which have no name."""
    return call if (call := section(part, "functionCall")).get("name") else {}


def result_in(part: Json) -> Json:
    return section(part, "functionResponse")


def media_in(part: Json) -> Json:
    return section(part, "inlineData") or section(part, "fileData")


def is_spoken(part: Json) -> bool:
    return isinstance(part.get("text"), str) and not part.get("thought")


def read(message: Json) -> Entry:
    if (role := _ROLES.get(message.get("role"))) is None:
        raise InvalidRequest(f"its 'role' must be user or model, not {message.get('role')!r}")
    if "parts" not in message and message.keys() != {"role"}:
        raise InvalidRequest("it has no 'parts'")
    if len(parts := parts_in(message)) < len(given := message.get("parts") or ()) and not isinstance(given, dict):
        raise InvalidRequest("its 'parts' must be objects, such as {'text': ...}")
    entry, texts = Entry(role=role), list[str]()
    for part in parts:
        entry.turn_tokens += len(string(get(part, "thoughtSignature"))) // _SIGNATURE_CHARACTERS_PER_TOKEN
        if is_spoken(part):
            texts.append(part["text"])
        elif call := call_in(part):
            entry.calls.append(read_call(call))
        elif result := result_in(part):
            entry.results.append(_read_result(result))
            entry.media += map(_price, filter(None, map(media_in, parts_in(result))))
        elif media := media_in(part):
            entry.media.append(_price(media))
        elif not _read_hosted(part, entry):
            entry.unquoted += string(part.get("text") or drop(part, "thoughtSignature") or None)
    entry.role = "tool" if entry.results else "assistant" if entry.calls else role
    entry.is_piece = entry.role == "assistant"
    entry.text = ("" if entry.is_piece else "\n").join(texts)  # a model's parts can end in the middle of a word
    return entry


def read_call(call: Json) -> ToolCall:
    name = string(call["name"])
    return ToolCall(string(call.get("id")) or name, name, string(call.get("args") or {}))


def _read_result(result: Json) -> ToolResult:
    name, response = string(result.get("name")), result.get("response")
    text = response[key] if isinstance(response, dict) and (key := _envelope(response)) else response or None
    return ToolResult(string(result.get("id")) or name, string(text), _has_failed(result), name)


def _has_failed(result: Json) -> bool:
    return bool(section(result, "response").get("error"))


def _envelope(response: Json) -> str | None:
    """The one field that holds all of a result, where its name says nothing."""
    if len(response) != 1:
        return None
    ((name, value),) = response.items()
    if name in _ENVELOPES and (value or name != "error"):
        return name
    return name if isinstance(value, str) and len(value) > _LONGEST_VALUE else None


def _read_hosted(part: Json, into: Entry) -> bool:
    """Code that Google ran, or one of its other tools. A streamed chat has a call and its outcome in two messages."""
    if code := section(part, "executableCode"):
        into.hosted.append((ToolCall("", "code_execution", string(code)), ToolResult("", "")))
    elif call := section(part, "toolCall"):
        into.hosted.append((ToolCall("", _tool_of(call), string(call.get("args"))), ToolResult("", "")))
    elif outcome := section(part, "codeExecutionResult"):
        failed = outcome.get("outcome") not in (None, "OUTCOME_OK", 1)
        _answer_hosted(into, "code_execution", ToolResult("", string(outcome.get("output")), failed))
    elif outcome := section(part, "toolResponse"):
        _answer_hosted(into, _tool_of(outcome), ToolResult("", string(outcome.get("response"))))
    else:
        return False
    return True


def _tool_of(hosted: Json) -> str:
    return string(get(hosted, "toolName") or get(hosted, "toolType")).lower() or "tool"


def _answer_hosted(entry: Entry, name: str, result: ToolResult) -> None:
    """Only a call that waits alone is known to be the one."""
    waiting = [at for at, (call, answer) in enumerate(entry.hosted) if call.name == name and not answer.name]
    call = entry.hosted.pop(waiting[0])[0] if len(waiting) == 1 else ToolCall("", name, "")
    entry.hosted.append((call, result._replace(name=name)))


def _price(media: Json) -> Media:
    kind = string(get(media, "mimeType")).partition("/")[0]
    if kind == "text" and media.get("data"):
        return Media("file", len(string(media["data"])) // _BASE64_CHARACTERS_PER_TOKEN)
    label = kind if kind in ("image", "audio", "video") else "file"
    return Media(label, IMAGE_TOKENS if label == "image" else FILE_TOKENS)


def result_part(call: ToolCall, text: str, failed: bool) -> Json:
    own_id = {"id": call.id} if call.id != call.name else {}
    return {"functionResponse": {**own_id, "name": call.name, "response": {"error" if failed else "output": text}}}


def with_results(message: Json, texts: Mapping[int, str]) -> Json:
    positions, parts = count(), []
    for part in parts_in(message):
        if (result := result_in(part)) and (position := next(positions)) in texts:
            name = _envelope(section(result, "response")) or ("error" if _has_failed(result) else "output")
            part = put(part, "functionResponse", {**result, "response": {name: texts[position]}})
        parts.append(part)
    return {**message, "parts": parts}


def attachments(message: Json) -> list[Json]:
    found = [part for part in parts_in(message) if media_in(part)]
    for part in (inner for outer in parts_in(message) for inner in parts_in(result_in(outer))):
        kind = "inlineData" if section(part, "inlineData") else "fileData"
        if media := media_in(part):  # only a result's media may have a name
            found.append(put(part, kind, drop(media, "displayName")))
    return found


def without_media(message: Json, dropped: Iterator[bool]) -> Json:
    parts = []
    for part in parts_in(message):
        if media_in(part) != {} and next(dropped):
            part = {"text": _left_out(part)}
        elif parts_in(result := result_in(part)):
            part = put(part, "functionResponse", _result_without_media(result, dropped))
        parts.append(part)
    return {**message, "parts": parts}


def _result_without_media(result: Json, dropped: Iterator[bool]) -> Json:
    """The response becomes text, since it may refer to the media by name."""
    kept, labels = list[Json](), list[str]()
    for part in parts_in(result):
        if media_in(part) != {} and next(dropped):
            labels.append(_left_out(part))
        else:
            kept.append(part)
    if not labels:
        return result
    text = " ".join([_read_result(result).text, *labels]).strip()
    response = {"error" if _has_failed(result) else "output": text}
    return {**drop(result, "parts"), "response": response, **({"parts": kept} if kept else {})}


def _left_out(part: Json) -> str:
    return f"[{_price(media_in(part)).label} left out]"
