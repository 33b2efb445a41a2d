"""HTTP clients that put the exchange under an SDK, and send through the client that the SDK had before."""

import math
import sys
import time
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextvars import ContextVar
from datetime import timedelta
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

from contextkeel.effects import LinkError, Respond
from contextkeel.errors import SettingsError
from contextkeel.exchange.request import TENANT_HEADER, ClientRequest, is_signed
from contextkeel.formats import format_at
from contextkeel.transport import other_routes
from contextkeel.transport.alarm import Alarm
from contextkeel.transport.async_driver import drive
from contextkeel.transport.binding import Binding
from contextkeel.transport.links import AsyncHttpxLink, HttpxLink
from contextkeel.transport.sync_driver import Driver

_NOT_PASSED_ON = ("host", "content-length", "transfer-encoding", TENANT_HEADER)
_TIMEOUT_S = 600
# An SDK retries a transport error whatever we say. Its retry comes from the same context, and gets the same error.
_given_up: ContextVar[tuple[int, Exception] | None] = ContextVar("given_up", default=None)


def protected_client(binding: Binding, inner: Any, *, is_async: bool, closes_inner: bool = False) -> Any:
    """A client of the same library as `inner`. Without one it makes its own, in the library that its caller uses."""
    library = import_module("httpx2") if inner is None else library_of(inner)
    ours, theirs = (_AsyncClient, library.AsyncClient) if is_async else (_SyncClient, library.Client)
    if inner is not None and not isinstance(inner, theirs):
        raise SettingsError("http_client takes a sync client, and async_http_client an async one, of httpx2 or httpx")
    return mixed(ours, theirs)(library, binding, inner, closes_inner)


def library_of(*values: object) -> ModuleType:
    is_older = any(kind.__module__.partition(".")[0] == "httpx" for value in values for kind in type(value).__mro__)
    return import_module("httpx" if is_older else "httpx2")


@cache
def mixed(ours: type, theirs: type) -> Any:
    """The SDKs check types."""
    return type(f"Keel{theirs.__name__}", (ours, theirs), {})


class ProtectedClient:
    _kind: str

    def __init__(self, library: ModuleType, binding: Binding, inner: Any, closes_inner: bool) -> None:
        self.binding, self._inner = binding, inner
        self._own_senders: dict[ModuleType, Any] = {library: inner} if closes_inner else {}
        options = {"timeout": inner.timeout, "base_url": inner.base_url} if inner else {}
        options |= {"transport": library.MockTransport(None), "trust_env": False}  # never used, and quick to make
        super().__init__(**options)
        if inner is None:
            self._timeout = _TIMEOUT_S  # an SDK adopts this, and neither library takes the other's `Timeout`

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """An SDK from before httpx2 demands an httpx client, while Anthropic's newer ones refuse a subclass of it."""
        sdks = (sys.modules.get(f"{name}._base_client") for name in ("openai", "anthropic"))
        if self._inner is None and any(hasattr(sdk, "httpx") and not hasattr(sdk, "httpx2") for sdk in sdks):
            return getattr(sys.modules["httpx"], self._kind)
        return type(self)

    def sender_for(self, *values: object) -> Any:
        """The client that can take these objects of an HTTP library."""
        if self._inner is not None:
            return self._inner
        if (library := library_of(*values)) not in self._own_senders:
            limits = library.Limits(max_connections=1000, max_keepalive_connections=100)  # as in the SDKs
            self._own_senders.setdefault(library, getattr(library, self._kind)(limits=limits))
        return self._own_senders[library]

    def build_request(self, *arguments: Any, **options: Any) -> Any:
        if self._inner is None and options.get("timeout", _TIMEOUT_S) == _TIMEOUT_S:
            options["timeout"] = 5, _TIMEOUT_S, _TIMEOUT_S, _TIMEOUT_S  # as in the SDKs, 5 seconds to connect
        return self.sender_for(*arguments, *options.values()).build_request(*arguments, **options)

    def _call(self, request: Any, library: ModuleType) -> ClientRequest | None:
        if getattr(self, "is_closed", False):
            raise RuntimeError("Cannot send a request, as the client has been closed.")
        binding, format = self.binding, format_at(request.method, request.url.path)
        body = request.read() if isinstance(request.stream, library.ByteStream) else None
        is_sealed = not binding.sign and is_signed(request.headers)
        if format is None or body is None or is_sealed or not format.speaks(body):
            if format and is_sealed:
                binding.unprotected.warn("signed with SigV4", "Use a Bedrock API key, or keel.wrap, which can sign.")
            elif format and body is None:
                binding.unprotected.warn("with a streamed body", "Send the body as bytes.")
            else:
                binding.unprotected.warn_if_unspoken(request.method, request.url.path, body or b"")
            if TENANT_HEADER not in request.headers.get("authorization", ""):  # unless AWS's signature covers it
                request.headers.pop(TENANT_HEADER, None)
            return None
        pairs = ((name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in request.headers.raw)
        headers: dict[str, str] = {}
        for name, value in pairs:
            if name not in _NOT_PASSED_ON or (name == "host" and value != request.url.netloc.decode()):
                headers[name] = f"{headers[name]}, {value}" if name in headers else value
        if (last := _given_up.get()) and headers.get("x-stainless-retry-count", "0") != "0" and last[0] == hash(body):
            raise last[1]
        timeout_s = request.extensions.get("timeout", {}).get("read") or math.inf
        tenant = request.headers.get(TENANT_HEADER) or binding.tenant_now()
        return ClientRequest(
            format=format, url=str(request.url), headers=headers, body=body, tenant=tenant, read_timeout_s=timeout_s
        )

    def _give_up(self, error: LinkError, asked: ClientRequest, request: Any) -> NoReturn:
        library = library_of(request)
        kind = library.ReadTimeout if error.timed_out else library.RemoteProtocolError
        cause = error.__cause__
        raised = cause if isinstance(cause, library.RequestError) else kind(str(error), request=request)
        _given_up.set((hash(asked.body), raised))
        raise raised from raised.__cause__

    def _response(self, respond: Respond, request: Any, began: float, stream: Any) -> Any:
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in respond.headers]
        response = library_of(request).Response(
            respond.status, headers=headers, content=respond.body, stream=stream, request=request
        )
        response.elapsed = timedelta(seconds=time.monotonic() - began)
        return response


