"""An Ollama stream: each line is a piece of the reply in the shape of a whole one, and the last says `done`."""

from contextkeel.formats.ndjson import Ndjson
from contextkeel.formats.parts import objects, string
from contextkeel.formats.stream import EventKind, Splice, StreamEvent, StreamParser
from contextkeel.jsonio import Json, without

_TEXT = EventKind.TEXT


class OllamaParser(StreamParser):
    framing = Ndjson

    def __init__(self) -> None:
        self._last: Json = {"done": False}
        self._texts: list[str] = []
        self._thoughts: list[str] = []
        self._calls: list[Json] = []
        self._others: Json = {}

    def read_event(self, event: Json, raw: bytes) -> StreamEvent:
        if event.get("error"):
            self._last = event
            return StreamEvent(EventKind.ERROR, raw)
        message, is_done = event.get("message") or {}, event.get("done") is True
        self._last = event
        self._texts.append(text := string(message.get("content")))
        if text and len(message) == 2 and "role" in message and not is_done:  # nearly every event
            return StreamEvent(_TEXT, raw, text)
        self._thoughts.append(thought := string(message.get("thinking")))
        self._calls += (calls := objects(message.get("tool_calls")))
        others = {name: value for name, value in without(message, "role", "content", "thinking").items() if value}
        self._others |= others
        if is_done or calls or text:
            return StreamEvent(EventKind.END if is_done else EventKind.CALL if calls else _TEXT, raw, text)
        return StreamEvent(
            EventKind.THOUGHT if thought else EventKind.OPAQUE if others else EventKind.FRAME, raw, thought
        )

    def read_sentinel(self, raw: bytes) -> StreamEvent:
        return StreamEvent(EventKind.ERROR, raw)  # another format's end, before this one's

    def body(self) -> Json:
        said = {"content": "".join(self._texts), "thinking": "".join(self._thoughts), "tool_calls": self._calls}
        return {**self._last, "message": self._others | said}


class OllamaSplice(Splice):
    """Lines name neither their reply nor a block, so those of a second stream fit as they are."""

    thoughts_are_signed = False

    def __init__(self, delivered: list[Json], request: Json) -> None:
        pass

    def resume(self, event: Json, text: str) -> Json:
        message = event["message"]
        carrier = "content" if message.get("content") else "thinking"
        return {**event, "message": {**without(message, "thinking"), carrier: text}}

    def follow(self, block: int | None) -> None:
        pass

    def rewrite(self, event: Json) -> Json:
        return event
