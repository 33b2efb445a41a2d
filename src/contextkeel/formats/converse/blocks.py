"""Converse's content blocks. Each is an object with one key, which names its kind."""

from collections.abc import Iterator
from typing import Any

from contextkeel.errors import InvalidRequest
from contextkeel.formats import parts
from contextkeel.formats.entry import Entry, Media, ToolCall, ToolResult
from contextkeel.formats.parts import objects, string
from contextkeel.jsonio import Json, as_text

IMAGE_TOKENS = 1600
TOOL_CHANGES = frozenset({"toolAddition", "toolRemoval"})
_MEDIA_LABELS = {"image": "image", "document": "file", "video": "video", "audio": "audio"}
_KINDS = {
    *("text", "toolUse", "toolResult", "reasoningContent", "cachePoint", "guardContent", "citationsContent"),
    *("searchResult", *_MEDIA_LABELS, *TOOL_CHANGES),
}
_PLAIN_DOCUMENTS = ("txt", "md", "csv", "html")
_BYTES_PER_TOKEN = 4


def blocks_of(holder: Json, field: str = "content") -> list[Json]:
    content = holder.get(field)
    if isinstance(content, list | tuple):
        return [block if isinstance(block, dict) else {"text": string(block)} for block in content]
    if isinstance(content, str | None):
        return [] if content is None else [{"text": content}]
    raise InvalidRequest(f"'{field}' must be a list of blocks, not {type(content).__name__}")


def has_own_blocks(message: Json) -> bool:
    """Plain text counts too: in every other format a part has a type."""
    content = objects(message.get("content"))
    return bool(content) and all(len(block) == 1 and not _KINDS.isdisjoint(block) for block in content)


def read_message(message: Json) -> Entry:
    if (role := message.get("role")) not in ("user", "assistant", "system"):
        raise InvalidRequest(f"its 'role' must be user, assistant or system, not {role!r}")
    entry, others, hosted = Entry(role=role), list[Json](), dict[str, ToolCall]()
    for block in blocks_of(message):
        if is_clients_call(block):
            entry.calls.append(read_call(block))
        elif "toolUse" in block:
            hosted[read_call(block).id] = read_call(block)
        elif "toolResult" in block:
            result = _read_result(block["toolResult"], entry)
            if role == "assistant":
                entry.hosted.append((hosted.pop(result.call_id, ToolCall(result.call_id, "tool", "")), result))
            else:
                entry.disordered |= bool(others) and not entry.results
                entry.results.append(result)
        elif reasoning := block.get("reasoningContent"):
            entry.bound |= is_signed(block)
            entry.unquoted += string((reasoning.get("reasoningText") or {}).get("text"))
            entry.sealed_tokens += (
                _encoded_length(reasoning.get("redactedContent")) // parts.SEALED_CHARACTERS_PER_TOKEN
            )
        elif "cachePoint" not in block:
            entry.carried |= not TOOL_CHANGES.isdisjoint(block)
            others.append(block)
    entry.hosted += [(call, ToolResult(call.id, "")) for call in hosted.values()]
    entry.text = read_blocks(others, entry)
    if entry.results:
        entry.role = "tool"
    return entry


def read_blocks(blocks: list[Json], into: Entry) -> str:
    """Their text. Media and unknown blocks are noted on `into`."""
    texts = []
    for block in blocks:
        if (text := text_in(block)) is not None:
            texts.append(text)
        elif media := media_in(block):
            into.media.append(media)
        elif "cachePoint" not in block:
            into.unquoted += as_text(block)
    return "\n".join(texts)


def is_clients_call(block: Json) -> bool:
    return "toolUse" in block and block["toolUse"].get("type") != "server_tool_use"


def read_call(block: Json) -> ToolCall:
    call = block["toolUse"]
    return ToolCall(string(call.get("toolUseId")), string(call.get("name")), string(call.get("input")))


def _read_result(result: Json, into: Entry) -> ToolResult:
    return ToolResult(
        string(result.get("toolUseId")), read_blocks(blocks_of(result), into), result.get("status") == "error"
    )


def is_signed(block: Json) -> bool:
    reasoning = block.get("reasoningContent") or {}
    return bool(reasoning.get("redactedContent") or (reasoning.get("reasoningText") or {}).get("signature"))


def said_in(block: Json) -> str | None:
    """The speaker's own words, if the block holds any."""
    if "text" in block:
        return string(block["text"])
    if cited := block.get("citationsContent"):
        return "".join(string(piece.get("text")) for piece in objects(cited.get("content")))
    guarded = (block.get("guardContent") or {}).get("text")
    return string(guarded.get("text")) if guarded else None


def text_in(block: Json) -> str | None:
    """Also that of data, of a search result, and of a document that is given as text."""
    if (said := said_in(block)) is not None:
        return said
    if "json" in block:
        return as_text(block["json"])
    if found := block.get("searchResult"):
        return _lines(found.get("title"), found.get("source"), *(piece.get("text") for piece in blocks_of(found)))
    source = (document := block.get("document") or {}).get("source") or {}
    if "text" in source or "content" in source:
        pieces = [piece.get("text") for piece in (source, *blocks_of(source))]
        return _lines(document.get("name"), document.get("context"), *pieces)
    return None


def _lines(*texts: object) -> str:
    return "\n".join(filter(None, map(string, texts)))


def media_in(block: Json) -> Media | None:
    kind = next((kind for kind in block.get("guardContent") or block if kind in _MEDIA_LABELS), None)
    if kind is None or text_in(block) is not None:
        return None
    tokens = IMAGE_TOKENS if kind == "image" else parts.FILE_TOKENS
    if (document := block.get("document")) and document.get("format") in _PLAIN_DOCUMENTS:
        encoded = _encoded_length((document.get("source") or {}).get("bytes"))
        tokens = encoded * 3 // 4 // _BYTES_PER_TOKEN + 1 if encoded else tokens
    return Media(_MEDIA_LABELS[kind], tokens)


def _encoded_length(blob: Any) -> int:
    """The same for the bytes that boto3 takes as for the base64 that it sends."""
    return len(blob) if isinstance(blob, str) else (len(blob or b"") + 2) // 3 * 4


def without_media(blocks: list[Json], drop: Iterator[bool]) -> list[Json]:
    kept = []
    for block in blocks:
        if result := block.get("toolResult"):
            block = {**block, "toolResult": {**result, "content": without_media(blocks_of(result), drop)}}
        elif (media := media_in(block)) and next(drop):
            block = {"text": f"[{media.label} left out]"}
        kept.append(block)
    return kept
