"""Decides what becomes of each request."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import nullcontext

from aiohttp import ClientSession, web

from contextkeel.events import Event
from contextkeel.exchange.request import ClientRequest
from contextkeel.formats import Format, format_at
from contextkeel.jsonio import without
from contextkeel.keel import Keel
from contextkeel.proxy import bodies, guard, headers
from contextkeel.proxy.activity import Activity
from contextkeel.proxy.answer import Answer
from contextkeel.proxy.config import ProxyConfig
from contextkeel.proxy.forwarding import pass_on, protect
from contextkeel.proxy.log import logger
from contextkeel.proxy.metrics import Metrics
from contextkeel.proxy.refusal import Refusal, likely_format
from contextkeel.proxy.shadow import Shadow
from contextkeel.proxy.shutdown import Shutdown
from contextkeel.proxy.upstream import BaseUrl
from contextkeel.recovery.clock import Clock
from contextkeel.transport.unprotected import Unprotected

_CLIENT_LEFT = 499


class Proxy:
    def __init__(
        self, config: ProxyConfig, session: ClientSession, clock: Clock | None, activity: Activity | None
    ) -> None:
        self._config, self._session, self._clock, self._activity = config, session, clock, activity
        self._base_url, self._metrics, self._shutdown = BaseUrl(config.upstream), Metrics(), Shutdown()
        self._shadow = Shadow(self._keel, self._metrics.note_event, config.max_body_bytes) if config.shadow else None
        self._keels: dict[str, Keel] = {}
        self._unprotected = Unprotected(logger)
        self._keel("")  # so that a mistake in the settings shows at the start

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method in ("GET", "HEAD") and request.path in ("/health", "/metrics"):
            return self._own_page(request)
        format, began = format_at(request.method, request.path), time.monotonic()
        answer, status = Answer(request, format or likely_format(request)), None
        self._metrics.in_flight.inc()
        try:
            response = await self._answer(request, format, answer)
            status = response.status
            return response
        except ConnectionError:  # a write found the client gone
            return web.Response(status=_CLIENT_LEFT)
        finally:
            status = status or answer.delivered_status or _CLIENT_LEFT
            self._metrics.in_flight.dec()
            self._metrics.note_request(format.name if format else "other", status, time.monotonic() - began)

    async def finish(self) -> None:
        """Gives the requests under way their time to end."""
        await self._shutdown.finish_within(self._config.shutdown_s)
        if self._shadow:
            await asyncio.to_thread(self._shadow.close)

    def _own_page(self, request: web.BaseRequest) -> web.Response:
        try:
            if request.path == "/metrics":
                self._admit(request)
                return self._metrics.page()
            guard.check_source(request, any_host=bool(self._config.access_token))
            self._shutdown.check_not_begun()
            return web.json_response({"status": "ok"})
        except Refusal as refusal:
            return refusal.response(likely_format(request))

    def _admit(self, request: web.BaseRequest) -> dict[str, str]:
        """Gives the request's headers, without the access token."""
        token, given = self._config.access_token, headers.of_request(request)
        guard.check_source(request, any_host=bool(token))
        if token:
            guard.take_token(given, token)
        guard.check_target(request)
        return given

    async def _answer(self, request: web.BaseRequest, format: Format | None, answer: Answer) -> web.StreamResponse:
        try:
            async with self._shutdown.watching():
                response = await self._forward(request, format, answer)
        except Refusal as refusal:
            response = await answer.fail(refusal)
        except ConnectionError:
            raise
        except Exception as error:
            logger.exception("a request failed inside contextkeel")
            response = await answer.fail(Refusal(500, "internal", f"contextkeel failed: {type(error).__name__}"))
        if self._shutdown.has_begun:
            response.force_close()
        return response

    async def _forward(self, request: web.BaseRequest, format: Format | None, answer: Answer) -> web.StreamResponse:
        given, encoding = self._admit(request), bodies.encoding_of(request)
        url, outgoing = self._base_url.joined(request.rel_url, answer.format), headers.for_upstream(given)
        if format is None or (encoding and encoding not in bodies.DECOMPRESSORS):
            self._warn_if_chat(request, format)
            await bodies.invite(request)
            upload = self._watched_upload(request) if request.body_exists else None
            return await pass_on(self._session, answer, request.method, url, outgoing, upload)
        tenant = headers.tenant_of(given)
        body = await bodies.read(request, self._config.max_body_bytes)
        if self._shadow:
            asked = ClientRequest(format=format, url=url, headers=outgoing, body=body, tenant=tenant)
            self._shadow.watch(asked, encoding)
            return await pass_on(self._session, answer, request.method, url, outgoing, body)
        if encoding:
            body = await asyncio.to_thread(bodies.decompressed, body, encoding, self._config.max_body_bytes)
        if not format.speaks(body):
            self._warn_if_chat(request, None)
            outgoing = without(outgoing, "content-length", "content-encoding")
            return await pass_on(self._session, answer, request.method, url, outgoing, body)
        parsed = bodies.parse(body)
        # We read the reply, so it must come in an encoding that we know, whatever the client takes.
        outgoing = without(outgoing, "content-length", "content-encoding") | {"accept-encoding": "gzip, deflate"}
        asked = ClientRequest(
            format=format,
            url=url,
            headers=outgoing,
            body=body,
            parsed=parsed,
            read_timeout_s=headers.long_timeout_s(given),
            tenant=tenant,
        )
        whole = format.request_in(url, parsed)
        with (
            answer.as_events(self._config.keep_alive_s) if format.streams(whole) else nullcontext(),
            self._activity.watching(asked) if self._activity else nullcontext() as on_accepted,
        ):
            return await protect(self._keel(format.model(whole)), asked, self._session, answer, on_accepted)

    def _note_event(self, event: Event) -> None:
        self._metrics.note_event(event)
        if self._activity:
            self._activity.note_event(event)

    def _keel(self, model: str) -> Keel:
        config = self._config
        if (section := config.section_for(model)) not in self._keels:
            acting: dict[str, object] = {"store": config.store, "on_event": self._note_event, "clock": self._clock}
            acting |= {"trace": config.trace, "trace_max_bytes": config.trace_max_bytes}
            arguments = config.keel_arguments(model)
            arguments.update({"summarizer": None} if config.shadow else acting)
            self._keels[section] = Keel(**arguments)
        return self._keels[section]

    async def _watched_upload(self, request: web.BaseRequest) -> AsyncIterator[bytes]:
        is_json, last = request.content_type == "application/json", b""
        async for chunk in request.content.iter_any():
            if is_json:
                self._unprotected.warn_if_unspoken(request.method, request.path, last[-40:] + chunk)
            yield (last := chunk)

    def _warn_if_chat(self, request: web.BaseRequest, format: Format | None) -> None:
        if format:
            self._unprotected.warn("with this content-encoding", "Use gzip, deflate, zstd or none.")
        else:
            self._unprotected.warn_if_unspoken(request.method, request.path)
