"""Which headers cross the proxy, and whose request they say it is."""

from collections.abc import Iterable, Mapping

from aiohttp import web

from contextkeel.exchange.request import TENANT_HEADER, stated_timeout_s
from contextkeel.proxy.refusal import Refusal
from contextkeel.settings import Retry

LONGEST_TENANT = 200
_A_DAY_S = 86_400
_OF_ONE_CONNECTION = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "http2-settings", "expect", "host"}
    | {"proxy-authenticate", "proxy-authorization", "proxy-connection", "alt-svc"}
)


def end_to_end(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Without the headers that are for one connection only. Names come out in lower case."""
    pairs = [(name.lower(), value) for name, value in headers]
    named = {word.strip() for name, value in pairs if name == "connection" for word in value.lower().split(",")}
    return [pair for pair in pairs if pair[0] not in _OF_ONE_CONNECTION and pair[0] not in named]


def of_request(request: web.BaseRequest) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in end_to_end(request.headers.items()):
        headers[name] = f"{headers[name]}{'; ' if name == 'cookie' else ', '}{value}" if name in headers else value
    return headers


def for_upstream(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if not name.startswith("x-contextkeel-")}


def tenant_of(headers: Mapping[str, str]) -> str:
    tenant = headers.get(TENANT_HEADER, "")
    if len(tenant) > LONGEST_TENANT or not tenant.isprintable():
        raise Refusal(400, "bad_tenant", f"{TENANT_HEADER} must be at most {LONGEST_TENANT} printable characters.")
    return tenant


def long_timeout_s(headers: Mapping[str, str]) -> float | None:
    """A timeout above our default shows that the user expects a slow model."""
    seconds = stated_timeout_s(headers) or 0
    return min(seconds, _A_DAY_S) if seconds > Retry.first_token_s else None
