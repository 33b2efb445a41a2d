"""Calls to the upstream and the fallbacks. They carry what they are given, and remember nothing of any client."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from contextkeel.effects import Head, Headers, LinkError, Send
from contextkeel.formats import FORMATS, Format
from contextkeel.proxy.config import is_loopback
from contextkeel.proxy.gathering import Gatherer
from contextkeel.proxy.headers import end_to_end
from contextkeel.proxy.refusal import Refusal

_CONNECT_S = 10
_LONGEST_HEADER_BYTES = 65536
_STREAM_TYPES = tuple({format.framing.content_type for format in FORMATS.values()})
_VERSION = re.compile(r"v\d+\w*")
_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError)
_UNSENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class BaseUrl:
    def __init__(self, upstream: str) -> None:
        url = URL(upstream)
        self._start, self._query = str(url.with_query(None).with_fragment(None)).rstrip("/"), url.raw_query_string
        versions = [bool(_VERSION.fullmatch(segment)) for segment in url.path.rstrip("/").split("/")]
        self._has_version, self._ends_in_version = any(versions), versions[-1]

    def joined(self, target: URL, format: Format) -> str:
        """OpenAI's base URLs hold their version anywhere, as in /v1beta/openai. Anthropic's clients add their own."""
        path, first = target.raw_path, target.raw_path[1:].partition("/")[0]
        if format.clients_add_version:
            is_repeated = self._ends_in_version and bool(_VERSION.fullmatch(first))
        else:
            is_repeated = self._has_version and first == "v1"
        path = path.removeprefix(f"/{first}") if is_repeated else path
        query = "&".join(filter(None, (self._query, target.raw_query_string)))
        return f"{self._start}{path}?{query}" if query else self._start + path


def open_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("user-agent", "accept", "accept-encoding", "content-type"),
        max_field_size=_LONGEST_HEADER_BYTES,
    )


@lru_cache(maxsize=64)
def outbound_proxy(scheme: str, host: str) -> str | None:
    """aiohttp's own reading of the environment costs two threads a call, and adds passwords from .netrc."""
    proxy = None if is_loopback(host) or proxy_bypass(host) else getproxies().get(scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


class AiohttpLink:
    """An `AsyncLink`. `silence_s` is its timeout for the calls that the exchange leaves to the HTTP client's own."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        silence_s: float | None = None,
        decompress: bool = True,
        on_accepted: Callable[[bytes], object] | None = None,
    ) -> None:
        self._session, self._silence_s, self._decompress = session, silence_s, decompress
        self._on_accepted = on_accepted
        self._response: aiohttp.ClientResponse | None = None

    async def send(self, request: Send) -> Head:
        silence_s = None if request.timeout_s else self._silence_s
        head = await self.start(request.method, request.url, request.headers, request.body or None, silence_s)
        if self._on_accepted and request.purpose != "look-up" and head.status < 300:
            self._on_accepted(request.body)
        return head

    async def start(
        self, method: str, url: str, headers: Mapping[str, str], body: object, silence_s: float | None = None
    ) -> Head:
        await self.close()
        target = URL(url, encoded=True)
        try:
            self._response = response = await self._session.request(
                method,
                target,
                headers=headers,
                data=body,
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_S, sock_read=silence_s),
                allow_redirects=False,
                auto_decompress=self._decompress,
                proxy=outbound_proxy(target.scheme, target.raw_host),
            )
        except _FAILURES as error:
            raise _link_error(error) from None
        is_events = response.headers.get("content-type", "").startswith(_STREAM_TYPES)
        self._read = Gatherer(response).read if is_events else response.content.readany
        return Head(response.status, end_to_end(response.headers.items()))

    async def read(self) -> bytes:
        try:
            return await self._read()
        except _FAILURES as error:
            raise _link_error(error) from None

    async def close(self) -> None:
        response, self._response = self._response, None
        if response is not None:
            response.close()  # one that was read to its end has already gone back to the pool


def _link_error(error: Exception) -> LinkError:
    """Most of aiohttp's messages quote the URL, whose query may hold a key."""
    message = str(error) if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
    return LinkError(message, timed_out=isinstance(error, TimeoutError), connected=not isinstance(error, _UNSENT))


def unreachable(error: LinkError, *, worth_retrying: bool) -> Refusal:
    status, code = (504, "timeout") if error.timed_out else (502, "connection")
    return Refusal(status, code, f"contextkeel got no reply from the upstream: {error}", worth_retrying=worth_retrying)


def check_not_redirected(status: int, headers: Headers) -> None:
    """Handed on, a redirect would be followed by the client's SDK, with its key and our access token."""
    if 300 <= status < 400 and (location := dict(headers).get("location")):
        target = re.split("[?#]", location)[0]
        raise Refusal(
            502, "redirect", f"The upstream redirects ({status}) to {target}. contextkeel follows no redirect."
        )