class _SyncClient(ProtectedClient):
    _kind = "Client"

    def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        inner, library, began = self.sender_for(request), library_of(request), time.monotonic()
        if (asked := self._call(request, library)) is None:
            send = partial(inner.send, request, stream=stream, **options)
            return other_routes.send(send, request, library, self.binding.other_retries)
        driver = Driver(partial(HttpxLink, library, inner, request, options, self.binding.sign))
        outputs = driver.outputs(self.binding.exchange(asked))
        try:
            respond = next(outputs)
        except LinkError as error:
            self._give_up(error, asked, request)
        assert isinstance(respond, Respond)
        if respond.body is not None:
            outputs.close()
            return self._response(respond, request, began, None)
        response = self._response(respond, request, began, mixed(SyncEvents, library.SyncByteStream)(outputs, driver))
        if not stream:
            response.read()
        return response

    def close(self) -> None:
        super().close()  # type: ignore[misc]
        for sender in self._own_senders.values():
            sender.close()

    def __exit__(self, *details: object) -> None:
        self.close()


class _AsyncClient(ProtectedClient):
    _kind = "AsyncClient"

    async def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        inner, library, began = self.sender_for(request), library_of(request), time.monotonic()
        if (asked := self._call(request, library)) is None:
            send = partial(inner.send, request, stream=stream, **options)
            return await other_routes.asend(send, request, library, self.binding.other_retries)
        new_link = partial(AsyncHttpxLink, library, inner, request, options, self.binding.sign)
        outputs = drive(self.binding.exchange(asked), new_link)
        try:
            respond = await anext(outputs)
        except LinkError as error:
            self._give_up(error, asked, request)
        assert isinstance(respond, Respond)
        if respond.body is not None:
            await outputs.aclose()
            return self._response(respond, request, began, None)
        response = self._response(respond, request, began, mixed(_AsyncEvents, library.AsyncByteStream)(outputs))
        if not stream:
            await response.aread()
        return response

    async def aclose(self) -> None:
        await super().aclose()  # type: ignore[misc]
        for sender in self._own_senders.values():
            await sender.aclose()

    async def __aexit__(self, *details: object) -> None:
        await self.aclose()


class SyncEvents:
    def __init__(self, outputs: Generator[Any, None, None], driver: Driver) -> None:
        self._outputs, self._driver = outputs, driver

    def __iter__(self) -> Iterator[bytes]:
        return self._outputs

    def close(self) -> None:
        try:
            self._outputs.close()
        except ValueError:  # another thread is reading
            self._driver.stop()


class _AsyncEvents:
    def __init__(self, outputs: AsyncGenerator[bytes, None]) -> None:
        self._outputs = outputs
        self._alarm = Alarm()  # lets another task end a read without cancelling the reader

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        try:
            with self._alarm:
                return await anext(self._outputs)
        except TimeoutError:
            raise StopAsyncIteration from None

    async def aclose(self) -> None:
        if self._alarm.is_waiting:
            self._alarm.ring()
        else:
            await self._outputs.aclose()
