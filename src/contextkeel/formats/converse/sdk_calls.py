"""How a durable run calls boto3, which takes and gives as bytes what is base64 on the wire."""

from base64 import b64decode
from typing import Any

from contextkeel.formats.base.sdk_calls import SdkCalls
from contextkeel.jsonio import Json, dumps, loads, without

_BLOBS = ("bytes", "redactedContent")
_FREE_FORM = ("input", "json")


class ConverseSdkCalls(SdkCalls):
    sdk_resource, sdk_options = "converse", ()

    def serves(self, client: object) -> bool:
        return hasattr(client, "converse_stream")

    def is_async(self, client: Any) -> bool:
        return False

    def sdk_arguments(self, request: Json) -> Json:
        return {**without(request, "stream"), "messages": _with_bytes(request["messages"])}

    def call(self, client: Any, request: Json, **sdk_options: Any) -> Any:
        arguments = self.sdk_arguments(request)
        return client.converse_stream(**arguments)["stream"] if self.streams(request) else client.converse(**arguments)

    def payload_from(self, answer: Any) -> Json:
        payload: Json = loads(dumps(without(answer, "ResponseMetadata")))
        return payload

    def status_of(self, error: Exception) -> int | None:
        status: int | None = (getattr(error, "response", None) or {}).get("ResponseMetadata", {}).get("HTTPStatusCode")
        return status


def _with_bytes(value: Any, name: str = "") -> Any:
    if isinstance(value, list):
        return [_with_bytes(item) for item in value]
    if isinstance(value, dict) and name not in _FREE_FORM:
        return {key: _with_bytes(item, key) for key, item in value.items()}
    return b64decode(value) if name in _BLOBS and isinstance(value, str) else value
