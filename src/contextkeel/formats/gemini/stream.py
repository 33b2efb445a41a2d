"""A Gemini stream: chunks of parts. It has no end marker, and is whole if it closes after a finish reason."""

import re
from collections.abc import Iterable

from contextkeel.formats.gemini.contents import is_spoken
from contextkeel.formats.gemini.fields import only
from contextkeel.formats.gemini.replies import has_finish_reason, is_blocked, parts_of, summed, with_parts
from contextkeel.formats.sse import Sse
from contextkeel.formats.stream import EventKind, Splice, StreamEvent, StreamParser
from contextkeel.jsonio import Json, dumps

_BARE_ERROR = re.compile(rb'\s*\{\s*"error"')
_NO_EVENT = b"error: the reply is incomplete"
_TEXT = EventKind.TEXT


class GeminiSse(Sse):
    """Google ends a failed stream with plain JSON, and its SDKs take even a comment for that."""

    keep_alive = b""

    @staticmethod
    def data_of(frame: bytes) -> bytes:
        if frame[:6] == b"data: " and b"\n" not in frame:
            return frame[6:]
        return frame if _BARE_ERROR.match(frame) else Sse.data_of(frame)

    @classmethod
    def joined(cls, frames: Iterable[bytes]) -> bytes:
        """Nothing follows an `error_frame`, whose end must be left over for a JavaScript client to raise."""
        kept = list(filter(None, frames))
        data = super().joined(kept)
        return data[:-1] if kept and kept[-1].endswith(_NO_EVENT) else data


def error_frame(body: Json) -> bytes:
    """Older versions of Google's SDKs ignore an error event, but raise on what they cannot read."""
    return b"data: %b\n\n%b" % (dumps(body), _NO_EVENT)


class GeminiParser(StreamParser):
    framing = GeminiSse

    def __init__(self) -> None:
        self._chunks: list[Json] = []
        self._texts: list[str] = []  # of the chunks since those, which are kept as one
        self._newest_text_chunk: Json = {}
        self._finished: dict[object, bool] = {}  # by candidate

    def read(self, raw: bytes) -> StreamEvent:
        event = super().read(raw)
        return StreamEvent(EventKind.PING, b"") if event.kind is EventKind.PING else event

    def is_end_marker(self, raw: bytes) -> bool:
        self.read(raw)
        return self.missing_end() is not None

    def read_event(self, event: Json, raw: bytes) -> StreamEvent:
        if event.get("error"):
            return StreamEvent(EventKind.ERROR, raw)
        candidates = event.get("candidates") or []
        if len(candidates) == 1 and (text := _plain_text_of(candidates[0])):  # nearly every event
            self._texts.append(text)
            self._newest_text_chunk = event
            return StreamEvent(_TEXT, raw, text)
        read = [self._read_candidate(candidate, raw) for candidate in candidates]
        self._keep_texts()
        self._chunks.append(event)
        if len(read) == 1:
            return read[0]
        if is_blocked(event):
            self._finished[0] = True
            return StreamEvent(EventKind.STOP, raw)
        has_call = any(each.kind is EventKind.CALL for each in read)
        return StreamEvent(EventKind.CALL if has_call else EventKind.OPAQUE if read else EventKind.FRAME, raw)

    def _read_candidate(self, candidate: Json, raw: bytes) -> StreamEvent:
        index, has_reason = candidate.get("index") or 0, has_finish_reason(candidate)
        self._finished[index] = has_reason or self._finished.get(index, False)
        text = thought = ""
        has_call = has_more = False
        for part in (candidate.get("content") or {}).get("parts") or ():
            if "text" not in part:
                has_call |= "functionCall" in part
                has_more |= not part.keys() <= {"thought", "thoughtSignature"}
            elif part.get("thought"):
                thought += part["text"]
            else:
                text += part["text"]
        if has_call or has_reason:
            return StreamEvent(EventKind.CALL if has_call else EventKind.STOP, raw, text)
        if has_more:
            return StreamEvent(EventKind.OPAQUE, raw, text)
        return StreamEvent(
            EventKind.TEXT if text else EventKind.THOUGHT if thought else EventKind.FRAME, raw, text or thought
        )

    def missing_end(self) -> bytes | None:
        self._keep_texts()
        return b"" if self._finished and all(self._finished.values()) else None

    def body(self) -> Json:
        self._keep_texts()
        return summed(self._chunks)

    def _keep_texts(self) -> None:
        if self._texts:
            self._chunks.append(with_parts(self._newest_text_chunk, [{"text": "".join(self._texts)}]))
            self._finished.setdefault(0, False)
            self._texts = []


def _plain_text_of(candidate: Json) -> str | None:
    try:
        (part,) = candidate["content"]["parts"]
    except (KeyError, TypeError, ValueError):
        return None
    is_plain = len(part) == 1 and "finishReason" not in candidate and not candidate.get("index")
    return text if is_plain and type(text := part.get("text")) is str else None


class GeminiSplice(Splice):
    thoughts_are_signed = False  # they are summaries, and the signature comes on a later part

    def __init__(self, delivered: list[Json], request: Json) -> None:
        self._identity = only(delivered[-1], "responseId", "createTime")

    def resume(self, event: Json, text: str) -> Json:
        parts = parts_of(event["candidates"][0])
        carrier = next((part for part in parts if is_spoken(part) and part["text"]), None)
        carrier = carrier or next(part for part in parts if part.get("text"))
        kept = [
            {**part, "text": text} if part is carrier else part
            for part in parts
            if part is carrier or not part.get("text")
        ]
        return self.rewrite(with_parts(event, kept))

    def follow(self, block: int | None) -> None:
        """Chunks name no block."""

    def rewrite(self, event: Json) -> Json:
        return {**event, **self._identity}
