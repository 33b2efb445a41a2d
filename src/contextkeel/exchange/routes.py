"""Where a request may go: to its own upstream, then to each fallback with only the credentials meant for it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from urllib.parse import parse_qsl, urlencode, urlsplit

from contextkeel.effects import Send
from contextkeel.errors import SettingsError
from contextkeel.events import Target
from contextkeel.exchange.request import ClientRequest, credential_hash
from contextkeel.formats import ROUTED, Format
from contextkeel.jsonio import Json, dumps, without
from contextkeel.settings import Fallback

_KEY_HEADERS = (
    *("authorization", "api-key", "x-api-key", "x-goog-api-key"),
    *("openai-organization", "openai-project", "x-goog-user-project"),
)
_KEY_PARAMETERS = ("key", "$key", "access_token")
_PROTOCOL_HEADERS = ("content-type", "accept", "accept-encoding", "user-agent")
_PROTOCOL_PARAMETERS = ("api-version", "beta", "alt", "$alt")


@dataclass(frozen=True, slots=True, kw_only=True)
class Route:
    format: Format
    url: str
    headers: Mapping[str, str]
    target: Target
    fallback: Fallback | None = None
    other_origin: bool = False
    quirks: frozenset[str] = frozenset()

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    def for_model(self, model: str) -> "Route":
        if model == self.target.model:
            return self
        url = self.format.url_for_model(self.url, model)
        return replace(self, url=url, target=replace(self.target, upstream=_base_url(self.format, url), model=model))

    def post(
        self, request: Json, timeout_s: float | None, *, body: bytes | None = None, is_first: bool = False
    ) -> Send:
        """`body` is the client's own. Only that, or a first attempt, may go under the client's idempotency key."""
        url, data = self.format.addressed(self.url, request) if body is None else (self.url, body)
        headers = self.headers if is_first or body is not None else without(dict(self.headers), "idempotency-key")
        return self._send("POST", url, headers, data, timeout_s)

    def get(self, url: str, timeout_s: float | None) -> Send:
        return replace(self._send("GET", url, self.headers, b"", timeout_s), purpose="look-up")

    def post_to(self, endpoint: str, body: Json, timeout_s: float) -> Send:
        """To another of the same server's routes."""
        headers = without(dict(self.headers), "idempotency-key")
        send = self._send("POST", self.target.upstream + endpoint, headers, dumps(body), timeout_s)
        return replace(send, purpose="look-up")

    def _send(self, method: str, url: str, headers: Mapping[str, str], body: bytes, timeout_s: float | None) -> Send:
        return Send(
            method=method,
            url=url,
            headers=headers,
            body=body,
            timeout_s=timeout_s,
            own_credentials=self.other_origin or bool(self.fallback and self.fallback.api_key),
            other_origin=self.other_origin,
        )


def routes(asked: ClientRequest, request: Json, fallbacks: Sequence[Fallback]) -> Iterator[Route]:
    format, model = asked.format, asked.format.model(request)
    target = _target(asked, request, asked.url, asked.headers, model or format.model_in(asked.url))
    yield Route(format=format, url=asked.url, headers=asked.headers, target=target)
    for fallback in fallbacks:
        other_origin = _origin(fallback.base_url or asked.url) != _origin(asked.url)
        url = format.url_for_model(_fallback_url(asked, fallback, other_origin), fallback.model)
        headers = _fallback_headers(asked, fallback, url, other_origin)
        yield Route(
            format=format,
            url=url,
            headers=headers,
            target=_target(asked, request, url, headers, fallback.model),
            fallback=fallback,
            other_origin=other_origin,
            quirks=format.quirks_of_fallback(fallback.model, model, not other_origin),
        )


def check_fallbacks(fallbacks: Sequence[Fallback], provider: str | None = None) -> None:
    """`provider` says whose kind of client they are to serve, where that is known."""
    for fallback in fallbacks:
        if fallback.base_url is None:
            continue
        if _origin(fallback.base_url) is None:
            raise SettingsError(f"the base_url of fallback {fallback.model!r} must be an http:// or https:// URL")
        known = [format for format in ROUTED if format.is_known_base(urlsplit(fallback.base_url))]
        if provider and known and all(format.provider != provider for format in known):
            raise SettingsError(
                f"the base_url of fallback {fallback.model!r} is that of an API in {known[0].provider}'s style, but "
                f"the client speaks {provider}'s. A fallback must speak the same wire format as the primary."
            )


def _target(asked: ClientRequest, request: Json, url: str, headers: Mapping[str, str], model: str) -> Target:
    is_larger = asked.format.asks_for_larger_window(headers, request)
    return Target(asked.tenant, _base_url(asked.format, url), model, credential_hash(url, headers), is_larger)


@lru_cache(maxsize=256)
def _base_url(format: Format, url: str) -> str:
    """Without the endpoint, and without the parts that may hold a key."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{format.base_path(parts.path) or ''}"


def _origin(url: str) -> tuple[str, str, int] | None:
    try:
        parts = urlsplit(url)
        default_port = {"http": 80, "https": 443}[parts.scheme]
        return (parts.scheme, parts.hostname, parts.port or default_port) if parts.hostname else None
    except (KeyError, ValueError):
        return None


def _fallback_url(asked: ClientRequest, fallback: Fallback, other_origin: bool) -> str:
    primary = urlsplit(asked.url)
    given, replaced = parse_qsl(primary.query), _KEY_PARAMETERS if fallback.api_key else ()
    inherited = [(n, v) for n, v in given if n in _PROTOCOL_PARAMETERS or not (other_origin or n in replaced)]
    if fallback.base_url is None:
        return asked.url if inherited == given else primary._replace(query=urlencode(inherited)).geturl()
    base = urlsplit(fallback.base_url)
    query = urlencode(dict(inherited + parse_qsl(base.query)))
    return base._replace(path=asked.format.path_under(base, primary.path), query=query).geturl()


def _fallback_headers(asked: ClientRequest, fallback: Fallback, url: str, other_origin: bool) -> dict[str, str]:
    harmless = (*_PROTOCOL_HEADERS, *asked.format.protocol_headers)
    headers = {name: value for name, value in asked.headers.items() if not other_origin or name in harmless}
    if fallback.api_key is None:
        return headers
    name, value = asked.format.key_header(fallback.api_key, urlsplit(url), headers)
    return {**without(headers, *_KEY_HEADERS), name: value}
