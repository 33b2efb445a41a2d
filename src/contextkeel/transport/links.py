"""Upstream calls through the user's own httpx2 (or httpx) client, so that its proxy, transport and hooks apply."""

import math
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

from contextkeel.effects import Head, LinkError, Send
from contextkeel.exchange.request import TENANT_HEADER, is_signed
from contextkeel.transport.watchdog import Watchdog

_OWN_TIMEOUTS = "contextkeel_own_timeout"
_SIGNATURE_HEADERS = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")


class _HttpxLink:
    def __init__(
        self,
        library: ModuleType,
        client: Any,
        original: Any,
        options: dict[str, Any],
        sign: Callable[[Any], Any] | None,
    ) -> None:
        self._library, self._client, self._original, self._options = library, client, original, options
        # AWS signs the body and the time, so each call needs a signature of its own.
        self._sign = sign if is_signed(original.headers) else None
        self._own_timeouts = original.extensions.setdefault(
            _OWN_TIMEOUTS, original.extensions.get("timeout") or client.timeout.as_dict()
        )
        self._response: Any = None
        self._failures = (library.TransportError, library.DecodingError, OSError)

    def _timeouts(self, send: Send) -> dict[str, float | None]:
        return {**self._own_timeouts, "read": send.timeout_s} if send.outlasts_client else dict(self._own_timeouts)

    def _request(self, send: Send, timeouts: dict[str, float | None]) -> Any:
        original = self._original
        extensions = {**({} if send.other_origin else original.extensions), "timeout": timeouts}
        if send.body is original.content and send.body and not (self._sign or TENANT_HEADER in original.headers):
            original.extensions = extensions  # the client's own request, which is dear to build again
            return original
        url = original.url if send.url == str(original.url) else send.url
        stale = _SIGNATURE_HEADERS if self._signer(send) else ()
        pairs = [pair for pair in send.headers.items() if pair[0] not in stale]
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in pairs]
        return self._library.Request(send.method, url, headers=headers, content=send.body, extensions=extensions)

    def _signer(self, send: Send) -> Callable[[Any], Any] | None:
        return None if send.own_credentials else self._sign

    def _send_options(self, send: Send) -> dict[str, Any]:
        options = {**self._options, "stream": True}
        if send.method == "GET":
            options["follow_redirects"] = False
        return {**options, "auth": None} if send.own_credentials else options

    def _bare_transport(self, request: Any) -> Any:
        """The client's route to a host, without its hooks, cookies and auth, which may add the primary's secrets."""
        return self._client._transport_for_url(request.url)

    def _head(self) -> Head:
        headers = [
            (name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in self._response.headers.raw
        ]
        return Head(self._response.status_code, headers)

    def _link_error(self, error: Exception) -> LinkError:
        library = self._library
        unsent = (library.ConnectError, library.ConnectTimeout, library.PoolTimeout, library.ProxyError)
        # These are faults in the request itself, and their text may quote a header that holds a key.
        if isinstance(error, library.LocalProtocolError | library.UnsupportedProtocol):
            raise error
        return LinkError(
            f"{type(error).__name__}: {error}",
            timed_out=isinstance(error, library.TimeoutException | TimeoutError),
            connected=not isinstance(error, unsent),
        )


class HttpxLink(_HttpxLink):
    _watchdog: Watchdog | None = None

    def send(self, request: Send) -> Head:
        own, limit_s = self._timeouts(request), request.timeout_s
        timeouts = {phase: min(filter(None, (own_s, limit_s)), default=None) for phase, own_s in own.items()}
        outgoing = self._request(request, timeouts)
        if sign := self._signer(request):
            sign(outgoing)
        try:
            if request.other_origin:
                self._response = self._bare_transport(outgoing).handle_request(outgoing)
            else:
                self._response = self._client.send(outgoing, **self._send_options(request))
        except self._failures as error:
            raise self._link_error(error) from error
        if self._socket():  # from here on the watchdog keeps our own deadlines
            timeouts["read"] = own.get("read")
        self._silence_s = timeouts.get("read") or math.inf
        self._chunks: Iterator[bytes] = filter(None, self._response.iter_bytes())
        return self._head()

    def read(self, timeout_s: float | None) -> bytes:
        watchdog = self._watch(timeout_s)
        try:
            chunk = next(self._chunks, b"")
        except self._failures as error:
            if not (watchdog and watchdog.fired):
                raise self._link_error(error) from error
            chunk = b""
        if watchdog:
            watchdog.disarm()
            if watchdog.fired and not chunk:
                raise LinkError("the upstream sent nothing in time", timed_out=True)
        return chunk

    def _watch(self, timeout_s: float | None) -> Watchdog | None:
        if timeout_s is None or timeout_s > self._silence_s - 0.05:
            return None
        if self._watchdog is None and self._socket():
            self._watchdog = Watchdog(self.interrupt)
        if self._watchdog:
            self._watchdog.arm(timeout_s)
        return self._watchdog

    def _socket(self) -> Any:
        """None where the connection is shared with other calls, or is back in the pool."""
        response = self._response
        stream = response and not response.is_closed and response.extensions.get("network_stream")
        return stream.get_extra_info("socket") if stream and response.http_version != "HTTP/2" else None

    def interrupt(self) -> None:
        if connection := self._socket():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        watchdog, response, self._watchdog, self._response = self._watchdog, self._response, None, None
        if watchdog:
            watchdog.dismiss()
        if response is not None:
            response.close()


class AsyncHttpxLink(_HttpxLink):
    async def send(self, request: Send) -> Head:
        outgoing = self._request(request, self._timeouts(request))
        if sign := self._signer(request):
            await sign(outgoing)
        try:
            if request.other_origin:
                self._response = await self._bare_transport(outgoing).handle_async_request(outgoing)
            else:
                self._response = await self._client.send(outgoing, **self._send_options(request))
        except self._failures as error:
            raise self._link_error(error) from error
        self._chunks: AsyncIterator[bytes] = self._response.aiter_bytes()
        return self._head()

    async def read(self) -> bytes:
        try:
            async for chunk in self._chunks:
                if chunk:
                    return chunk
        except self._failures as error:
            raise self._link_error(error) from error
        return b""

    async def close(self) -> None:
        response, self._response = self._response, None
        if response is not None:
            await response.aclose()
            await self._chunks.aclose()  # type: ignore[attr-defined]
