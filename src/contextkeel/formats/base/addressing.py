"""Where a request goes, and what its URL and headers say."""

import re
from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import SplitResult, quote, unquote

from contextkeel.jsonio import Json, dumps

_DEPLOYMENT = re.compile(r"(?<=/deployments/)[^/?]+")


class Addressing:
    name: ClassVar[str]
    provider: ClassVar[str] = "openai"  # whose format it is, as OpenTelemetry names them
    endpoint: ClassVar[str]
    protocol_headers: ClassVar[tuple[str, ...]] = ()  # they hold no secret, and any server of the format needs them
    clients_add_version: ClassVar[bool] = False  # its base URLs leave out the /v1
    lists_models: ClassVar[bool] = True  # a server of the format may have a page that states their windows

    def base_path(self, path: str) -> str | None:
        """`path` without the format's endpoint, or None if it is another's."""
        path = path.rstrip("/")
        return path.removesuffix(self.endpoint) if path.endswith(self.endpoint) and "/threads/" not in path else None

    def speaks(self, body: bytes) -> bool:
        """False where other formats share the route, and this body is one of theirs."""
        return True

    def is_known_base(self, url: SplitResult) -> bool:
        """Whether a base URL is plainly one of this format's provider."""
        endings = ("/openai", "/openai/v1", "/compatible-mode/v1", self.endpoint)
        return url.hostname == "api.openai.com" or url.path.rstrip("/").endswith(endings)

    def path_under(self, base: SplitResult, primary_path: str) -> str:
        """The path for a fallback, given its base URL."""
        path = base.path.rstrip("/").removesuffix(self.endpoint)
        if _DEPLOYMENT.search(primary_path) and (path == "/openai" or (not path and _is_azure(base))):
            path = "/openai/deployments/model"
        return path + self.endpoint

    def model_in(self, url: str) -> str:
        return unquote(found[0]) if (found := _DEPLOYMENT.search(url)) else ""

    def url_for_model(self, url: str, model: str) -> str:
        return _DEPLOYMENT.sub(quote(model, safe=""), url)

    def request_in(self, url: str, body: Json) -> Json:
        """The body, with whatever the URL says of the model and of streaming."""
        return body

    def addressed(self, url: str, request: Json) -> tuple[str, bytes]:
        """The URL and the body to send: the reverse of `request_in`."""
        return url, dumps(request)

    def key_header(self, api_key: str, url: SplitResult, headers: Mapping[str, str]) -> tuple[str, str]:
        is_azure = _is_azure(url) or _DEPLOYMENT.search(url.path) or "api-key" in headers
        return ("api-key", api_key) if is_azure else ("authorization", f"Bearer {api_key}")

    def asks_for_larger_window(self, headers: Mapping[str, str], request: Json) -> bool:
        return False


def _is_azure(url: SplitResult) -> bool:
    return (url.hostname or "").endswith(".azure.com")
