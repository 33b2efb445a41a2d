"""Anthropic's Messages."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count
from urllib.parse import SplitResult

from contextkeel.errors import InvalidRequest
from contextkeel.formats import parts, schemas
from contextkeel.formats.anthropic import state
from contextkeel.formats.anthropic.replies import error_body, read_call, read_reply
from contextkeel.formats.anthropic.stream import AnthropicParser, AnthropicSplice, events_of
from contextkeel.formats.base import FOREIGN_REASONING, Format
from contextkeel.formats.entry import Entry, ToolCall, ToolResult
from contextkeel.formats.files import EncodedFile
from contextkeel.formats.parts import objects, parts_of, read_parts, string, tool_type, unsealed
from contextkeel.formats.reply import Dropped, ModelReply
from contextkeel.jsonio import Json, without

_THINKING = ("thinking", "redacted_thinking")
CLIENT_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "memory_", "browser_toolset_", "wait_")
_OWN_FIELDS = frozenset({"system", "stop_sequences", "anthropic_version", "mcp_servers", "thread"})
_OWN_BLOCKS = ("tool_use", "tool_result", "redacted_thinking", "server_tool_use", "compaction", "tool_addition")
_KEEPS_THINKING = re.compile(r"opus-4[-.]5|(?:opus|sonnet)-(?:4[-.][6-9]|[5-9])(?!\d)")
_TAKES_PREFILL = re.compile(r"claude-(?:3-|[a-z]+-4(?:-[0-5])?(?:-\d{8})?$)")
_LEAST_THINKING_TOKENS = 1024
_OUTPUT_TOKENS, _ROOMY_OUTPUT_TOKENS = 4096, 16384  # the API requires a cap
_QUIRK_BY_WORDING = {FOREIGN_REASONING: r"(?s)^(?=.*thinking).*(?:signature|expected|start with)"}


class Anthropic(Format):
    name, provider, endpoint, sdk_resource = "anthropic", "anthropic", "/messages", "messages"
    parser, splice = AnthropicParser, AnthropicSplice
    clients_add_version = True
    protocol_headers = ("anthropic-version", "anthropic-beta")
    system_field = "system"
    output_cap_fields = ("max_tokens",)
    schema_fields = ("tools", "output_format", "output_config")
    quirk_by_wording = _QUIRK_BY_WORDING
    fields_unfit_for_notes = (
        *("stream", "stop_sequences", "tool_choice", "output_format", "context_management", "compaction"),
        *("thread", "resumption", "fallback_credit_token", "diagnostics"),
    )
    harmless_tools = (*CLIENT_TOOLS, "web_search_", "web_fetch_", "tool_search_", "advisor_")
    image_tokens = 1600
    reply_spans_messages = may_end_on_call = flags_failed_results = True

    def is_known_base(self, url: SplitResult) -> bool:
        path = url.path.rstrip("/")
        is_home = (url.hostname, path) == ("api.anthropic.com", "")
        return is_home or path.endswith(("/anthropic", "/anthropic/v1", self.endpoint))

    def path_under(self, base: SplitResult, primary_path: str) -> str:
        """Its base URLs leave out the version."""
        return base.path.rstrip("/").removesuffix(self.endpoint).removesuffix("/v1") + "/v1" + self.endpoint

    def key_header(self, api_key: str, url: SplitResult, headers: Mapping[str, str]) -> tuple[str, str]:
        return "x-api-key", api_key

    def asks_for_larger_window(self, headers: Mapping[str, str], request: Json) -> bool:
        return "context-1m" in headers.get("anthropic-beta", "")

    def looks_like(self, request: Json) -> bool:
        if "messages" not in request or request.keys() & _OWN_FIELDS:
            return "messages" in request
        blocks = (block for message in objects(request["messages"]) for block in objects(message.get("content")))
        has_own_block = any(b.get("type") in _OWN_BLOCKS or "source" in b or "signature" in b for b in blocks)
        return has_own_block or any("input_schema" in tool for tool in objects(request.get("tools")))

    def with_lower_cap(self, request: Json, cap: int) -> Json:
        """The thinking budget has to stay below the cap."""
        request = super().with_lower_cap(request, cap)
        if self.thinking_budget(request) < cap:
            return request
        if cap <= _LEAST_THINKING_TOKENS:
            return without(request, "thinking")
        return {**request, "thinking": {**request["thinking"], "budget_tokens": max(_LEAST_THINKING_TOKENS, cap // 2)}}

    def thinking_budget(self, request: Json) -> int:
        thinking = request.get("thinking")
        return tokens if isinstance(thinking, dict) and type(tokens := thinking.get("budget_tokens")) is int else 0

    def tools(self, request: Json) -> list[Json]:
        added = [tool for message in objects(request.get("messages")) for tool in state.definitions_in(message)]
        return [*super().tools(request), *added]

    def tool_schema(self, name: str, description: str, parameters: Json) -> Json:
        return {"name": name, "description": description, "input_schema": parameters}

    def acts_on_server(self, request: Json) -> bool:
        return bool(request.get("mcp_servers") or request.get("container")) or super().acts_on_server(request)

    def usage_is_comparable(self, request: Json) -> bool:
        return not (request.get("mcp_servers") or request.get("compaction")) and super().usage_is_comparable(request)

    def can_be_joined(self, request: Json) -> bool:
        """A client would go on from the id of a reply that never finished, or with a token for another turn."""
        return not request.get("thread") and (request.get("resumption") or {}).get("type") != "enabled"

    def wants_free_text(self, request: Json) -> bool:
        return not (request.get("output_format") or (request.get("output_config") or {}).get("format"))

    def read(self, message: Json) -> Entry:
        if (role := message.get("role")) not in ("user", "assistant", "system"):
            raise InvalidRequest(f"its 'role' must be user, assistant or system, not {role!r}")
        entry, others = Entry(role=role, restarts=state.compaction_in(message) is not None), list[Json]()
        hosted, started = dict[str, ToolCall](), set[object]()
        for block in parts_of(message.get("content")):
            kind = string(block.get("type"))
            entry.needs_previous |= _goes_on_with(block) not in (None, *started)
            started.add(block.get("id"))
            entry.loads += state.loaded_by(block)
            if kind == "tool_use":
                entry.calls.append(read_call(block))
            elif kind == "tool_result":
                text = read_parts(block.get("content"), entry, self.image_tokens)
                entry.results.append(ToolResult(string(block.get("tool_use_id")), text, bool(block.get("is_error"))))
                entry.disordered |= bool(others)
            elif kind in _THINKING:
                entry.bound = True
                entry.unquoted += string(block.get("thinking"))
                entry.sealed_tokens += len(string(block.get("data"))) // parts.SEALED_CHARACTERS_PER_TOKEN
            elif kind.endswith("_tool_use"):
                hosted[string(block.get("id"))] = read_call(block)
            elif kind.endswith("_tool_result"):
                call_id = string(block.get("tool_use_id"))
                result = ToolResult(call_id, string(unsealed(block.get("content"), entry)), bool(block.get("is_error")))
                entry.hosted.append((hosted.pop(call_id, ToolCall(call_id, kind, "")), result))
            elif kind == "compaction":  # it is carried whole, so no record quotes it
                entry.unquoted += string(block.get("content"))
            else:
                others.append(block)
        entry.carried = bool(entry.restarts or entry.loads) or _is_state(message)
        entry.hosted += [(call, ToolResult(call.id, "")) for call in hosted.values()]
        entry.text = read_parts(others, entry, self.image_tokens)
        if message.get("clear_at") == "next_user_message":  # a record must not keep it in force
            entry.text, entry.unquoted = "", entry.unquoted + entry.text
        if entry.results:
            entry.role = "tool"
        return entry

    def with_history(self, request: Json, history: list[Json]) -> Json:
        # Some gateways take a system prompt as the first message, and there it stays.
        first = next((i for i, m in enumerate(history) if m.get("role") != "system" or _is_state(m)), len(history))
        return super().with_history(request, [*history[:first], *state.in_legal_order(history[first:])])

    def history_is_on_server(self, request: Json) -> bool:
        return isinstance(thread := request.get("thread"), dict) and thread.get("type") == "continue"

    def leaves_calls_open(self, request: Json) -> bool:
        return any(tool_type(tool).startswith("wait_") for tool in objects(request.get("tools")))

    def user_message(self, text: str, attachments: Sequence[Json] = (), cache_mark: Json | None = None) -> Json:
        # Always blocks, so that the message keeps its form when a cache mark comes or goes.
        return {"role": "user", "content": [*attachments, {"type": "text", "text": text, **(cache_mark or {})}]}

    def result(self, call: ToolCall, text: str, *, failed: bool) -> Json:
        return {"type": "tool_result", "tool_use_id": call.id, "content": text} | ({"is_error": True} if failed else {})

    def with_results(self, message: Json, texts: Mapping[int, str]) -> Json:
        positions, content = count(), []
        for block in parts_of(message["content"]):
            if block.get("type") == "tool_result" and (position := next(positions)) in texts:
                block = {**block, "content": parts.with_text(block.get("content"), texts[position], self.text_type)}
            content.append(block)
        return {**message, "content": content}

    def split_results(self, message: Json) -> tuple[list[Json], list[Json]]:
        blocks = parts_of(message["content"])
        rest = [block for block in blocks if block.get("type") != "tool_result"]
        results = [block for block in blocks if block.get("type") == "tool_result"]
        return results, [{**message, "content": rest}] if rest else []

    def join_results(self, results: list[Json]) -> list[Json]:
        return [{"role": "user", "content": results}] if results else []

    def detach(self, messages: list[Json]) -> list[Json | None]:
        return [_detached(message) for message in messages]

    def still_needed(self, carried: list[Json], *, opens_history: bool) -> list[Json]:
        return state.carried_over(carried, opens_history)

    def new_request(self, model: str, system: str | None, history: list[Json], options: Json) -> Json:
        cap = _OUTPUT_TOKENS + self.thinking_budget(options)
        return super().new_request(model, system, history, {"max_tokens": cap, **options})

    def sdk_arguments(self, request: Json) -> Json:
        return {**super().sdk_arguments(request), "max_tokens": _OUTPUT_TOKENS}

    def with_more_room(self, options: Json) -> Json | None:
        cap = _ROOMY_OUTPUT_TOKENS + self.thinking_budget(options)
        return None if "max_tokens" in options else {**options, "max_tokens": cap}

    def with_answer_schema(self, request: Json, schema: Json) -> Json:
        if schemas.is_recursive(schema) or not (strict := schemas.strict(schema)):
            return super().with_answer_schema(request, schema)
        wanted = {"type": "json_schema", "schema": strict}
        return {**request, "output_config": {**(request.get("output_config") or {}), "format": wanted}}

    def file_part(self, file: EncodedFile) -> Json:
        source = {"type": "base64", "media_type": file.media_type, "data": file.base64}
        return {"type": "image" if file.is_image else "document", "source": source}

    def join_with_files(self, results: list[Json], files: list[list[EncodedFile]]) -> list[Json]:
        return self.join_results(
            [
                {**result, "content": [*parts_of(result["content"]), *map(self.file_part, own)]} if own else result
                for result, own in zip(results, files, strict=True)
            ]
        )

    def notes_request(self, request: Json, history: list[Json], output_tokens: int) -> Json:
        notes = super().notes_request(request, history, output_tokens + self.thinking_budget(request))
        if notes.get("tool_choice") == "none" or notes.get("mcp_servers"):
            notes["tool_choice"] = {"type": "none"}
        if config := notes.get("output_config"):
            notes["output_config"] = without(config, "format")
        return notes

    def leaves_calls_to_client(self, request: Json) -> bool:
        choice = request.get("tool_choice") or {"type": "auto"}
        kinds = map(tool_type, self.tools(request))
        is_free = isinstance(choice, dict) and choice.get("type") == "auto"
        return is_free and not request.get("mcp_servers") and all(kind.startswith(CLIENT_TOOLS) for kind in kinds)

    def loses_reasoning(self, request: Json, message: Json) -> bool:
        return self.read(message).bound and not _KEEPS_THINKING.search(self.model(request))

    def prefilled(self, request: Json, text: str, host: str) -> Json | None:
        if host != "api.anthropic.com" or request.get("thinking") or not _TAKES_PREFILL.match(self.model(request)):
            return None
        return {**request, "messages": [*request["messages"], {"role": "assistant", "content": text.rstrip()}]}

    def quirks_of_fallback(self, model: str, primary_model: str, same_origin: bool) -> frozenset[str]:
        return frozenset(() if same_origin else (FOREIGN_REASONING,))

    def adapted(self, request: Json, quirks: Collection[str]) -> Json:
        if FOREIGN_REASONING not in quirks:
            return request
        messages = [message for message in self.detach(request["messages"]) if message]
        # A tool round that is under way must begin with thinking, unless thinking is off.
        spoken = [message for message in messages if message.get("role") != "system"]
        mid_round = spoken and self.read(spoken[-1]).results
        return {**(without(request, "thinking") if mid_round else request), "messages": messages}

    def read_reply(self, body: Json) -> ModelReply:
        return read_reply(body)

    def is_reply(self, body: Json) -> bool:
        return "stop_reason" in body

    def without_calls(self, payload: Json, dropped: Dropped) -> Json:
        if "content" not in payload:
            return payload
        kept = [b for b in payload["content"] if b.get("type") != "tool_use" or b.get("name") not in dropped.names]
        return {**payload, "content": kept}

    def opening_with(self, body: Json, text: str) -> Json:
        blocks = body["content"]
        at = next((n for n, block in enumerate(blocks) if block.get("type") not in _THINKING), len(blocks))
        return {**body, "content": [*blocks[:at], {"type": "text", "text": text}, *blocks[at:]]}

    def error_body(self, status: int, code: str, message: str) -> Json:
        return error_body(status, message)

    def events_of(self, body: Json) -> Iterator[Json]:
        return events_of(body)

    def moved_up(self, event: Json, blocks: int) -> Json:
        return {**event, "index": event["index"] - blocks}


def _is_state(message: Json) -> bool:
    return bool(message.get("output_config") or state.changes_in(message))


def _goes_on_with(block: Json) -> str | None:
    """The id of the provider's own call that `block` answers, or was made by."""
    if string(block.get("type")).endswith("_tool_result"):
        return string(block.get("tool_use_id"))
    return string((block.get("caller") or {}).get("tool_id")) or None


def _detached(message: Json) -> Json | None:
    """Thinking is signed with all before it, and citations point at earlier documents by number."""
    blocks = parts_of(message.get("content"))
    kept = [
        without(block, "citations") if _cites(block) else block
        for block in blocks
        if block.get("type") not in _THINKING and (not parts.is_text(block) or block.get("text"))
    ]
    if all(block.get("type") == "fallback" for block in kept) and not message.get("output_config"):
        return None
    return message if kept == blocks else {**message, "content": kept}


def _cites(block: Json) -> bool:
    return parts.is_text(block) and bool(block.get("citations"))
