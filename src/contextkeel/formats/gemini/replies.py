"""Gemini's replies and errors. A whole reply has the shape of one chunk of a stream."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from contextkeel.formats.gemini.contents import call_in, is_spoken, read_call
from contextkeel.formats.gemini.quirks import STAND_IN_SIGNATURE, checks_signatures
from contextkeel.formats.parts import objects, paragraphs, string
from contextkeel.formats.reply import Dropped, ModelReply, Stop, Usage, count
from contextkeel.jsonio import Json, without

_FILTERS = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "ESCALATION")
_STOPS: dict[object, Stop] = {  # an older SDK asks for numbers in place of names
    **dict.fromkeys(("STOP", 1, None), Stop.FINISHED),
    **dict.fromkeys(("MAX_TOKENS", 2), Stop.CUT_OFF),
    **dict.fromkeys((*_FILTERS, *(f"IMAGE_{reason}" for reason in _FILTERS), 3, 4), Stop.FILTERED),
    "CONTINUATION": Stop.PAUSED,
}
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def parts_of(candidate: Json) -> list[Json]:
    return objects((candidate.get("content") or {}).get("parts"))


def with_parts(chunk: Json, parts: list[Json]) -> Json:
    """In its first candidate. The SDK's chats forget a whole turn if one of its chunks has no part."""
    first, *others = chunk["candidates"]
    content = {"role": "model", **(first.get("content") or {}), "parts": parts or [{"text": ""}]}
    return {**chunk, "candidates": [{**first, "content": content}, *others]}


def is_blocked(chunk: Json) -> bool:
    return bool((chunk.get("promptFeedback") or {}).get("blockReason"))


def has_finish_reason(candidate: Json) -> bool:
    """Servers that write out default values give one to every chunk."""
    return candidate.get("finishReason") not in (None, "", 0, "FINISH_REASON_UNSPECIFIED")


def is_finished(body: Json) -> bool:
    candidates = objects(body.get("candidates"))
    return all(map(has_finish_reason, candidates)) if candidates else is_blocked(body)


def as_one(body: Json | list[Json]) -> Json:
    """A stream that was not asked for as events comes as a list of chunks."""
    if not isinstance(body, list):
        return body
    return whole if is_finished(whole := summed(body)) else {"error": whole.get("error") or "it has no end"}


def summed(chunks: Iterable[Json]) -> Json:
    top, candidates, parts = Json(), dict[object, Json](), dict[object, list[Json]]()
    for chunk in chunks:
        top |= chunk  # usage comes as totals
        for candidate in chunk.get("candidates") or ():
            index = candidate.get("index") or 0
            candidates.setdefault(index, {}).update(candidate)
            parts.setdefault(index, []).extend(parts_of(candidate))
    whole = [{**each, "content": {"role": "model", "parts": _joined(parts[at])}} for at, each in candidates.items()]
    return {**top, "candidates": whole}


def _joined(parts: list[Json]) -> list[Json]:
    """A part with a signature stays as it came."""
    joined = list[Json]()
    for kind, run in groupby(parts, _kind_of_plain_text):
        if kind is None:
            joined += run
        elif text := "".join([part["text"] for part in run]):
            joined.append({"text": text, **({"thought": True} if kind == "thought" else {})})
    return joined


def _kind_of_plain_text(part: Json) -> str | None:
    if not isinstance(part.get("text"), str) or len(part) > 1 + ("thought" in part):
        return None
    return "thought" if part.get("thought") else "text"


def read_reply(body: Json) -> ModelReply:
    candidates = objects(body.get("candidates"))
    first = candidates[0] if candidates else {}
    parts, reason = [part for each in candidates for part in parts_of(each)], first.get("finishReason")
    calls = [part["functionCall"] for part in parts if part.get("functionCall") is not None]
    stop = Stop.FILTERED if is_blocked(body) else _STOPS.get(reason, Stop.UNCLEAR)
    if body.get("error") or not (candidates or body.get("usageMetadata") or stop is Stop.FILTERED):
        stop = Stop.FAILED
    is_malformed = reason == "MALFORMED_FUNCTION_CALL" and not calls
    return ModelReply(
        stop=stop,
        messages=[{"role": "model", "parts": parts_of(first)}] if parts_of(first) else [],
        text="".join(part["text"] for part in parts_of(first) if is_spoken(part)),
        calls=list(map(read_call, _whole_calls(calls))),
        has_more=len(candidates) > 1 or any(not is_spoken(part) and part.get("text") != "" for part in parts),
        has_broken_call=is_malformed or (stop is Stop.FINISHED and bool(calls and calls[-1].get("willContinue"))),
        usage=_read_usage(body.get("usageMetadata") or {}),
        id=string(body.get("responseId")),
        model=string(body.get("modelVersion")),
        stop_reason=string(reason or (body.get("promptFeedback") or {}).get("blockReason")),
    )


def _whole_calls(pieces: list[Json]) -> list[Json]:
    """Vertex can stream a call's arguments in pieces. Each value is given here under its path."""
    calls = list[Json]()
    for piece in pieces:
        if piece.get("name"):
            calls.append({**piece})
        for partial in objects(piece.get("partialArgs")) if calls else ():
            arguments, path = calls[-1].get("args") or {}, string(partial.get("jsonPath")).removeprefix("$.")
            value = partial.get("numberValue", partial.get("boolValue"))
            value = string(arguments.get(path)) + partial["stringValue"] if "stringValue" in partial else value
            calls[-1]["args"] = {**arguments, path: value}
    return calls


def _read_usage(usage: Json) -> Usage | None:
    output = count(usage.get("candidatesTokenCount")) + count(usage.get("thoughtsTokenCount"))
    prompt = count(usage.get("promptTokenCount")) + count(usage.get("toolUsePromptTokenCount"))
    return Usage(prompt, output, count(usage.get("cachedContentTokenCount"))) if prompt else None


def without_calls(chunk: Json, dropped: Dropped) -> Json:
    parts = parts_of(chunk["candidates"][0]) if chunk.get("candidates") else []
    kept = [
        part for part in parts if "functionCall" not in part or call_in(part).get("name") not in (None, *dropped.names)
    ]
    if 0 in dropped.positions and checks_signatures(string(chunk.get("modelVersion"))):  # it went with the first call
        kept = [{"thoughtSignature": STAND_IN_SIGNATURE, **part} if call_in(part) else part for part in kept]
    return chunk if kept == parts else with_parts(chunk, kept)


def opening_with(body: Json, text: str) -> Json:
    """Clients join a reply's texts with nothing between them."""
    parts = parts_of((body.get("candidates") or [{}])[0])
    at = next((n for n, part in enumerate(parts) if not part.get("thought")), len(parts))
    own = "".join(part["text"] for part in parts if is_spoken(part))
    opening = {"text": paragraphs(text, own).removesuffix(own)}
    return with_parts({**body, "candidates": body.get("candidates") or [{}]}, [*parts[:at], opening, *parts[at:]])


def events_of(body: Json) -> Iterator[Json]:
    candidates = [{"finishReason": "STOP", **candidate} for candidate in objects(body.get("candidates"))]
    yield {**body, "candidates": candidates} if candidates else without(body, "candidates")


def error_body(status: int, message: str) -> Json:
    name = _STATUSES.get(status, "INVALID_ARGUMENT" if status < 500 else "INTERNAL")
    return {"error": {"code": status, "message": message, "status": name}}
