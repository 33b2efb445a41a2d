"""Decides what becomes of each request."""

import asyncio
import time
from contextlib import nullcontext

from aiohttp import ClientSession, web

from contextkeel.dialects.replies import wire_for
from contextkeel.dialects.wire import Wire
from contextkeel.events import Event
from contextkeel.jsonio import without
from contextkeel.keel import Keel
from contextkeel.proxy import bodies, guard, headers
from contextkeel.proxy.answer import Answer
from contextkeel.proxy.config import ProxyConfig
from contextkeel.proxy.log import logger
from contextkeel.proxy.metrics import Metrics
from contextkeel.proxy.passing import chat_ending, pass_on
from contextkeel.proxy.protecting import protect
from contextkeel.proxy.refusal import Refusal, likely_wire
from contextkeel.proxy.shadow import Shadow
from contextkeel.proxy.shutdown import Shutdown
from contextkeel.proxy.tally import Tally
from contextkeel.proxy.upstream import BaseUrl
from contextkeel.recovery.clock import Clock
from contextkeel.recovery.routes import Call

_CLIENT_LEFT = 499


class Proxy:
    def __init__(self, config: ProxyConfig, session: ClientSession, clock: Clock | None, tally: Tally | None) -> None:
        self._config, self._session, self._clock, self._tally = config, session, clock, tally
        self._base_url, self._metrics, self._shutdown = BaseUrl(config.upstream), Metrics(), Shutdown()
        self._shadow = Shadow(self._keel, self._metrics.note_event, config.max_body_bytes) if config.shadow else None
        self._keels: dict[str, Keel] = {}
        self._warned: set[str] = set()
        self._keel("")  # so that a mistake in the settings shows at the start

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method in ("GET", "HEAD") and request.path in ("/health", "/metrics"):
            return self._own_page(request)
        wire, began = wire_for(request.method, request.path), time.monotonic()
        answer, status = Answer(request, wire or likely_wire(request)), None
        self._metrics.in_flight.inc()
        try:
            response = await self._answer(request, wire, answer)
            status = response.status
            return response
        except ConnectionError:  # a write found the client gone
            return web.Response(status=_CLIENT_LEFT)
        finally:
            status = status or answer.delivered_status or _CLIENT_LEFT
            self._metrics.in_flight.dec()
            self._metrics.note_request(wire.dialect.name if wire else "other", status, time.monotonic() - began)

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
            return refusal.response(likely_wire(request))

    def _admit(self, request: web.BaseRequest) -> dict[str, str]:
        """Gives the request's headers, without the access token."""
        token, given = self._config.access_token, headers.of_request(request)
        guard.check_source(request, any_host=bool(token))
        if token:
            guard.take_token(given, token)
        guard.check_target(request)
        return given

    async def _answer(self, request: web.BaseRequest, wire: Wire | None, answer: Answer) -> web.StreamResponse:
        try:
            async with self._shutdown.watching():
                response = await self._forward(request, wire, answer)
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

    async def _forward(self, request: web.BaseRequest, wire: Wire | None, answer: Answer) -> web.StreamResponse:
        given, encoding = self._admit(request), bodies.encoding_of(request)
        is_anthropic = (wire or likely_wire(request)).provider == "anthropic"
        url, outgoing = self._base_url.joined(request.rel_url, is_anthropic=is_anthropic), headers.for_upstream(given)
        if wire is None or (encoding and encoding not in bodies.DECOMPRESSORS):
            self._warn_if_chat(request, wire)
            await bodies.invite(request)
            upload = request.content.iter_any() if request.body_exists else None
            return await pass_on(self._session, answer, request.method, url, outgoing, upload)
        tenant, credential = headers.tenant_of(given), headers.credential_hash(outgoing, request.query)
        body = await bodies.read(request, self._config.max_body_bytes)
        if self._shadow:
            call = Call(wire=wire, url=url, headers={}, body=body, tenant=tenant, credential_hash=credential)
            self._shadow.watch(call, encoding)
            return await pass_on(self._session, answer, request.method, url, outgoing, body)
        if encoding:
            body = await asyncio.to_thread(bodies.decompressed, body, encoding, self._config.max_body_bytes)
        parsed = bodies.parse(body)
        # We read the reply, so it must come in an encoding that we know, whatever the client takes.
        outgoing = without(outgoing, "content-length", "content-encoding") | {"accept-encoding": "gzip, deflate"}
        call = Call(
            wire=wire,
            url=url,
            headers=outgoing,
            body=body,
            request=parsed,
            read_timeout_s=headers.long_timeout_s(given),
            tenant=tenant,
            credential_hash=credential,
        )
        with (
            answer.as_events(self._config.keep_alive_s) if wire.streams(parsed) else nullcontext(),
            self._tally.watching(call) if self._tally else nullcontext() as on_accepted,
        ):
            return await protect(self._keel(wire.model(parsed)), call, self._session, answer, on_accepted)

    def _note_event(self, event: Event) -> None:
        self._metrics.note_event(event)
        if self._tally:
            self._tally.note_event(event)

    def _keel(self, model: str) -> Keel:
        config = self._config
        if (profile := config.profile(model)) not in self._keels:
            acting = {"store": config.store, "on_event": self._note_event, "clock": self._clock}
            arguments = config.keel_arguments(model)
            arguments.update({"summarizer": None} if config.shadow else acting)
            self._keels[profile] = Keel(**arguments)
        return self._keels[profile]

    def _warn_if_chat(self, request: web.BaseRequest, wire: Wire | None) -> None:
        if wire:
            what, remedy = "with this content-encoding", "Use gzip, deflate, zstd or none."
        elif ending := chat_ending(request.method, request.path):
            what, remedy = f"to …{ending}", "Use the server's Chat Completions, Responses or Messages route."
        else:
            return
        if what not in self._warned:
            self._warned.add(what)
            logger.warning("requests %s pass through unprotected. %s", what, remedy)
