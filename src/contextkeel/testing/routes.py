"""Which API a request is for, and the model list."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from contextkeel.jsonio import Json, loads
from contextkeel.testing import converse, gemini, ollama
from contextkeel.testing.rules import Rules
from contextkeel.testing.script import Request

LOCAL_SERVER_PAGES = (
    "/api/ps",
    "/api/version",
    "/api/v1/models",
)  # contextkeel asks whether this is Ollama or LM Studio
_MODELS = re.compile(r"/models(?:/(.+))?$")
_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")


def identify(request: Request) -> None:
    """Fills in the route, format, body and model. Any prefix is accepted, as gateways and Azure add their own."""
    path = unquote(request.path)
    if "anthropic-version" in request.headers or path.endswith(("/messages", "/messages/count_tokens")):
        request.format = "anthropic"
    if path.endswith(("/responses", "/responses/input_tokens")):
        request.format = "responses"
    elif path.endswith("/chat/completions"):
        request.format = "chat"
    try:
        body = loads(request.raw)
    except (ValueError, RecursionError):
        body = None
    request.body = body if isinstance(body, dict) else {}
    request.stream = bool(request.body.get("stream"))
    deployment = _DEPLOYMENT.search(path)
    request.model = deployment[1] if deployment else str(request.body.get("model") or "")
    if request.method == "GET" and path not in LOCAL_SERVER_PAGES and (models := _MODELS.search(path)):
        request.route, request.model = "models", models[1] or ""
    elif request.method == "POST" and path.endswith(("/chat/completions", "/messages", "/responses")):
        request.route = "reply"
    elif request.method == "POST" and path.endswith(("/messages/count_tokens", "/responses/input_tokens")):
        request.route = "count"
    converse.identify(request, path)
    gemini.identify(request, path)
    ollama.identify(request, path)


def missing_fields(request: Request) -> list[str]:
    missing = [] if request.model else ["model"]
    if request.format == "anthropic" and request.route == "reply" and "max_tokens" not in request.body:
        missing.append("max_tokens")
    return [f"{name}: Field required" for name in missing]


def model_list(request: Request, names: list[str], rules: Rules, window_field: str | None) -> Json:
    def describe(name: str) -> Json:
        if request.format == "anthropic":
            model: Json = {"id": name, "type": "model", "display_name": name, "created_at": "2025-01-01T00:00:00Z"}
        else:
            model = {"id": name, "object": "model", "created": 1700000000, "owned_by": "simulator"}
        return model | ({window_field: rules.window_of(name)} if window_field else {})

    listed = list(dict.fromkeys([*(rules.window if isinstance(rules.window, Mapping) else ()), *names]))
    if request.format == "gemini":
        return gemini.model_list(listed, request.model, rules, bool(window_field))
    if request.model:
        return describe(request.model)
    return {"object": "list", "data": [describe(name) for name in listed], "has_more": False}
