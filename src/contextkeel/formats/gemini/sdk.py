"""Durable runs on google-genai. They use the layer under `models`, which sends and gives JSON as it is on the wire."""

from importlib import import_module
from typing import Any

from contextkeel.formats.gemini.fields import drop, only, put, section
from contextkeel.jsonio import Json, without

_BESIDE_THE_CONFIG = (
    *("generationConfig", "systemInstruction", "tools", "toolConfig", "safetySettings", "modelArmorConfig"),
    *("cachedContent", "labels", "serviceTier", "store"),
)


def as_body(options: Json) -> Json:
    """Any other option, such as `temperature`, is part of `generationConfig`."""
    body, config = only(options, *_BESIDE_THE_CONFIG), drop(options, *_BESIDE_THE_CONFIG)
    return put(body, "generationConfig", section(body, "generationConfig") | config) if config else body


def call(client: Any, request: Json, *, is_async: bool, http_options: Any = None) -> Any:
    api, streams = client._api_client, request.get("stream")
    model = import_module("google.genai._transformers").t_model(api, request["model"])
    if is_async:
        send = api.async_request_streamed if streams else api.async_request
    else:
        send = api.request_streamed if streams else api.request
    path = f"{model}:streamGenerateContent?alt=sse" if streams else f"{model}:generateContent"
    return send("post", path, without(request, "model", "stream"), http_options)
