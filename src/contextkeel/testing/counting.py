"""Token counts: 3 for each message, plus its text, call names and arguments, plus the schemas."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import toktok

from contextkeel.jsonio import Json, as_text, dumps

MESSAGE_TOKENS = 3
MEDIA_TOKENS = 765
_MEDIA = ("image", "image_url", "input_image", "input_audio", "file", "input_file", "document_url", "base64")
_TOOL_LOADS = ("additional_tools", "tool_search_output")
_UNREAD = {"type", "role", "id", "status", "phase", "signature", "cache_control", "extra_content", "caller"}
_MEMO_SIZE = 50_000


class Part(NamedTuple):
    """A message, the system prompt or the schemas."""

    digest: bytes
    tokens: int
    role: str | None


# Keyed by hash, so that a long simulation does not keep its texts alive.
_memo: dict[tuple[int, bool], Part] = {}


def count_texts(texts: Iterable[str | None]) -> int:
    clean = [None if text is None else text.encode(errors="replace").decode() for text in texts]
    counts: list[int] = toktok.batch_count([text for text in clean if text], "o200k_base", threads=1)
    return sum(counts) + MEDIA_TOKENS * clean.count(None)


def texts_in(value: object) -> Iterator[str | None]:
    """The strings that a model reads, and `None` for each image or file."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item)
    elif isinstance(value, dict):
        if value.get("type") in _MEDIA:
            yield None
        elif value.get("type") not in ("redacted_thinking", *_TOOL_LOADS):
            for name, item in value.items():
                if name in ("input", "arguments") and isinstance(item, dict):
                    yield as_text(item)
                elif not (name in _UNREAD or name.endswith("_id") or name.startswith("encrypted_")):
                    yield from texts_in(item)


def _canonical(value: Any) -> Any:
    """Spellings that mean the same become equal: cache marks, nulls, and a string for one text block."""
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("content"), str):
        value = {**value, "content": [{"type": "text", "text": value["content"]}]}
    return {
        name: item if name in ("input", "input_schema") else _canonical(item)
        for name, item in value.items()
        if name != "cache_control" and item is not None
    }


def part_of(value: Any, *, schema: bool = False) -> Part:
    key = (hash(dumps(value)), schema)
    if part := _memo.get(key):
        return part
    canonical = _canonical(value)
    digest = hashlib.sha256(json.dumps(canonical, sort_keys=True).encode()).digest()
    if schema:
        part = Part(digest, count_texts([as_text(canonical)]), "system")
    else:
        texts = [as_text(value["tools"])] if value.get("type") in _TOOL_LOADS else texts_in(value)
        part = Part(digest, MESSAGE_TOKENS + count_texts(texts), value.get("role"))
    if len(_memo) >= _MEMO_SIZE:
        _memo.clear()
    _memo[key] = part
    return part


def fixed_parts(body: Json) -> list[Part]:
    """What stands before the history. A deferred tool does not: it is read where it is loaded."""
    tools = [tool for tool in body.get("tools") or () if not tool.get("defer_loading")]
    schemas = [tools, body.get("functions"), body.get("response_format")]
    schemas += [(body.get(name) or {}).get("format") for name in ("text", "output_config")]
    parts = [part_of(schema, schema=True) for schema in schemas if schema]
    if system := body.get("system") or body.get("instructions"):
        parts.append(part_of({"role": "system", "content": system}))
    return parts


def messages_of(body: Json) -> list[Json]:
    messages = body.get("messages", body.get("input")) or []
    return [{"role": "user", "content": messages}] if isinstance(messages, str) else messages


def messages_read(body: Json) -> list[Json]:
    """Anthropic ignores all before the last `compaction` block, unless it has no content: that one failed."""
    messages = messages_of(body)
    for index, message in reversed(list(enumerate(messages))):
        blocks = message["content"] if isinstance(message.get("content"), list) else []
        for position, block in reversed(list(enumerate(blocks))):
            if block.get("type") == "compaction" and block.get("content"):
                return [message | {"content": blocks[position:]}, *messages[index + 1 :]]
    return messages


def referenced_tools(value: object) -> Iterator[str]:
    """The names in Anthropic's `tool_reference` blocks, at any depth."""
    if isinstance(value, list):
        for item in value:
            yield from referenced_tools(item)
    elif isinstance(value, dict):
        if value.get("type") == "tool_reference":
            yield value.get("tool_name") or value["name"]
        elif value.get("type") != "tool_removal":
            yield from referenced_tools([item for name, item in value.items() if name != "input"])


def parts_of(body: Json) -> list[Part]:
    deferred = {tool.get("name"): tool for tool in body.get("tools") or () if tool.get("defer_loading")}
    parts = fixed_parts(body)
    for message in messages_read(body):
        parts.append(part_of(message))
        names = referenced_tools(message) if deferred else ()
        parts += [part_of(deferred.pop(name), schema=True) for name in names if name in deferred]
    return parts
