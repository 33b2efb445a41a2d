"""Shadow mode: works out, on the side, what would have been cut."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import BoundedSemaphore

from contextkeel.errors import CannotFit, InvalidRequest
from contextkeel.events import Event
from contextkeel.exchange.request import ClientRequest, credential_hash
from contextkeel.keel import Keel
from contextkeel.proxy import bodies
from contextkeel.proxy.log import logger
from contextkeel.proxy.refusal import Refusal

_LONGEST_QUEUE = 64


class Shadow:
    def __init__(self, keel_for: Callable[[str], Keel], on_event: Callable[[Event], None], limit_bytes: int) -> None:
        self._keel_for, self._on_event, self._limit_bytes = keel_for, on_event, limit_bytes
        self._thread = ThreadPoolExecutor(1)  # one, so that a conversation's requests are seen in order
        self._places = BoundedSemaphore(_LONGEST_QUEUE)

    def watch(self, asked: ClientRequest, encoding: str) -> None:
        """`asked.body` is still in its `encoding`."""
        if self._places.acquire(blocking=False):
            self._thread.submit(self._consider, asked, encoding)
        else:
            self._on_event(Event("shadow_skipped", asked.tenant, ""))

    def close(self) -> None:
        self._thread.shutdown()

    def _consider(self, asked: ClientRequest, encoding: str) -> None:
        try:
            if event := self._outcome(asked, encoding):
                logger.info("%s", event)
                self._on_event(event)
        except Exception:
            logger.exception("shadow mode could not fit a request")
        finally:
            self._places.release()

    def _outcome(self, asked: ClientRequest, encoding: str) -> Event | None:
        model = ""
        try:
            body = bodies.parse(bodies.decompressed(asked.body, encoding, self._limit_bytes))
            request = asked.format.request_in(asked.url, body)
            keel = self._keel_for(model := asked.format.model(request))
            with keel.scope(tenant=f"{credential_hash(asked.url, asked.headers)} {asked.tenant}"):
                fitted = keel.fit(request, format=asked.format.name)
        except InvalidRequest:
            return None
        except Refusal as refusal:
            return Event("would_refuse", asked.tenant, model, {"cause": refusal.code})
        except CannotFit as error:
            return Event("would_not_fit", asked.tenant, model, {"limit": error.limit, **error.sizes})
        figures = ("tokens_before", "tokens_after", "budget", "messages_cut", "results_shortened")
        if not fitted.is_new_cut:
            return None
        return Event("would_cut", asked.tenant, model, {name: getattr(fitted.report, name) for name in figures})
