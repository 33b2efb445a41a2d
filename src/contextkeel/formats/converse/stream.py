"""A ConverseStream: `messageStart`, numbered blocks, `messageStop`, then `metadata`. Text has no start event."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress

from contextkeel.formats.converse.blocks import blocks_of, is_clients_call, said_in
from contextkeel.formats.eventstream import EventStream
from contextkeel.formats.stream import EventKind, Splice, StreamEvent, StreamParser
from contextkeel.jsonio import Json, as_text, loads, without

_INDEX = "contentBlockIndex"
_TEXT = EventKind.TEXT


class ConverseParser(StreamParser):
    framing = EventStream

    def __init__(self) -> None:
        self._stop: Json | None = None
        self._metadata: Json | None = None
        self._blocks: dict[object, tuple[Json, list[Json]]] = {}  # how each starts, and its deltas

    def read_event(self, event: Json, raw: bytes) -> StreamEvent:
        if said := event.get("contentBlockDelta"):
            return self._read_delta(said["delta"], raw, said.get(_INDEX))
        if started := event.get("contentBlockStart"):
            start, block = started.get("start") or {}, started.get(_INDEX)
            self._blocks[block] = start, []
            return StreamEvent(_kind_of(start) if start else EventKind.FRAME, raw, "", block)
        if stopped := event.get("contentBlockStop"):
            return StreamEvent(EventKind.CLOSE, raw, "", stopped.get(_INDEX))
        if "error" in event or any(name.endswith("Exception") for name in event):
            return StreamEvent(EventKind.ERROR, raw)
        self._stop, self._metadata = event.get("messageStop", self._stop), event.get("metadata", self._metadata)
        if self._stop is not None and self._metadata is not None:
            return StreamEvent(EventKind.END, raw)
        return StreamEvent(EventKind.STOP if "messageStop" in event else EventKind.FRAME, raw)

    def _read_delta(self, delta: Json, raw: bytes, block: int | None) -> StreamEvent:
        start, deltas = self._blocks.get(block) or self._blocks.setdefault(block, ({}, []))
        deltas.append(delta)
        if text := delta.get("text"):
            return StreamEvent(_TEXT, raw, text, block)
        if thought := (delta.get("reasoningContent") or {}).get("text"):
            return StreamEvent(EventKind.THOUGHT, raw, thought, block)
        is_frame = delta.keys() <= {"text", "reasoningContent", "citation"}
        return StreamEvent(EventKind.FRAME if is_frame else _kind_of(start or delta), raw, "", block)

    def is_end_marker(self, raw: bytes) -> bool:
        return self.framing.data_of(raw).startswith((b'{"metadata":', b'{"messageStop":'))

    def missing_end(self) -> bytes | None:
        """The reply is whole without its usage, which we do not make up."""
        return None if self._stop is None else b""

    def body(self) -> Json:
        message = {"role": "assistant", "content": [_filled(*block) for block in self._blocks.values()]}
        return {**(self._metadata or {}), **(self._stop or {}), "output": {"message": message}}


def _kind_of(start: Json) -> EventKind:
    return EventKind.CALL if is_clients_call(start) else EventKind.OPAQUE


def _filled(start: Json, deltas: list[Json]) -> Json:
    if "toolUse" in start:
        arguments = "".join(delta["toolUse"].get("input", "") for delta in deltas if "toolUse" in delta) or "{}"
        with suppress(ValueError, RecursionError):
            return {"toolUse": {**start["toolUse"], "input": loads(arguments)}}
        return {"toolUse": {**start["toolUse"], "input": arguments}}
    if "toolResult" in start:
        content = [piece for delta in deltas for piece in delta.get("toolResult", ())]
        return {"toolResult": {**start["toolResult"], "content": content}}
    if "image" in start:
        sources = [delta["image"].get("source") or {} for delta in deltas]
        data = {"bytes": blob} if (blob := _joined_blobs(sources, "bytes")) else next(filter(None, sources), {})
        return {"image": {**start["image"], "source": data}}
    if thoughts := [delta["reasoningContent"] for delta in deltas if "reasoningContent" in delta]:
        if redacted := _joined_blobs(thoughts, "redactedContent"):
            return {"reasoningContent": {"redactedContent": redacted}}
        signed = {"signature": signature} if (signature := _joined(thoughts, "signature")) else {}
        return {"reasoningContent": {"reasoningText": {"text": _joined(thoughts, "text"), **signed}}}
    text = {"text": _joined(deltas, "text")}
    citations = [delta["citation"] for delta in deltas if "citation" in delta]
    return {"citationsContent": {"content": [text], "citations": citations}} if citations else text


def _joined(pieces: list[Json], name: str) -> str:
    return "".join([piece.get(name) or "" for piece in pieces])


def _joined_blobs(pieces: list[Json], name: str) -> str:
    return b64encode(b"".join(b64decode(piece[name]) for piece in pieces if name in piece)).decode()


class ConverseSplice(Splice):
    def __init__(self, delivered: list[Json], request: Json) -> None:
        self._last_block: int = [inner[_INDEX] for event in delivered for inner in event.values() if _INDEX in inner][
            -1
        ]
        self._shift = 0

    def resume(self, event: Json, text: str) -> Json:
        said = event["contentBlockDelta"]
        self._shift = self._last_block - said[_INDEX]
        delta = {"text": text} if "text" in said["delta"] else {"reasoningContent": {"text": text}}
        return self.rewrite({"contentBlockDelta": {**said, "delta": delta}})

    def follow(self, block: int | None) -> None:
        self._shift = self._last_block + 1 - (block or 0)

    def rewrite(self, event: Json) -> Json:
        return moved(event, self._shift)


def moved(event: Json, blocks: int) -> Json:
    return {
        name: {**inner, _INDEX: inner[_INDEX] + blocks} if _INDEX in inner else inner for name, inner in event.items()
    }


def events_of(body: Json) -> Iterator[Json]:
    yield {"messageStart": {"role": "assistant"}}
    for index, block in enumerate(blocks_of(body["output"]["message"])):
        start, deltas = _emptied(block)
        if start:
            yield {"contentBlockStart": {"start": start, _INDEX: index}}
        yield from ({"contentBlockDelta": {"delta": delta, _INDEX: index}} for delta in deltas)
        yield {"contentBlockStop": {_INDEX: index}}
    stop = {name: body[name] for name in ("stopReason", "additionalModelResponseFields") if name in body}
    yield {"messageStop": stop}
    yield {"metadata": without(body, "output", *stop)}


def _emptied(block: Json) -> tuple[Json, list[Json]]:
    """How a block starts, and the deltas that fill it."""
    if call := block.get("toolUse"):
        return {"toolUse": without(call, "input")}, [{"toolUse": {"input": as_text(call.get("input", {}))}}]
    if result := block.get("toolResult"):
        return {"toolResult": without(result, "content")}, [{"toolResult": result["content"]}]
    if image := block.get("image"):
        return {"image": {"format": image["format"]}}, [{"image": without(image, "format")}]
    if reasoning := block.get("reasoningContent"):
        return {}, [{"reasoningContent": {n: value}} for n, value in reasoning.get("reasoningText", reasoning).items()]
    citations = (block.get("citationsContent") or {}).get("citations") or ()
    return {}, [{"text": said_in(block) or ""}, *({"citation": citation} for citation in citations)]
