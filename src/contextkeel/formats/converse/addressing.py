"""Converse's path names the model, and says whether the reply is streamed."""

import re
from collections.abc import Mapping
from urllib.parse import SplitResult, quote, unquote

from contextkeel.formats.base.addressing import Addressing
from contextkeel.formats.converse.options import MODELS_OWN
from contextkeel.formats.parts import section, string
from contextkeel.jsonio import Json, dumps, without

# An ARN holds slashes, which some servers have decoded by the time that we see the path.
_ROUTE = re.compile(r"(?P<base>[^?]*)/model/(?P<model>[^?]+)/converse(?P<stream>-stream)?/?(?P<rest>\?.*)?")
_HOST = re.compile(r"(?:.*\.)?bedrock-runtime(?:-fips)?\.[\w.-]+\.(?:amazonaws\.com(?:\.cn)?|api\.aws)")


class ConverseAddressing(Addressing):
    name, provider, endpoint = "converse", "aws.bedrock", "/converse"
    lists_models = False

    def base_path(self, path: str) -> str | None:
        return route["base"] if "/converse" in path and (route := _ROUTE.fullmatch(path)) else None

    def is_known_base(self, url: SplitResult) -> bool:
        return bool(_HOST.fullmatch(url.hostname or "")) and not url.path.strip("/")

    def path_under(self, base: SplitResult, primary_path: str) -> str:
        return base.path.rstrip("/") + primary_path.removeprefix(self.base_path(primary_path) or "")

    def model_in(self, url: str) -> str:
        return unquote(route["model"]) if (route := _ROUTE.fullmatch(url)) else ""

    def url_for_model(self, url: str, model: str) -> str:
        return _rerouted(url, model, streams=_is_for_a_stream(url))

    def request_in(self, url: str, body: Json) -> Json:
        return {**body, "modelId": self.model_in(url), "stream": _is_for_a_stream(url)}

    def addressed(self, url: str, request: Json) -> tuple[str, bytes]:
        url = _rerouted(url, request.get("modelId") or self.model_in(url), streams=bool(request.get("stream")))
        return url, dumps(without(request, "modelId", "stream"))

    def key_header(self, api_key: str, url: SplitResult, headers: Mapping[str, str]) -> tuple[str, str]:
        return "authorization", f"Bearer {api_key}"

    def asks_for_larger_window(self, headers: Mapping[str, str], request: Json) -> bool:
        return "context-1m" in string(section(request, MODELS_OWN).get("anthropic_beta"))


def _is_for_a_stream(url: str) -> bool:
    return bool((route := _ROUTE.fullmatch(url)) and route["stream"])


def _rerouted(url: str, model: str, *, streams: bool) -> str:
    if not (route := _ROUTE.fullmatch(url)):
        return url
    quoted = route["model"] if unquote(route["model"]) == model else quote(model, safe="", errors="replace")
    return f"{route['base']}/model/{quoted}/converse{'-stream' * streams}{route['rest'] or ''}"
