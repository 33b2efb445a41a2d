"""A Chat Completions stream: chunks of deltas, a finish reason, perhaps usage, then `[DONE]`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from contextkeel.formats.parts import parts_of, string, text_of
from contextkeel.formats.sse import Sse
from contextkeel.formats.stream import EventKind, Splice, StreamEvent, StreamParser
from contextkeel.jsonio import Json, without

FAILED = ("error", "abort", "network_error", "insufficient_system_resource")
_TEXT = EventKind.TEXT
_THOUGHTS = ("reasoning_content", "reasoning")
_SAID_ONCE = ("role", "id", "type", "name", "format", "index", "signature")  # some servers repeat them in each delta


class ChatParser(StreamParser):
    framing = Sse

    def __init__(self) -> None:
        self._top: Json = {}
        self._deltas: defaultdict[object, list[Json | str]] = defaultdict(list)
        self._reasons: dict[object, object] = {}

    def read_event(self, event: Json, raw: bytes) -> StreamEvent:
        choices = event.get("choices")
        if event.get("error") or event.get("object") == "error":
            return StreamEvent(EventKind.ERROR, raw)
        if event.get("usage") or not self._top.get("id"):
            self._top |= {name: value for name, value in event.items() if value}
        if not choices:
            return StreamEvent(EventKind.ERROR if choices is None and event.get("error_code") else EventKind.FRAME, raw)
        if len(choices) == 1:
            return self._read_choice(choices[0], raw)
        kinds = {self._read_choice(choice, raw).kind for choice in choices}
        return StreamEvent(next((k for k in (EventKind.ERROR, EventKind.CALL) if k in kinds), EventKind.OPAQUE), raw)

    def _read_choice(self, choice: Json, raw: bytes) -> StreamEvent:
        delta, reason = choice.get("delta") or {}, choice.get("finish_reason")
        content = delta.get("content")
        text = content if type(content) is str else ""
        if text and not reason and len(delta) == 1:  # nearly every event
            self._deltas[choice.get("index")].append(text)
            return StreamEvent(_TEXT, raw, text)
        self._deltas[choice.get("index")].append(delta)
        if reason:
            self._reasons[choice.get("index")] = reason
            if reason in FAILED:
                return StreamEvent(EventKind.ERROR, raw)
        if delta.get("tool_calls") or delta.get("function_call"):
            return StreamEvent(EventKind.CALL, raw, text)
        if reason or text:
            return StreamEvent(EventKind.STOP if reason else EventKind.TEXT, raw, text)
        if thought := delta.get("reasoning_content") or delta.get("reasoning"):
            return StreamEvent(EventKind.THOUGHT, raw, string(thought))
        has_more = content or delta.get("refusal") or delta.get("audio")
        return StreamEvent(EventKind.OPAQUE if has_more else EventKind.FRAME, raw)

    def read_sentinel(self, raw: bytes) -> StreamEvent:
        return StreamEvent(EventKind.END if self._deltas else EventKind.ERROR, raw)

    def missing_end(self) -> bytes | None:
        return b"data: [DONE]" if self._deltas and self._deltas.keys() == self._reasons.keys() else None

    def body(self) -> Json:
        choices = [{"message": _summed(d), "finish_reason": self._reasons.get(at)} for at, d in self._deltas.items()]
        return {**self._top, "choices": choices}


def _summed(deltas: Sequence[Json | str]) -> Json:
    pieces: defaultdict[str, list[Any]] = defaultdict(list)
    for kind, run in groupby(deltas, type):
        alike: list[Any] = list(run)
        for delta in [{"content": "".join(alike)}] if kind is str else alike:
            for name, value in delta.items():
                if value is not None:
                    pieces[name].append(value)
    return {name: _sum(name, values) for name, values in pieces.items()}


def _sum(name: str, values: list[Any]) -> Any:
    kinds = set(map(type, values))
    if name in _SAID_ONCE:
        return next(filter(None, values), values[0])
    if kinds == {str}:
        return "".join(values)
    if kinds == {dict}:
        return _summed(values)
    if name == "content":  # reasoning comes as lists of parts, and the answer as strings
        others = [part for value in values for part in parts_of(value) if part.get("type") != "text"]
        return [*others, {"type": "text", "text": "".join(map(text_of, values))}]
    if kinds != {list}:
        return values[-1]
    items: defaultdict[object, list[Json]] = defaultdict(list)
    key: object = None
    for item in (item for value in values for item in value if isinstance(item, dict)):
        # A piece that names neither its place nor itself goes on with the one before.
        key = item.get("index", item.get("id") or key)
        items[key, None if name == "tool_calls" else item.get("type")].append(item)
    return [without(_summed(pieces), "index") if name == "tool_calls" else _summed(pieces) for pieces in items.values()]


class ChatSplice(Splice):
    def __init__(self, delivered: list[Json], request: Json) -> None:
        self._identity: Json = {name: delivered[-1][name] for name in ("id", "created") if name in delivered[-1]}
        deltas = [choice.get("delta") or {} for event in delivered for choice in event.get("choices") or ()]
        self.thoughts_are_signed = any(delta.get("reasoning_details") for delta in deltas)

    def resume(self, event: Json, text: str) -> Json:
        choice = event["choices"][0]
        carriers = ["content"] if choice["delta"].get("content") else [n for n in _THOUGHTS if choice["delta"].get(n)]
        delta = without(choice["delta"], *_THOUGHTS) | dict.fromkeys(carriers, text)
        return self.rewrite({**event, "choices": [{**choice, "delta": delta}]})

    def follow(self, block: int | None) -> None:
        """Chunks name no block."""

    def rewrite(self, event: Json) -> Json:
        # The SDKs add up every string in a delta, so a second role would give "assistantassistant".
        choices = [{**each, "delta": without(each.get("delta") or {}, "role")} for each in event.get("choices") or ()]
        return {**event, **self._identity, "choices": choices}


def events_of(body: Json) -> Iterator[Json]:
    choices = []
    for index, choice in enumerate(body["choices"]):
        delta = {"role": "assistant", **choice["message"]}
        choice = {**choice, "finish_reason": choice.get("finish_reason") or "stop"}
        if delta.get("tool_calls"):
            delta["tool_calls"] = [{**call, "index": at} for at, call in enumerate(delta["tool_calls"])]
        choices.append({**without(choice, "message"), "index": index, "delta": delta})
    yield {**body, "object": "chat.completion.chunk", "choices": choices}
