"""Content parts, which the three formats shape much alike."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from contextkeel.errors import InvalidRequest
from contextkeel.formats.entry import Entry, Media
from contextkeel.jsonio import Json, as_text, loads

TEXT_TYPES = ("text", "input_text", "output_text")
MEDIA_LABELS = {
    "image": "image",
    "image_url": "image",
    "input_image": "image",
    "computer_screenshot": "image",
    "document": "file",
    "file": "file",
    "input_file": "file",
    "input_audio": "audio",
    "video_url": "video",
}
CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")
LOW_DETAIL_TOKENS = 85
FILE_TOKENS = 1500  # its bytes say nothing of what it costs, and the provider's usage soon does
_PART_HOLDERS = ("content", "output")
_DATA_URL = re.compile(r"data:([^,]{0,100});base64,")
SEALED_CHARACTERS_PER_TOKEN = 6


def parts_of(content: object) -> list[Json]:
    if content is None:
        return []
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if isinstance(content, list | tuple):
        return [part if isinstance(part, dict) else {"type": "text", "text": string(part)} for part in content]
    raise InvalidRequest(f"content must be text or a list of parts, not {type(content).__name__}")


def section(holder: Json, name: str) -> Json:
    return found if isinstance(found := holder.get(name), dict) else {}


def objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list | tuple) else []


def string(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else as_text(value)


def text_of(content: object) -> str:
    if isinstance(content, str):
        return content
    return "".join(string(part.get("text")) for part in objects(content) if part.get("type") in TEXT_TYPES)


def paragraphs(first: str, second: str) -> str:
    """Two replies' texts as one."""
    return first + "\n\n" * bool(first[-1:].strip() and second[:1].strip()) + second


def as_valid_arguments(call: Json) -> Json:
    """`call`, with arguments that are no JSON object wrapped in one."""
    if not isinstance(text := call.get("arguments"), str):
        return call
    with suppress(ValueError, RecursionError):
        if isinstance(loads(text), dict):
            return call
    return {**call, "arguments": as_text({"malformed_arguments": text} if text.strip() else {})}


def tool_type(tool: Json) -> str:
    return string(tool.get("type") or "custom")


def is_text(part: Json) -> bool:
    return part.get("type", "text") in TEXT_TYPES


def is_media(part: Json) -> bool:
    return string(part.get("type")) in MEDIA_LABELS


def reads_as_text(part: Json) -> bool:
    return is_text(part) or _readable_content(part) is not None


def read_parts(content: object, into: Entry, image_tokens: int) -> str:
    """The text of `content`. Its media and unknown parts are noted on `into`."""
    if isinstance(content, str):
        return content
    texts = []
    for part in parts_of(content):
        if is_text(part):
            texts.append(string(part.get("text")))
        elif (inner := _readable_content(part)) is not None:
            headings = [part.get("title"), part.get("source"), part.get("context")]
            texts += [heading for heading in headings if heading and isinstance(heading, str)]
            texts.append(read_parts(inner, into, image_tokens))
        elif is_media(part):
            into.media.append(_price(part, image_tokens))
        else:
            into.unquoted += as_text(unsealed(part, into))
    return "\n".join(texts)


def _readable_content(part: Json) -> object:
    """The text of a search result, or of a document that holds text."""
    if part.get("type") == "search_result":
        return part.get("content") or ""
    source = part.get("source")
    if part.get("type") == "document" and isinstance(source, dict) and source.get("type") in ("text", "content"):
        return source.get("data") or source.get("content") or ""
    return None


def _price(part: Json, image_tokens: int) -> Media:
    label = MEDIA_LABELS[part["type"]]
    if label != "image":
        return Media(label, FILE_TOKENS)
    image = part["image_url"] if isinstance(part.get("image_url"), dict) else part
    return Media(label, LOW_DETAIL_TOKENS if image.get("detail") == "low" else image_tokens)


def unsealed(value: Any, into: Entry) -> Any:
    """`value` without its encrypted fields and encoded media, whose size is estimated on `into`."""
    if isinstance(value, str) and (url := _DATA_URL.match(value)):
        return _encoded_media(url[1], into)
    if isinstance(value, list):
        return [unsealed(item, into) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "base64":
        return _encoded_media(string(value.get("media_type")), into)
    sealed = [key for key in value if key.startswith("encrypted_") or key == "fingerprint"]
    into.sealed_tokens += sum(len(string(value[key])) for key in sealed) // SEALED_CHARACTERS_PER_TOKEN
    return {k: unsealed(v, into) for k, v in value.items() if k not in sealed and k not in ("signature", *CACHE_MARKS)}


def _encoded_media(media_type: str, into: Entry) -> str:
    into.sealed_tokens += FILE_TOKENS
    return "[image]" if media_type.startswith("image/") else "[file]"


def with_text(content: object, text: str, text_type: str) -> str | list[Json]:
    """`content` with `text` in place of all its text. Media, other blocks and a cache mark stay."""
    if not isinstance(content, list):
        return text
    parts = parts_of(content)
    marks = {key: part[key] for part in filter(reads_as_text, parts) for key in CACHE_MARKS if key in part}
    return [{"type": text_type, "text": text, **marks}, *(part for part in parts if not reads_as_text(part))]


def without_media(content: Any, drop: Iterator[bool], text_type: str) -> Any:
    """`content` with a label in place of each media part for which `drop` gives true."""
    if not isinstance(content, list):
        return content
    parts = []
    for part in parts_of(content):
        if is_media(part) and next(drop):
            part = {"type": text_type, "text": f"[{MEDIA_LABELS[part['type']]} left out]"}
        elif part.get("type") == "tool_result" and "content" in part:
            part = {**part, "content": without_media(part["content"], drop, text_type)}
        parts.append(part)
    return parts


def unmarked(part: Any) -> Any:
    """A message or part without cache marks, in one form whether its text came as a string or as one block."""
    if not isinstance(part, dict):
        return part
    plain = {key: value for key, value in part.items() if key not in CACHE_MARKS}
    for name in _PART_HOLDERS:
        if isinstance(content := plain.get(name), list):
            content = plain[name] = [unmarked(item) for item in content]
            if len(content) == 1 and isinstance(only := content[0], dict) and only.keys() == {"type", "text"}:
                plain[name] = only["text"]
    return plain


def cache_mark(part: Any) -> Json | None:
    """The first cache mark in a message or part, as the field that carries it."""
    if not isinstance(part, dict):
        return None
    inner: list[Any] = next((part[name] for name in _PART_HOLDERS if isinstance(part.get(name), list)), [])
    own = {key: part[key] for key in CACHE_MARKS if part.get(key)}
    return next(filter(None, map(cache_mark, inner)), own or None)
