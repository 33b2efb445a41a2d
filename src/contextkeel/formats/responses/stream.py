"""An OpenAI Responses stream: numbered output items, then one event that repeats the whole response."""

from collections.abc import Iterator

from contextkeel.formats.parts import parts_of
from contextkeel.formats.reply import count
from contextkeel.formats.responses.items import is_client_call
from contextkeel.formats.sse import Sse
from contextkeel.formats.stream import EventKind, Splice, StreamEvent, StreamParser
from contextkeel.jsonio import Json, without

_KINDS = {
    "response.output_text.delta": EventKind.TEXT,
    "response.reasoning_text.delta": EventKind.THOUGHT,
    "response.reasoning_summary_text.delta": EventKind.THOUGHT,
    "response.output_item.done": EventKind.CLOSE,
    "response.completed": EventKind.END,
    "response.incomplete": EventKind.END,
    "response.failed": EventKind.ERROR,
    "error": EventKind.ERROR,
    None: EventKind.ERROR,
    "keepalive": EventKind.PING,
    "ping": EventKind.PING,
}
_FRAMES = (".created", ".queued", "response.in_progress", "_part.added", "_part.done", "_text.done", "annotation.added")


class ResponsesParser(StreamParser):
    framing = Sse

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._response: Json = {}
        self._items: dict[object, Json] = {}
        self._deltas: dict[object, list[str]] = {}  # of the items that are not done
        self._calls: set[object] = set()

    def _number(self, event: Json) -> int | None:
        """llama.cpp names items but does not number them."""
        item = event.get("item") or {}
        name = event.get("item_id") or item.get("id") or item.get("call_id")
        return self._numbers.setdefault(name, len(self._numbers)) if name else None

    def read_event(self, event: Json, raw: bytes) -> StreamEvent:
        name, block = event.get("type"), event["output_index"] if "output_index" in event else self._number(event)
        kind = _KINDS.get(name)
        if kind is EventKind.TEXT or name == "response.function_call_arguments.delta":
            self._deltas.setdefault(block, []).append(event["delta"])
        if kind is EventKind.TEXT or kind is EventKind.THOUGHT:
            return StreamEvent(kind if event["delta"] else EventKind.FRAME, raw, event["delta"], block)
        if item := event.get("item"):
            self._items[block] = item
            self._deltas.pop(block, None)
            self._calls |= {block} if is_client_call(item) else set()
        if block in self._calls and kind not in (EventKind.END, EventKind.ERROR):
            return StreamEvent(EventKind.CALL, raw, "", block)
        if name == "response.created":
            self._response = {"id": event["response"].get("id")}
        if kind is EventKind.END:
            self._response = event.get("response") or {}
            has_failed = self._response.get("status") == "failed" or self._response.get("error")
            return StreamEvent(EventKind.ERROR if has_failed else kind, raw)
        framing = item.get("type") in ("message", "reasoning") if item else str(name).endswith(_FRAMES)
        return StreamEvent(kind or (EventKind.FRAME if framing else EventKind.OPAQUE), raw, "", block)

    def body(self) -> Json:
        """Some servers leave the output out of the last event, and others leave out the events that end an item."""
        streamed = dict(self._items)
        for block, deltas in self._deltas.items():
            text, item = "".join(deltas), streamed.get(block, {"type": "message", "role": "assistant"})
            filling = (
                {"arguments": text} if block in self._calls else {"content": [{"type": "output_text", "text": text}]}
            )
            streamed[block] = {**without(item, "status"), **filling}
        output = self._response.get("output") or ()
        return {**self._response, "output": output if len(output) > len(streamed) else list(streamed.values())}


