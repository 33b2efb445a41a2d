"""Langfuse's observations and traces: from its API, the download and export buttons, and blob storage."""

from collections.abc import Iterator
from typing import Any

from contextkeel.errors import InvalidRequest
from contextkeel.formats.parts import objects
from contextkeel.jsonio import Json
from contextkeel.report.log import LoggedUsage
from contextkeel.report.readers.calls import FAILED, LoggedCall, holds_messages
from contextkeel.report.readers.fields import decoded, first, mapping, seconds, text, tokens, usage_of

_OWN_FIELDS = {"traceId", "trace_id", "projectId", "project_id", "usageDetails", "usage_details", "observations"}
_KINDS = ("GENERATION", "SPAN", "EVENT", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")


def recognises(row: Json) -> bool:
    """`input` is also where a Responses request has its history, but that has no id and no output."""
    if text(row, "type").upper() in _KINDS and not _OWN_FIELDS.isdisjoint(row):
        return True
    if "input" not in row or "call_id" in row or "role" in row:
        return False
    is_no_request = "id" in row or "model" not in row
    is_encoded = isinstance(row["input"], str | dict) and holds_messages(decoded(row["input"]))
    return (
        "output" in row
        or text(row, "type") in _KINDS
        or not _OWN_FIELDS.isdisjoint(row)
        or (is_no_request and is_encoded)
    )


def calls(row: Json) -> Iterator[LoggedCall]:
    kind, trace = text(row, "type").upper(), text(row, "traceId", "trace_id")
    if kind and kind not in _KINDS and _usage(row):
        raise InvalidRequest(
            f"a row with usage has the type {text(row, 'type')[:40]!r}, where a call has 'GENERATION'."
        )
    is_trace = not kind and not trace and not {"timestamp", "observations", "htmlPath"}.isdisjoint(row)
    if kind == "EMBEDDING" or not (kind or "input" in row):
        return
    request, tools = _without_tools(decoded(row.get("input")))
    yield LoggedCall(
        request=request,
        reply=row.get("output"),
        usage=_usage(row),
        at=seconds(first(row, "startTime", "start_time", "timestamp")),
        model=text(row, "model", "providedModelName", "provided_model_name"),
        system=text(row, "instructions"),
        tools=tools or row.get("tools") or mapping(first(row, "modelParameters", "model_parameters")).get("tools"),
        id=text(row, "id"),
        parent=text(row, "parentObservationId", "parent_observation_id"),
        trace=text(row, "id") if is_trace else trace,
        is_outer=is_trace or kind not in ("", "GENERATION"),
        left_out=FAILED if text(row, "level").upper() == "ERROR" and not _usage(row) else "",
    )


def _without_tools(request: Any) -> tuple[Any, list[Json]]:
    """Its handler for LangChain appends each tool's definition as a message."""

    def is_definition(message: Json) -> bool:
        is_loose = message.get("role") == "tool" and "tool_call_id" not in message
        return (
            is_loose
            and isinstance(content := message.get("content"), dict)
            and bool(first(content, "function", "name"))
        )

    if not (tools := [message["content"] for message in objects(request) if is_definition(message)]):
        return request, []
    return [message for message in request if not is_definition(mapping(message))], tools


def _usage(row: Json) -> LoggedUsage | None:
    """In the details each token stands under one name, so `input` leaves out those of the cache."""
    details = mapping(first(row, "usageDetails", "usage_details"))
    if "input" not in details:
        older = mapping(row.get("usage"))
        counts = {
            "input": first(row, "promptTokens", "inputUsage"),
            "output": first(row, "completionTokens", "outputUsage"),
        }
        return usage_of(details) or (
            usage_of(older) or usage_of(counts) if text(older, "unit") in ("", "TOKENS") else None
        )

    def total(*words: str) -> int | None:
        names = [name for name in details if "priority" not in name and any(word in name for word in words)]
        return sum(tokens(details, name) or 0 for name in names) if names else None

    sent, output = total("input", "cache") or 0, total("output")
    if (plain := tokens(details, "input") or 0) + (tokens(details, "output") or 0) == tokens(details, "total"):
        sent, output = plain, tokens(details, "output")  # whoever logged it did not take the details out
    cached, written = total("cached", "cache_read"), total("cache_creation", "cache_write", "ephemeral")
    sent = max(sent, (cached or 0) + (written or 0))
    return LoggedUsage(sent, output, cached, written, min(written or 0, total("_1h") or 0)) if sent else None
