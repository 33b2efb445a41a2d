"""An Anthropic Messages stream: numbered blocks between `message_start` and `message_stop`."""

from collections.abc import Iterator
from contextlib import suppress
from typing import ClassVar

from contextkeel.formats.parts import parts_of, string
from contextkeel.formats.sse import Sse
from contextkeel.formats.stream import EventKind, Framing, Splice, StreamEvent, StreamParser
from contextkeel.jsonio import Json, loads, without

_KINDS = {"ping": EventKind.PING, "message_stop": EventKind.END, "error": EventKind.ERROR, None: EventKind.ERROR}


class AnthropicParser(StreamParser):
    framing: ClassVar[type[Framing]] = Sse

    def __init__(self) -> None:
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: dict[object, tuple[Json, list[Json]]] = {}  # how each starts, and its deltas

    def read_event(self, event: Json, raw: bytes) -> StreamEvent:
        kind, block = event.get("type"), event.get("index")
        if kind == "content_block_delta":
            return self._read_delta(event["delta"], raw, block)
        if kind == "content_block_start":
            return self._read_start(event["content_block"], raw, block)
        if kind == "content_block_stop":
            if event.get("incomplete"):  # the provider withdraws the block, and may use its number again
                self._blocks.pop(block, None)
            return StreamEvent(EventKind.CLOSE, raw, "", block)
        if kind not in ("message_start", "message_delta"):
            return StreamEvent(_KINDS.get(kind, EventKind.OPAQUE), raw)
        self._message |= event.get("message") or event["delta"]
        usage = event.get("message", event).get("usage") or {}
        self._usage |= {name: value for name, value in usage.items() if value}  # totals, not increments
        return StreamEvent(EventKind.FRAME if kind == "message_start" else EventKind.STOP, raw)

    def _read_start(self, content: Json, raw: bytes, block: int | None) -> StreamEvent:
        self._blocks[block] = content, []
        if content.get("type") == "tool_use":
            return StreamEvent(EventKind.CALL, raw, "", block)
        plain = content.get("type") in ("text", "thinking", "redacted_thinking") and not content.get("text")
        return StreamEvent(EventKind.FRAME if plain else EventKind.OPAQUE, raw, "", block)

    def _read_delta(self, delta: Json, raw: bytes, block: int | None) -> StreamEvent:
        kind = delta.get("type")
        start, deltas = self._blocks.get(block) or self._blocks.setdefault(block, ({"type": "text"}, []))
        deltas.append(delta)
        if kind == "text_delta":
            return StreamEvent(EventKind.TEXT if delta["text"] else EventKind.FRAME, raw, delta["text"], block)
        if kind == "thinking_delta" and delta.get("estimated_tokens") and not delta["thinking"]:
            return StreamEvent(EventKind.OPAQUE, raw, "", block)  # the only sign of life from thinking that is withheld
        if kind == "thinking_delta":
            return StreamEvent(
                EventKind.THOUGHT if delta["thinking"] else EventKind.FRAME, raw, delta["thinking"], block
            )
        if start.get("type") == "tool_use":
            return StreamEvent(EventKind.CALL, raw, "", block)
        is_frame = kind in ("signature_delta", "citations_delta")
        return StreamEvent(EventKind.FRAME if is_frame else EventKind.OPAQUE, raw, "", block)

    def missing_end(self) -> bytes | None:
        return b'event: message_stop\ndata: {"type":"message_stop"}' if self._message.get("stop_reason") else None

    def body(self) -> Json:
        return {**self._message, "content": [_filled(*block) for block in self._blocks.values()], "usage": self._usage}


def _filled(start: Json, deltas: list[Json]) -> Json:
    block = dict(start)
    for name in ("text", "thinking", "signature", "content", "partial_json"):
        if pieces := [delta[name] for delta in deltas if delta.get(name)]:
            block[name] = string(start.get(name)) + "".join(pieces)
    if citations := [delta["citation"] for delta in deltas if "citation" in delta]:
        block["citations"] = citations
    if "partial_json" in block:
        block["input"] = block["partial_json"]
        with suppress(ValueError, RecursionError):
            block["input"] = loads(block["input"])
    return without(block, "partial_json")


class AnthropicSplice(Splice):
    def __init__(self, delivered: list[Json], request: Json) -> None:
        self._last_block: int = delivered[-1]["index"]
        self._shift = 0

    def resume(self, event: Json, text: str) -> Json:
        self._shift = self._last_block - event["index"]
        carrier = "text" if "text" in event["delta"] else "thinking"
        return self.rewrite({**event, "delta": {**event["delta"], carrier: text}})

    def follow(self, block: int | None) -> None:
        self._shift = self._last_block + 1 - (block or 0)

    def rewrite(self, event: Json) -> Json:
        return {**event, "index": event["index"] + self._shift} if "index" in event else event


def events_of(body: Json) -> Iterator[Json]:
    usage = {"input_tokens": 0, "output_tokens": 0, **(body.get("usage") or {})}
    opening = {"role": "assistant", **body, "content": [], "stop_reason": None, "usage": usage}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(parts_of(body["content"])):
        start, deltas = _emptied(block)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {name: body.get(name) for name in ("stop_reason", "stop_sequence", "stop_details")}
    yield {"type": "message_delta", "delta": stop, "usage": usage}
    yield {"type": "message_stop"}


def _emptied(block: Json) -> tuple[Json, list[Json]]:
    """How a block starts, and the deltas that fill it."""
    if block.get("type") == "tool_use":
        return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": string(block["input"])}]
    fields = [name for name in ("text", "thinking", "signature") if name in block]
    return block | dict.fromkeys(fields, ""), [{"type": f"{name}_delta", name: block[name]} for name in fields]
