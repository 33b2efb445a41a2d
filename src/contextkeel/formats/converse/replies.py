"""Converse's replies and errors."""

from collections.abc import Iterator

from contextkeel.formats import eventstream
from contextkeel.formats.bedrock_errors import BedrockErrors
from contextkeel.formats.converse.blocks import blocks_of, is_clients_call, read_call, said_in
from contextkeel.formats.converse.stream import ConverseParser, ConverseSplice, events_of, moved
from contextkeel.formats.parts import string
from contextkeel.formats.reply import Dropped, ModelReply, Stop, Usage, count
from contextkeel.jsonio import Json

_STOPS: dict[object, Stop] = {
    **dict.fromkeys(("end_turn", "stop_sequence", "tool_use", None), Stop.FINISHED),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), Stop.CUT_OFF),
    **dict.fromkeys(("guardrail_intervened", "content_filtered", "refusal"), Stop.FILTERED),
}
_COUNTS = ("inputTokens", "cacheWriteInputTokens", "cacheReadInputTokens", "outputTokens")


class ConverseReplies(BedrockErrors):
    parser, splice = ConverseParser, ConverseSplice

    def read_reply(self, body: Json) -> ModelReply:
        content, reason = blocks_of(body["output"].get("message") or {}), body.get("stopReason")
        # A model may write a blank text block, yet Bedrock refuses to read one.
        kept = [block for block in content if "text" not in block or string(block["text"]).strip()]
        calls = [read_call(block) for block in kept if is_clients_call(block)]
        fresh, written, cached, output = (count((body.get("usage") or {}).get(name)) for name in _COUNTS)
        return ModelReply(
            stop=Stop.UNCLEAR if reason == "tool_use" and not calls else _STOPS.get(reason, Stop.UNCLEAR),
            messages=[{"role": "assistant", "content": kept}],
            text="".join(filter(None, map(said_in, content))),
            calls=calls,
            has_more=reason == "stop_sequence" or any("text" not in block for block in kept),
            has_broken_call=reason == "malformed_tool_use",
            usage=Usage(total, output, cached) if (total := fresh + written + cached) else None,
            stop_reason=string(reason),
        )

    def is_reply(self, body: Json) -> bool:
        return "stopReason" in body

    def without_calls(self, payload: Json, dropped: Dropped) -> Json:
        if "output" not in payload:
            return payload
        content = blocks_of(payload["output"]["message"])
        return _with_content(
            payload, [b for b in content if not (is_clients_call(b) and read_call(b).name in dropped.names)]
        )

    def opening_with(self, body: Json, text: str) -> Json:
        content = blocks_of(body["output"]["message"])
        at = next((n for n, block in enumerate(content) if "reasoningContent" not in block), len(content))
        return _with_content(body, [*content[:at], {"text": text}, *content[at:]])

    def frame(self, payload: Json) -> bytes:
        ((name, event),) = payload.items()
        return eventstream.write_event(name, event)

    def events_of(self, body: Json) -> Iterator[Json]:
        return events_of(body)

    def moved_up(self, event: Json, blocks: int) -> Json:
        return moved(event, -blocks)


def _with_content(body: Json, content: list[Json]) -> Json:
    return {**body, "output": {**body["output"], "message": {**body["output"]["message"], "content": content}}}