class ResponsesSplice(Splice):
    """The events that close a part, an item and the response repeat their contents, so each is rebuilt."""

    def __init__(self, delivered: list[Json], request: Json) -> None:
        last = delivered[-1]
        opening: Json = next((event["response"] for event in delivered if "response" in event), {})
        self._response_id = opening.get("id")  # the SDKs raise if it changes
        self._sequence = max(count(event.get("sequence_number")) for event in delivered)
        self._items = {e["output_index"]: e["item"] for e in delivered if e["type"] == "response.output_item.done"}
        self._last_block, self._item_id = last["output_index"], last.get("item_id")
        self._position = "summary_index" if "summary_index" in last else "content_index"
        self._open_part = last.get(self._position, 0)
        own = [event for event in delivered if event.get("output_index") == self._last_block]
        self._earlier_parts = [event["part"] for event in own if event["type"].endswith("_part.done")]
        self._said = [e["delta"] for e in own if e["type"] == last["type"] and self._in_open_part(e) and "delta" in e]
        self._only_reasoned = all(event["item"].get("type") == "reasoning" for event in delivered if event.get("item"))
        self._shift = self._part_shift = 0
        self._resumed = self._reasoning_is_new = False

    def _in_open_part(self, event: Json) -> bool:
        return bool(event.get(self._position, 0) == self._open_part)

    def resume(self, event: Json, text: str) -> Json:
        self._resumed = True
        self._shift = self._last_block - event["output_index"]
        self._part_shift = self._open_part - event.get(self._position, 0)
        return self.rewrite({**event, "delta": text})

    def follow(self, block: int | None) -> None:
        self._shift = self._last_block + 1 - (block or 0)

    def rewrite(self, event: Json) -> Json:
        event = dict(event)
        if "sequence_number" in event:
            event["sequence_number"] = self._sequence = self._sequence + 1
        if "output_index" in event:
            event["output_index"] += self._shift
            if self._resumed and event["output_index"] == self._last_block:
                self._into_open_item(event)
        if event.get("item"):
            self._note_item(event)
        if response := event.get("response"):
            # Reasoning is valid only before the item that followed it, so the second stream's replaces a lone one.
            joined = [self._items[index] for index in sorted(self._items)]
            output = response.get("output") if self._only_reasoned else joined
            event["response"] = {**without(response, "output_text"), "id": self._response_id, "output": output}
        return event

    def _into_open_item(self, event: Json) -> None:
        if "item_id" in event:
            event["item_id"] = self._item_id
        if self._position in event:
            event[self._position] += self._part_shift
        if item := event.get("item"):
            name = "summary" if self._position == "summary_index" else "content"
            # Some servers number the only part 1.
            joined, *later = item[name][min(self._open_part - self._part_shift, len(item[name]) - 1) :] or [{}]
            parts = [*self._earlier_parts, {**joined, "text": "".join(self._said)}, *later]
            event["item"] = {**item, "id": self._item_id, name: parts}
        elif self._in_open_part(event):
            if "delta" in event:
                self._said.append(event["delta"])
            elif "text" in event:
                event["text"] = "".join(self._said)
            elif "part" in event:
                event["part"] = {**event["part"], "text": "".join(self._said)}

    def _note_item(self, event: Json) -> None:
        kind = event["item"].get("type")
        self._reasoning_is_new |= kind == "reasoning" and event["output_index"] > self._last_block
        # A call's `id` ties it to the reasoning item before it, which the client never got.
        if kind in ("function_call", "custom_tool_call") and self._lost_reasoning():
            event["item"] = without(event["item"], "id")
        if event["type"] == "response.output_item.done":
            self._items[event["output_index"]] = event["item"]

    def _lost_reasoning(self) -> bool:
        had_reasoning = self._shift or any(item.get("type") == "reasoning" for item in self._items.values())
        return bool(had_reasoning) and not self._reasoning_is_new


def events_of(body: Json) -> Iterator[Json]:
    events: list[Json] = [{"type": "response.created", "response": {**body, "status": "in_progress", "output": []}}]
    for index, item in enumerate(body["output"]):
        events += ({**event, "output_index": index} for event in _item_events(item))
    ending = "incomplete" if body.get("status") == "incomplete" else "completed"
    events.append({"type": f"response.{ending}", "response": body})
    return ({**event, "sequence_number": number} for number, event in enumerate(events))


def _item_events(item: Json) -> Iterator[Json]:
    kind, named = item.get("type"), {"item_id": item.get("id")}
    empty: Json = {"content": []} if kind == "message" else {"arguments": ""} if kind == "function_call" else {}
    yield {"type": "response.output_item.added", "item": item | empty}
    if kind == "function_call":
        yield {"type": "response.function_call_arguments.delta", **named, "delta": item["arguments"]}
        yield {"type": "response.function_call_arguments.done", **named, "arguments": item["arguments"]}
    for index, part in enumerate(parts_of(item.get("content")) if kind == "message" else ()):
        place, is_text = {**named, "content_index": index}, part.get("type") == "output_text"
        yield {"type": "response.content_part.added", **place, "part": {**part, "text": ""} if is_text else part}
        if is_text:
            yield {"type": "response.output_text.delta", **place, "delta": part["text"], "logprobs": []}
            yield {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []}
        yield {"type": "response.content_part.done", **place, "part": part}
    yield {"type": "response.output_item.done", "item": item}
