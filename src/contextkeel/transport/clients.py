"""HTTP clients that put the exchange under an SDK, and send through the client that the SDK had before."""

import math
import sys
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, partial
from types import ModuleType
from typing import Any, NoReturn

from contextkeel.effects import LinkError, Respond, Steps
from contextkeel.errors import SettingsError
from contextkeel.exchange.request import ClientRequest
from contextkeel.formats import format_at
from contextkeel.transport import other_routes
from contextkeel.transport.alarm import Alarm
from contextkeel.transport.async_driver import drive
from contextkeel.transport.links import AsyncHttpxLink, HttpxLink
from contextkeel.transport.sync_driver import Driver

_SET_FOR_EACH_CALL = ("host", "content-length", "transfer-encoding")
# An SDK retries a transport error whatever we say. Its retry comes from the same context, and gets the same error.
_given_up: ContextVar[tuple[int, Exception] | None] = ContextVar("given_up", default=None)


@dataclass(frozen=True, kw_only=True)
class Binding:
    exchange: Callable[[ClientRequest], Steps[None]]
    tenant: Callable[[], str]
    inner: Any
    owner: object = None
    sign: Callable[[Any], Any] | None = None  # the SDK's last step before it sends a request
    owns_inner: bool = False
    other_retries: int = 0  # for the routes that we only pass on, in place of the SDK's own


def protected_client(binding: Binding) -> Any:
    """A client of the same library and kind as `binding.inner`."""
    for library in filter(None, map(sys.modules.get, ("httpx2", "httpx"))):
        if isinstance(binding.inner, library.Client):
            return _mixed(_SyncClient, library.Client)(library, binding, library.BaseTransport())
        if isinstance(binding.inner, library.AsyncClient):
            return _mixed(_AsyncClient, library.AsyncClient)(library, binding, library.AsyncBaseTransport())
    raise SettingsError(f"expected an httpx2 or httpx client, not {type(binding.inner).__name__}")


@cache
def _mixed(ours: type, theirs: type) -> Any:
    """The SDKs check types, and OpenAI's takes either of two HTTP libraries."""
    return type(f"Keel{theirs.__name__}", (ours, theirs), {})


class ProtectedClient:
    def __init__(self, library: ModuleType, binding: Binding, no_transport: object) -> None:
        inner = binding.inner
        options = {"transport": no_transport, "trust_env": False, "timeout": inner.timeout, "base_url": inner.base_url}
        super().__init__(**options)
        self.binding, self._library = binding, library

    def build_request(self, *arguments: Any, **options: Any) -> Any:
        return self.binding.inner.build_request(*arguments, **options)

    def _call(self, request: Any) -> ClientRequest | None:
        if getattr(self, "is_closed", False):
            raise RuntimeError("Cannot send a request, as the client has been closed.")
        format = format_at(request.method, request.url.path)
        if format is None or not isinstance(request.stream, self._library.ByteStream):
            return None
        pairs = ((name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in request.headers.raw)
        headers: dict[str, str] = {}
        for name, value in pairs:
            if name not in _SET_FOR_EACH_CALL or (name == "host" and value != request.url.netloc.decode()):
                headers[name] = f"{headers[name]}, {value}" if name in headers else value
        body = request.read()
        if (last := _given_up.get()) and headers.get("x-stainless-retry-count", "0") != "0" and last[0] == hash(body):
            raise last[1]
        timeout_s = request.extensions.get("timeout", {}).get("read") or math.inf
        tenant = self.binding.tenant()
        return ClientRequest(
            format=format, url=str(request.url), headers=headers, body=body, tenant=tenant, read_timeout_s=timeout_s
        )

    def _give_up(self, error: LinkError, asked: ClientRequest, request: Any) -> NoReturn:
        kind = self._library.ReadTimeout if error.timed_out else self._library.RemoteProtocolError
        cause = error.__cause__
        raised = cause if isinstance(cause, self._library.RequestError) else kind(str(error), request=request)
        _given_up.set((hash(asked.body), raised))
        raise raised from raised.__cause__

    def _response(self, respond: Respond, request: Any, began: float, stream: Any) -> Any:
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in respond.headers]
        response = self._library.Response(
            respond.status, headers=headers, content=respond.body, stream=stream, request=request
        )
        response.elapsed = timedelta(seconds=time.monotonic() - began)
        return response


class _SyncClient(ProtectedClient):
    def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        inner, library, began = self.binding.inner, self._library, time.monotonic()
        if (asked := self._call(request)) is None:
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
        response = self._response(respond, request, began, _mixed(_SyncEvents, library.SyncByteStream)(outputs, driver))
        if not stream:
            response.read()
        return response

    def close(self) -> None:
        super().close()  # type: ignore[misc]
        if self.binding.owns_inner:
            self.binding.inner.close()

    def __exit__(self, *details: object) -> None:
        self.close()


class _AsyncClient(ProtectedClient):
    async def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        inner, library, began = self.binding.inner, self._library, time.monotonic()
        if (asked := self._call(request)) is None:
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
        response = self._response(respond, request, began, _mixed(_AsyncEvents, library.AsyncByteStream)(outputs))
        if not stream:
            await response.aread()
        return response

    async def aclose(self) -> None:
        await super().aclose()  # type: ignore[misc]
        if self.binding.owns_inner:
            await self.binding.inner.aclose()

    async def __aexit__(self, *details: object) -> None:
        await self.aclose()


class _SyncEvents:
    def __init__(self, outputs: Generator[bytes, None, None], driver: Driver) -> None:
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
