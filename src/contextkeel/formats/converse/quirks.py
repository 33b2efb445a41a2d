"""What some of Bedrock's models refuse. Each quirk is one change to a copy of the request."""

import re
from collections.abc import Callable, Collection

from contextkeel.formats.base import FOREIGN_REASONING
from contextkeel.formats.converse.blocks import blocks_of
from contextkeel.formats.converse.history import with_blocks
from contextkeel.formats.converse.options import MODELS_OWN, without_thinking
from contextkeel.formats.parts import section
from contextkeel.jsonio import Json, without

ALTERNATING, _RESULTS_ALONE, _NO_STATUS, _OTHER_MAKER = "alternating", "results_alone", "no_status", "other_maker"
OF_SERVERS = (ALTERNATING, _RESULTS_ALONE, _NO_STATUS)
BY_WORDING = {
    _RESULTS_ALONE: r"tool result blocks cannot be provided in the same turn",
    _NO_STATUS: r"not support the (?:toolresult\.)?status field",
    FOREIGN_REASONING: r"thinking.{0,200}(?:signature|expected|start with)|(?:signature|expected).{0,80}thinking"
    r"|(?:not support|cannot contain).{0,40}reasoning",
    ALTERNATING: r"alternate|expected toolresult blocks|without tool_result blocks",
}
_MAKER = re.compile(r"(?:^|[./])([a-z]+)\.[a-z]+[\d-][^/]*$")  # anthropic, in us.anthropic.claude-sonnet-4-6
_BETWEEN_TURNS = {"role": "assistant", "content": [{"text": "(I have the results.)"}]}


def quirks_of_fallback(model: str, primary_model: str, same_origin: bool) -> frozenset[str]:
    makers = {found[1] for name in (model, primary_model) if (found := _MAKER.search(name))}
    if len(makers) > 1:
        return frozenset({FOREIGN_REASONING, _OTHER_MAKER, _NO_STATUS})
    return frozenset(() if same_origin else (FOREIGN_REASONING,))


def adapted(request: Json, quirks: Collection[str], with_view: Callable[[Json, list[Json]], Json]) -> Json:
    """`with_view` makes the roles alternate."""
    if {FOREIGN_REASONING, _OTHER_MAKER, *OF_SERVERS}.isdisjoint(quirks):
        return request
    if _OTHER_MAKER in quirks:
        request = _without_cache_points(without(request, MODELS_OWN, "additionalModelResponseFieldPaths"))
    if FOREIGN_REASONING in quirks:
        request = _without_reasoning(request)
    if _NO_STATUS in quirks:
        request = _with_each_block(request, _without_status)
    request = with_view(request, request["messages"])
    if _RESULTS_ALONE in quirks:
        request = {**request, "messages": [each for message in request["messages"] for each in _results_alone(message)]}
    return request


def _with_each_block(request: Json, change: Callable[[Json], Json | None]) -> Json:
    messages = [with_blocks(m, list(filter(None, map(change, blocks_of(m))))) for m in request["messages"]]
    return {**request, "messages": list(filter(None, messages))}


def _without_reasoning(request: Json) -> Json:
    """A tool round that is under way must begin with reasoning, unless thinking is off."""
    request = _with_each_block(request, lambda block: None if "reasoningContent" in block else block)
    spoken = [message for message in request["messages"] if message.get("role") != "system"]
    mid_round = spoken and any("toolResult" in block for block in blocks_of(spoken[-1]))
    return without_thinking(request) if mid_round else request


def _without_cache_points(request: Json) -> Json:
    def stripped(holder: Json, field: str) -> Json:
        kept = [block for block in blocks_of(holder, field) if "cachePoint" not in block]
        return {**holder, field: kept} if field in holder else holder

    request = stripped(_with_each_block(request, lambda block: None if "cachePoint" in block else block), "system")
    config = section(request, "toolConfig")
    return {**request, "toolConfig": stripped(config, "tools")} if config else request


def _without_status(block: Json) -> Json:
    if "status" not in (result := section(block, "toolResult")):
        return block
    said = [{"text": "The call failed."}] if result["status"] == "error" else []
    return {**block, "toolResult": {**without(result, "status"), "content": [*said, *blocks_of(result)]}}


def _results_alone(message: Json) -> list[Json]:
    content = blocks_of(message)
    results = [block for block in content if "toolResult" in block]
    rest = with_blocks(message, [block for block in content if "toolResult" not in block])
    if message.get("role") == "user" and results and rest:
        return [{**message, "content": results}, _BETWEEN_TURNS, rest]
    return [message]
