"""Who may use the proxy, and for what."""

import re
from hmac import compare_digest

from aiohttp import web

from contextkeel.proxy.config import is_loopback
from contextkeel.proxy.refusal import Refusal

TOKEN_HEADER = "x-contextkeel-token"
_TOKEN_CARRIERS = (TOKEN_HEADER, "authorization", "x-api-key", "api-key", "x-goog-api-key")
_PORT = re.compile(r":\d+$")
_PARENT_FOLDER = re.compile(r"[/\\]\.\.([/\\;]|$)")


def check_source(request: web.BaseRequest, *, any_host: bool) -> None:
    """A web page can reach loopback from the user's browser, also under its own host name (DNS rebinding)."""
    headers = request.headers
    host, origin = headers.get("host", "localhost"), headers.get("origin")
    if not (any_host or is_loopback(_PORT.sub("", host))):
        raise Refusal(403, "foreign_host", "Without an access token, contextkeel answers only to loopback host names.")
    foreign_origin = origin is not None and origin.partition("://")[2] != host
    if foreign_origin or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        raise Refusal(403, "foreign_origin", "contextkeel refuses requests that a web page of another origin makes.")


def take_token(headers: dict[str, str], token: str) -> None:
    """Removes the access token from wherever it came, so that it cannot go upstream."""
    carriers = [name for name in _TOKEN_CARRIERS if _holds(headers.get(name, ""), token)]
    if not carriers:
        raise Refusal(401, "access_token", f"Send this contextkeel's access token in the {TOKEN_HEADER} header.")
    for name in carriers:
        del headers[name]


def _holds(value: str, token: str) -> bool:
    given = value[7:].lstrip() if value[:7].lower() == "bearer " else value
    return compare_digest(given.encode(errors="surrogateescape"), token.encode(errors="surrogateescape"))


def check_target(request: web.BaseRequest) -> None:
    if request.method == "CONNECT":
        raise Refusal(501, "not_http", "contextkeel carries HTTP requests, but no tunnel.")
    # On 426 a client falls back to HTTP at once, where it would retry a 5xx. Other upgrades, such as h2c, are optional.
    if any("websocket" in offer.lower() for offer in request.headers.getall("upgrade", ())):
        raise Refusal(426, "not_http", "contextkeel carries no WebSocket. Send the request over plain HTTP.")
    if not request.path.startswith("/") or _PARENT_FOLDER.search(request.path):
        raise Refusal(400, "bad_path", "The path must start with / and stay under the upstream's base URL.")
