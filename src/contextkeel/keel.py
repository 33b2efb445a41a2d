"""The facade."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from contextkeel.compaction.fitted import Fitted
from contextkeel.compaction.fitter import Fitter
from contextkeel.effects import Steps
from contextkeel.errors import SettingsError
from contextkeel.events import Event, Events, Target, logger
from contextkeel.exchange import offline
from contextkeel.exchange.flow import exchange
from contextkeel.exchange.request import ClientRequest
from contextkeel.exchange.routes import check_fallbacks
from contextkeel.exchange.services import Services
from contextkeel.formats import format_of
from contextkeel.jsonio import Json
from contextkeel.profiles.store import ProfileStore
from contextkeel.recovery.clock import Clock
from contextkeel.settings import TRACE_MAX_BYTES, Fallback, Notes, Pin, Retry, Settings, Shorten
from contextkeel.stores import Forgotten, Store, default_store_path, open_store
from contextkeel.transport import tenants
from contextkeel.transport.unprotected import Unprotected

if TYPE_CHECKING:
    import httpx2

    from contextkeel.runs import Run
    from contextkeel.traces.recorder import Trace
    from contextkeel.transport.binding import Binding

C = TypeVar("C")


class Keel:
    """One set of settings, safe to share among threads, tasks, clients and conversations."""

    def __init__(
        self,
        *,
        window: int | None = None,
        budget: int | None = None,
        max_rounds: int | None = None,
        keep_rounds: int | None = None,
        strategy: Any = "record",
        pin: Pin | None = None,
        results: Mapping[str, Shorten | Callable[[str], str]] | None = None,
        summarizer: str | Callable[[str], str] | None = "same",
        notes: Notes | None = None,
        recall: bool = True,
        retry: Retry | None = None,
        short_system: str | None = None,
        fallbacks: Sequence[Fallback] = (),
        store: str | os.PathLike[str] | None = None,
        trace: str | os.PathLike[str] | None = None,
        trace_max_bytes: int = TRACE_MAX_BYTES,
        on_event: Callable[[Event], object] | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.settings = Settings(
            window=window,
            budget=budget,
            max_rounds=max_rounds,
            keep_rounds=keep_rounds,
            strategy=strategy,
            pin=pin,
            results={} if results is None else results,
            summarizer=summarizer,
            notes=Notes() if notes is None else notes,
            retry=Retry() if retry is None else retry,
            recall=recall,
            short_system=short_system,
            fallbacks=() if fallbacks is None else fallbacks,
        )
        check_fallbacks(self.settings.fallbacks)
        if on_event is not None and not callable(on_event):
            raise SettingsError(f"on_event must be a function, not {type(on_event).__name__}")
        self._store = None if store is None else open_store(store)
        self._events, self._clock = Events(on_event), clock or Clock()
        self._unprotected = Unprotected(logger)
        self._trace = None if trace is None else self._trace_in(trace, trace_max_bytes)
        self._services = self._services_on(self._store)

    def wrap(self, client: C, *, tenant: str | None = None) -> C:
        """A copy of an OpenAI or Anthropic client, sync or async, whose requests are fitted and recovered."""
        return self._wrap(client, self._services, tenant)

    def http_client(self, inner: "httpx2.Client | None" = None, *, tenant: str | None = None) -> "httpx2.Client":
        """For a framework that takes an HTTP client. `inner` does the sending, where it needs settings of yours."""
        from contextkeel.transport.wrapping import http_client

        client: httpx2.Client = http_client(inner, self._binding(self._services, tenant), is_async=False)
        return client

    def async_http_client(
        self, inner: "httpx2.AsyncClient | None" = None, *, tenant: str | None = None
    ) -> "httpx2.AsyncClient":
        from contextkeel.transport.wrapping import http_client

        client: httpx2.AsyncClient = http_client(inner, self._binding(self._services, tenant), is_async=True)
        return client

    def exchange(self, asked: ClientRequest) -> Steps[None]:
        """For a driver, such as the proxy: see `contextkeel.exchange.flow`."""
        return exchange(self._services, asked)

    def fit(self, request: Json, *, format: str | None = None) -> Fitted:
        """What would be sent for a request body. Uses no network. Raises `CannotFit` or `InvalidRequest`."""
        spoken, services = format_of(request, format), self._services
        target = Target(tenant=tenants.in_scope(), model=spoken.model(request))
        target = services.last_targets.get(target) or target
        return offline.fit(services, services.fitter.read(request, spoken, target))

    def scope(self, *, tenant: str) -> AbstractContextManager[None]:
        """Cuts, learned limits, runs and events within the block belong to `tenant`."""
        return tenants.scope(tenant)

    def forget(self, tenant: str) -> Forgotten:
        """Delete all that is stored for `tenant`, runs and traces included, and say how much that was."""
        tenants.checked(tenant)
        trace_files = self._trace.writer.forget(tenant) if self._trace else 0
        has_store, in_memory = self._store or default_store_path().exists(), 0
        for services in (self._services, self._run_services) if has_store else (self._services,):
            in_memory += services.fitter.forget(tenant)
            services.profiles.forget(tenant)
        stored = self._run_store.forget(tenant) if has_store else Forgotten()
        return replace(stored, cuts_in_memory=in_memory, trace_files=trace_files)

    def run(self, id: str, *, tools: Iterable[Callable[..., Any]] = (), tenant: str | None = None) -> "Run":
        """Opens or resumes a run, in `with` or `async with`."""
        from contextkeel.runs import Run

        tenant = tenants.in_scope() if tenant is None else tenants.checked(tenant)
        wrap = partial(self._wrap, services=self._run_services, tenant=tenant, keep_others=True)
        return Run(id, store=self._run_store, tools=tools, tenant=tenant, wrap=wrap, events=self._services.events)

    @cached_property
    def _run_store(self) -> Store:
        return self._store or open_store(default_store_path())

    @cached_property
    def _run_services(self) -> Services:
        """A run's cuts and learned limits must outlive the process, even where no store was given."""
        return self._services if self._store else self._services_on(self._run_store)

    def _services_on(self, store: Store | None) -> Services:
        return Services(
            settings=self.settings,
            fitter=Fitter(self.settings, self._events, store),
            profiles=ProfileStore(store, self._events, self._clock.unix_time),
            events=self._events,
            clock=self._clock,
            trace=self._trace,
        )

    def _trace_in(self, folder: object, max_bytes: int) -> "Trace":
        from contextkeel.traces.recorder import Trace

        keys = [fallback.api_key for fallback in self.settings.fallbacks if fallback.api_key]
        return Trace(folder, max_bytes, self._events, keys)

    def _wrap(self, client: C, services: Services, tenant: str | None, keep_others: bool = False) -> C:
        from contextkeel.transport.wrapping import owner_of, wrap

        if keep_others and isinstance(owner := owner_of(client), Keel) and owner is not self:
            return owner.wrap(client, tenant=tenant) if tenant else client
        return wrap(client, self._binding(services, tenant), self.settings.fallbacks)

    def _binding(self, services: Services, tenant: str | None) -> "Binding":
        from contextkeel.transport.binding import Binding

        return Binding(
            exchange=partial(exchange, services),
            unprotected=self._unprotected,
            owner=self,
            tenant=None if tenant is None else tenants.checked(tenant),
            unscoped_tenant=tenants.in_scope(),
        )
