"""The response to one request, which may fail before its headers have gone out or after."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aiohttp import web

from contextkeel.effects import Headers
from contextkeel.formats import Format
from contextkeel.proxy.refusal import Refusal


class Answer:
    def __init__(self, request: web.BaseRequest, format: Format) -> None:
        self._request, self.format = request, format
        self._response: web.StreamResponse | None = None
        self._is_events = False
        self._whole_status: int | None = None
        self._last_write, self._last_data = 0.0, b""

    @property
    def has_begun(self) -> bool:
        return self._response is not None

    @property
    def delivered_status(self) -> int | None:
        """Given once the client has all of its reply. Many hang up at a stream's end marker."""
        last = [b"", *self.format.framing().feed(self._last_data)][-1]
        return 200 if self.format.parser().is_end_marker(last) else self._whole_status

    async def send_whole(self, status: int, headers: Headers, body: bytes) -> web.StreamResponse:
        """Now, and not on the handler's return, which first frees a large parsed history."""
        self._response = response = web.Response(status=status, headers=headers, body=body)
        self._is_events, self._whole_status = False, status
        await response.prepare(self._request)
        await response.write_eof()
        return response

    async def begin(self, status: int, headers: Headers) -> web.StreamResponse:
        """Sends the headers, unless some have gone out already."""
        if self._response is None:
            self._response = web.StreamResponse(status=status, headers=headers)
            if self._is_events:
                self._response.headers["x-accel-buffering"] = "no"  # or an nginx in front holds the events back
            await self._response.prepare(self._request)
        return self._response

    async def write(self, data: bytes) -> None:
        assert self._response is not None
        self._last_write, self._last_data = time.monotonic(), data
        await self._response.write(data)

    async def fail(self, refusal: Refusal) -> web.StreamResponse:
        if self._response is None:
            return refusal.response(self.format)
        transport = self._request.transport
        if self._is_events and not self._request.protocol.writing_paused:
            await self.write(refusal.event(self.format))
        elif transport:
            transport.abort()  # a body that is ended properly would pass as whole
        return self._response

    @contextmanager
    def as_events(self, keep_alive_s: float) -> Iterator[None]:
        """Only whole events may be written from here on, since a keep-alive or an error can come between any two."""
        self._is_events, self._last_write = True, time.monotonic()
        keeper = asyncio.create_task(self._keep_alive(keep_alive_s))
        try:
            yield
        finally:
            keeper.cancel()

    async def _keep_alive(self, interval_s: float) -> None:
        framing = self.format.framing
        with suppress(ConnectionError):
            while self._is_events and framing.keep_alive:
                if (left_s := self._last_write + interval_s - time.monotonic()) > 0.001:
                    await asyncio.sleep(left_s)
                else:
                    await self.begin(200, (("content-type", framing.content_type), ("cache-control", "no-cache")))
                    await self.write(framing.keep_alive)
                    await asyncio.sleep(interval_s)
