"""The history of an Anthropic Messages request."""

from collections.abc import Mapping, Sequence
from itertools import count

from contextkeel.dialects import parts
from contextkeel.dialects.anthropic import state
from contextkeel.dialects.base import Dialect
from contextkeel.dialects.entry import Call, Entry, Result
from contextkeel.dialects.parts import objects, parts_of, read_parts, string, tool_type, unsealed
from contextkeel.errors import InvalidRequest
from contextkeel.jsonio import Json, without

_THINKING = ("thinking", "redacted_thinking")
CLIENT_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "memory_", "browser_toolset_", "wait_")


class Anthropic(Dialect):
    name = "anthropic"
    system_field = "system"
    output_cap_fields = ("max_tokens",)
    schema_fields = ("tools", "output_format", "output_config")
    fields_unfit_for_notes = (
        *("stream", "stop_sequences", "tool_choice", "output_format", "context_management", "compaction"),
        *("thread", "resumption", "fallback_credit_token", "diagnostics"),
    )
    image_tokens = 1600
    reply_spans_messages = True
    may_end_on_call = True

    def with_history(self, request: Json, history: list[Json]) -> Json:
        # Some gateways take a system prompt as the first message, and there it stays.
        first = next((i for i, m in enumerate(history) if m.get("role") != "system" or _is_state(m)), len(history))
        return super().with_history(request, [*history[:first], *state.in_legal_order(history[first:])])

    def history_is_on_server(self, request: Json) -> bool:
        return isinstance(thread := request.get("thread"), dict) and thread.get("type") == "continue"

    def leaves_calls_open(self, request: Json) -> bool:
        return any(tool_type(tool).startswith("wait_") for tool in objects(request.get("tools")))

    def tools(self, request: Json) -> list[Json]:
        added = [tool for message in objects(request.get("messages")) for tool in state.definitions_in(message)]
        return [*super().tools(request), *added]

    def read(self, message: Json) -> Entry:
        if (role := message.get("role")) not in ("user", "assistant", "system"):
            raise InvalidRequest(f"its 'role' must be user, assistant or system, not {role!r}")
        entry, others = Entry(role=role, restarts=state.compaction_in(message) is not None), list[Json]()
        hosted, started = dict[str, Call](), set[object]()
        for block in parts_of(message.get("content")):
            kind = string(block.get("type"))
            entry.needs_previous |= _goes_on_with(block) not in (None, *started)
            started.add(block.get("id"))
            entry.loads += state.loaded_by(block)
            if kind == "tool_use":
                entry.calls.append(_read_call(block))
            elif kind == "tool_result":
                text = read_parts(block.get("content"), entry, self.image_tokens)
                entry.results.append(Result(string(block.get("tool_use_id")), text, bool(block.get("is_error"))))
                entry.disordered |= bool(others)
            elif kind in _THINKING:
                entry.bound = True
                entry.unquoted += string(block.get("thinking"))
                entry.sealed_tokens += len(string(block.get("data"))) // parts.SEALED_CHARACTERS_PER_TOKEN
            elif kind.endswith("_tool_use"):
                hosted[string(block.get("id"))] = _read_call(block)
            elif kind.endswith("_tool_result"):
                call_id = string(block.get("tool_use_id"))
                result = Result(call_id, string(unsealed(block.get("content"), entry)), bool(block.get("is_error")))
                entry.hosted.append((hosted.pop(call_id, Call(call_id, kind, "")), result))
            elif kind == "compaction":  # it is carried whole, so no record quotes it
                entry.unquoted += string(block.get("content"))
            else:
                others.append(block)
        entry.carried = bool(entry.restarts or entry.loads) or _is_state(message)
        entry.hosted += [(call, Result(call.id, "")) for call in hosted.values()]
        entry.text = read_parts(others, entry, self.image_tokens)
        if message.get("clear_at") == "next_user_message":  # a record must not keep it in force
            entry.text, entry.unquoted = "", entry.unquoted + entry.text
        if entry.results:
            entry.role = "tool"
        return entry

    def result(self, call: Call, text: str) -> Json:
        return {"type": "tool_result", "tool_use_id": call.id, "content": text, "is_error": True}

    def with_results(self, message: Json, texts: Mapping[int, str]) -> Json:
        positions, content = count(), []
        for block in parts_of(message["content"]):
            if block.get("type") == "tool_result" and (position := next(positions)) in texts:
                block = {**block, "content": parts.with_text(block.get("content"), texts[position], self.text_type)}
            content.append(block)
        return {**message, "content": content}

    def user_message(self, text: str, attachments: Sequence[Json] = (), cache_mark: Json | None = None) -> Json:
        # Always blocks, so that the message keeps its form when a cache mark comes or goes.
        return {"role": "user", "content": [*attachments, {"type": "text", "text": text, **(cache_mark or {})}]}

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

    def thinking_budget(self, request: Json) -> int:
        thinking = request.get("thinking")
        return tokens if isinstance(thinking, dict) and type(tokens := thinking.get("budget_tokens")) is int else 0

    def notes_request(self, request: Json, history: list[Json], output_tokens: int) -> Json:
        notes = super().notes_request(request, history, output_tokens + self.thinking_budget(request))
        if notes.pop("tool_choice", None) or notes.get("mcp_servers"):
            # Another tool_choice forfeits the cached messages, and nobody runs a call that is left to the client.
            choice = request.get("tool_choice") if _leaves_calls_to_client(request) else {"type": "none"}
            notes |= {"tool_choice": choice} if choice else {}
        if config := notes.get("output_config"):
            notes["output_config"] = without(config, "format")
        return notes


def _is_state(message: Json) -> bool:
    return bool(message.get("output_config") or state.changes_in(message))


def _leaves_calls_to_client(request: Json) -> bool:
    """Whether the model is free to answer in text, and has no tool that the provider would run."""
    choice = request.get("tool_choice") or {"type": "auto"}
    kinds = map(tool_type, Anthropic().tools(request))
    is_free = isinstance(choice, dict) and choice.get("type") == "auto"
    return is_free and not request.get("mcp_servers") and all(kind.startswith(CLIENT_TOOLS) for kind in kinds)


def _read_call(block: Json) -> Call:
    return Call(string(block.get("id")), string(block.get("name")), string(block.get("input")))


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
