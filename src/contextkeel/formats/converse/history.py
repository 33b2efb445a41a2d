"""Converse's `system` and `messages`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from contextkeel.formats.anthropic.state import in_legal_order
from contextkeel.formats.base.history import History
from contextkeel.formats.converse import blocks
from contextkeel.formats.converse.blocks import blocks_of, media_in, said_in, text_in
from contextkeel.formats.entry import Entry, ToolCall
from contextkeel.formats.parts import objects, string
from contextkeel.jsonio import Json


class ConverseHistory(History):
    system_field = "system"
    image_tokens = blocks.IMAGE_TOKENS
    reply_spans_messages = may_end_on_call = flags_failed_results = True

    def read(self, message: Json) -> Entry:
        return blocks.read_message(message)

    def owns(self, message: Json) -> bool:
        return blocks.has_own_blocks(message)

    def with_view(self, request: Json, history: list[Json]) -> Json:
        first = next((i for i, m in enumerate(history) if m.get("role") != "system" or _tool_changes(m)), len(history))
        return self.with_history(request, [*history[:first], *_alternating(in_legal_order(history[first:]))])

    def system_text(self, request: Json) -> str:
        return blocks.read_blocks(blocks_of(request, "system"), Entry(role="system"))

    def with_system(self, request: Json, text: str) -> Json:
        return {**request, "system": [{"text": text}]}

    def user_message(self, text: str, attachments: Sequence[Json] = (), cache_mark: Json | None = None) -> Json:
        return {"role": "user", "content": [*attachments, {"text": text}, *filter(None, [cache_mark])]}

    def record_message(self, request: Json, message: Json, replaced: Sequence[Json]) -> Json:
        """A guardrail that is shown some blocks reads no others, and would no longer mask what the record quotes."""
        guarded = (block for old in replaced for block in blocks_of(old) if "guardContent" in block)
        if not (request.get("guardrailConfig") and any(guarded)):
            return message
        content = [{"guardContent": {"text": block}} if "text" in block else block for block in message["content"]]
        needs_text = any("document" in block for block in content)
        return {**message, "content": [{"text": "(Attachments follow.)"}, *content] if needs_text else content}

    def cache_mark(self, message: Json) -> Json | None:
        return next((block for block in blocks_of(message) if "cachePoint" in block), None)

    def unmarked(self, message: Json) -> Json:
        """Clients move both the cache point and the guardrail's mark to the newest message."""
        content = [block for block in objects(message.get("content")) if "cachePoint" not in block]
        plain = [_unguarded(block) for block in content]
        return {**message, "content": plain} if isinstance(message.get("content"), list | tuple) else message

    def prefaced(self, message: Json, text: str) -> Json:
        """What we add stays under the guardrail, if the user's words are."""
        content = blocks_of(message)
        is_guarded = any("guardContent" in block for block in content)
        preface = {"guardContent": {"text": {"text": text}}} if is_guarded else {"text": text}
        return {**message, "content": [preface, *content]}

    def text_blocks(self, message: Json) -> list[str]:
        found, pending = list[str](), list[str]()
        for block in blocks_of(message):
            if (text := text_in(block)) is not None:
                pending.append(text)
            if said_in(block) is not None:
                found.append("\n".join(pending))
                pending = []
        return [*found, "\n".join(pending)] if pending else found

    def attachments(self, message: Json) -> list[Json]:
        found: list[Json] = []
        for block in blocks_of(message):
            if "toolResult" in block:
                found += filter(media_in, blocks_of(block["toolResult"]))
            elif text_in(block) is None and "cachePoint" not in block:
                found.append(block)
        return found

    def without_media(self, message: Json, drop: Iterator[bool]) -> Json:
        return {**message, "content": blocks.without_media(blocks_of(message), drop)}

    def result(self, call: ToolCall, text: str, *, failed: bool) -> Json:
        status = {"status": "error"} if failed else {}
        return {"toolResult": {"toolUseId": call.id, "content": [{"text": text}], **status}}

    def with_results(self, message: Json, texts: Mapping[int, str]) -> Json:
        positions, content = count(), []
        for block in blocks_of(message):
            if "toolResult" in block and (position := next(positions)) in texts:
                others = [inner for inner in blocks_of(block["toolResult"]) if text_in(inner) is None]
                block = {
                    **block,
                    "toolResult": {**block["toolResult"], "content": [{"text": texts[position]}, *others]},
                }
            content.append(block)
        return {**message, "content": content}

    def split_results(self, message: Json) -> tuple[list[Json], list[Json]]:
        rest = [block for block in blocks_of(message) if "toolResult" not in block]
        results = [block for block in blocks_of(message) if "toolResult" in block]
        return results, [{**message, "content": rest}] if rest else []

    def join_results(self, results: list[Json]) -> list[Json]:
        return [{"role": "user", "content": results}] if results else []

    def detach(self, messages: list[Json]) -> list[Json | None]:
        """Reasoning is signed with all before it, and citations point at earlier documents by number."""
        return [with_blocks(m, [_uncited(b) for b in blocks_of(m) if not blocks.is_signed(b)]) for m in messages]

    def still_needed(self, carried: list[Json], *, opens_history: bool) -> list[Json]:
        changes = [change for message in carried for change in _tool_changes(message)]
        return [{"role": carried[-1]["role"], "content": changes}]


def with_blocks(message: Json, content: list[Json]) -> Json | None:
    """Without empty text, which Bedrock refuses. White space stays: it parts a document from a cache point."""
    content = [block for block in content if block.get("text") != ""]
    if all("cachePoint" in block or string(block.get("text")).isspace() for block in content):
        return None
    return message if content == message.get("content") else {**message, "content": content}


def _alternating(history: list[Json]) -> list[Json]:
    """Neighbours of one role become one message, and a user's begins with its results."""
    turns: list[Json] = []
    for message in history:
        if turns and turns[-1].get("role") == message.get("role") != "system":
            earlier = turns.pop()
            message = {**earlier, **message, "content": [*blocks_of(earlier), *blocks_of(message)]}
        if message.get("role") == "user" and len(content := blocks_of(message)) > 1:
            last = max((at for at, block in enumerate(content) if "toolResult" in block), default=0)
            if any("toolResult" not in block and "cachePoint" not in block for block in content[:last]):
                message = {**message, "content": sorted(content, key=lambda block: "toolResult" not in block)}
        turns.append(message)
    return turns


def _tool_changes(message: Json) -> list[Json]:
    return [block for block in blocks_of(message) if not blocks.TOOL_CHANGES.isdisjoint(block)]


def _uncited(block: Json) -> Json:
    return {"text": said_in(block)} if "citationsContent" in block else block


def _unguarded(block: Json) -> Json:
    guarded = block.get("guardContent")
    return block if not guarded else {"text": said_in(block)} if "text" in guarded else guarded
