"""LiteLLM's standard logging payload and its proxy's spend logs."""

from collections.abc import Iterator

from contextkeel.jsonio import Json, as_text, without
from contextkeel.report.readers import requests
from contextkeel.report.readers.calls import FAILED, WITHOUT_MESSAGES, LoggedCall
from contextkeel.report.readers.fields import decoded, first, mapping, seconds, text, usage_of

_OWN_FIELDS = {"call_type", "litellm_call_id", "proxy_server_request", "model_parameters", "optional_params"}
_ASK_FOR_A_REPLY = ("completion", "messages", "responses", "generate_content", "pass_through")


def recognises(row: Json) -> bool:
    return "standard_logging_object" in row or (
        not _OWN_FIELDS.isdisjoint(row) and "input" not in row and "type" not in row
    )


def calls(row: Json) -> Iterator[LoggedCall]:
    row = mapping(row.get("standard_logging_object")) or row
    if "embedding" in text(row, "call_type"):
        return
    # The spend logs keep the request here, and leave `messages` empty.
    received = mapping(row.get("proxy_server_request"))
    received = without(mapping(received.get("body")) or received, "metadata", "litellm_metadata")
    request = received if requests.is_conversation(received) else decoded(row.get("messages"))
    settings = mapping(first(row, "model_parameters", "optional_params")) or row
    stated = mapping(row.get("response")).get("usage") or mapping(row.get("metadata")).get("usage_object")
    yield LoggedCall(
        request=request,
        reply=row.get("response"),
        usage=usage_of(stated) or usage_of({name: row.get(name) for name in ("prompt_tokens", "completion_tokens")}),
        at=seconds(first(row, "startTime", "start_time")),
        model=text(row, "model"),
        system=text(settings, "system", "instructions"),
        tools=first(settings, "tools", "functions"),
        id=text(row, "litellm_call_id", "request_id", "id"),
        left_out=_why_left_out(row, request),
    )


def _why_left_out(row: Json, request: object) -> str:
    if (kind := text(row, "call_type")) and not any(word in kind for word in _ASK_FOR_A_REPLY):
        return "Calls whose call_type is not known to ask for a reply, and are not counted"
    if text(row, "status") == "failure":
        return FAILED
    if str(row.get("cache_hit")).lower() == "true":
        return "Calls that LiteLLM answered from its own cache, and are not counted"
    return WITHOUT_MESSAGES if '"redacted-by-litellm"' in as_text(request) else ""
