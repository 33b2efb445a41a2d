"""The items of a Responses history."""

from collections.abc import Iterator

from contextkeel.errors import InvalidRequest
from contextkeel.formats import parts
from contextkeel.formats.entry import Entry, Media, Role, ToolCall, ToolResult
from contextkeel.formats.parts import objects, read_parts, string, unsealed
from contextkeel.jsonio import Json, without

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
CHANGING_TOOLS = ("additional_tools", "configuration_update")
_LAST_ONE_COUNTS = ("compaction", "reasoning_deadline")
_TOOL_SEARCH = ("tool_search_call", "tool_search_output")
_RUN_BY_PROVIDER = ("program", "clock_call", "multi_agent_call")
_OUTPUT_FIELDS = ("output", "results", "outputs", "result", "tools", "error")
TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output")
ASYNC = "async"
_BOOKKEEPING = ("type", "id", "call_id", "status", "name", "output", "result", "results", "outputs", "error")
CLIENT_CALLS = ("function_call", "custom_tool_call", "computer_call", "local_shell_call", "apply_patch_call")
IMAGE_TOKENS = 1105


def read(message: Json) -> Entry:
    kind, entry = kind_of(message), Entry(role="assistant")
    by_provider = message.get("execution") == "server" or kind.removesuffix("_output") in _RUN_BY_PROVIDER
    call_id = "" if by_provider else string(message.get("call_id") or _old_call_id(message))
    if kind == "message":
        if (role := _ROLES.get(string(message.get("role")))) is None:
            raise InvalidRequest("it has neither a 'type' nor a known 'role'")
        entry.role = role
        entry.text = read_parts(message.get("content"), entry, IMAGE_TOKENS)
    elif kind == "mcp_approval_response":
        entry.role = "tool"
        entry.results.append(ToolResult(string(message.get("approval_request_id")), _details(message, entry)))
    elif kind.endswith("_output") and call_id:
        entry.role = "tool"
        entry.results.append(ToolResult(call_id, _output(message, entry)))
    elif call_id or kind == "mcp_approval_request":
        entry.calls.append(read_call(message, entry))
    elif kind.endswith(("_call", "_output")) or by_provider:
        call = read_call(message, entry)
        entry.hosted.append((call, ToolResult(call.id, _output(message, entry), bool(message.get("error")))))
    else:
        entry.unquoted = _details(message, entry)
        entry.needs_next, entry.carried = kind == "reasoning", kind in (*CHANGING_TOOLS, *_LAST_ONE_COUNTS)
    entry.carried |= kind in _TOOL_SEARCH
    if kind in CHANGING_TOOLS:
        entry.role = "system"
    entry.needs_previous = entry.role == "assistant" and _goes_on_with_earlier_work(message)
    return entry


def _output(item: Json, entry: Entry) -> str:
    if item["type"] == "image_generation_call":
        entry.media.append(Media("image", IMAGE_TOKENS))
        return ""
    output = next((item[name] for name in _OUTPUT_FIELDS if item.get(name)), "")
    if isinstance(output, dict) and parts.is_media(output):
        return read_parts([output], entry, IMAGE_TOKENS)
    if item["type"] in TEXT_OUTPUTS and isinstance(output, list):
        return read_parts(output, entry, IMAGE_TOKENS)
    return output if isinstance(output, str) else string(unsealed(output, entry))


def still_needed(carried: list[Json]) -> list[Json]:
    last = {kind_of(item): item for item in carried}
    state = [
        i for i in carried if kind_of(i) in CHANGING_TOOLS or (kind_of(i) in _LAST_ONE_COUNTS and i is last[kind_of(i)])
    ]
    return [*state, *_searches_that_loaded_tools(carried)]


def runs_locally(shell: Json) -> bool:
    return (shell.get("environment") or {}).get("type") in (None, "local")


def is_client_call(item: Json) -> bool:
    if item.get("type") == "shell_call":
        return runs_locally(item)
    asked_of_client = item.get("execution") == "client" and string(item.get("type")).endswith("_call")
    return asked_of_client or item.get("type") in (*CLIENT_CALLS, "mcp_approval_request")


def kind_of(item: Json) -> str:
    return string(item.get("type") or ("item_reference" if item.keys() <= {"id", "type"} and item else "message"))


def _searches_that_loaded_tools(items: list[Json]) -> Iterator[Json]:
    """Each call with its output, once. Their ids would tie them to reasoning that is cut."""
    calls, found = dict[str, Json](), list[Json]()
    for item in items:
        if kind_of(item) == "tool_search_call":
            calls[string(item.get("call_id"))] = item
        elif kind_of(item) == "tool_search_output" and any(tool not in found for tool in objects(item.get("tools"))):
            found += objects(item["tools"])
            call = calls.pop(string(item.get("call_id")), None)
            yield from (without(each, "id") for each in (call, item) if each)


def _old_call_id(item: Json) -> object:
    return item.get("id") if item.get("type") == "local_shell_call_output" else None


def _goes_on_with_earlier_work(item: Json) -> bool:
    by_program = (item.get("caller") or {}).get("type") == "program" or item.get("type") == "program_output"
    return by_program or item.get("type") == "tool_search_output" or bool(item.get("approval_request_id"))


def tools_added_by(item: Json) -> list[Json]:
    tools = item.get("tools")
    if isinstance(tools, dict):
        return objects([each.get("definition") for name in ("add", "replace") for each in objects(tools.get(name))])
    return objects(tools)


def _details(item: Json, entry: Entry) -> str:
    return string(unsealed(without(item, *_BOOKKEEPING), entry))


def read_call(item: Json, entry: Entry) -> ToolCall:
    kind = kind_of(item)
    arguments = item.get("arguments", item.get("input"))
    is_output = kind.endswith("_output")
    text = "" if is_output else _details(item, entry) if arguments is None else string(arguments)
    return ToolCall(
        string(item.get("call_id") or item.get("id")),
        string(item.get("name") or kind),
        text,
        ASYNC if item.get("async") else kind,
    )
