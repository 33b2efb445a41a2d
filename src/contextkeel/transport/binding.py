"""What ties a wrapped client to its Keel."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from contextkeel.effects import Steps
from contextkeel.exchange.request import ClientRequest
from contextkeel.transport.tenants import in_scope
from contextkeel.transport.unprotected import Unprotected


@dataclass(frozen=True, kw_only=True)
class Binding:
    exchange: Callable[[ClientRequest], Steps[None]]
    unprotected: Unprotected
    owner: object
    tenant: str | None  # outranks any scope
    unscoped_tenant: str
    sign: Callable[[Any], Any] | None = None  # the SDK's last step before it sends a request
    other_retries: int = 0  # for the routes that we only pass on, in place of the SDK's own

    def tenant_now(self) -> str:
        return in_scope(self.unscoped_tenant) if self.tenant is None else self.tenant

    def in_place_of(self, old: "Binding | None") -> "Binding":
        """A client that is wrapped again stays its tenant's."""
        if old is None:
            return self
        tenant = old.tenant if self.tenant is None else self.tenant
        return replace(self, tenant=tenant, unscoped_tenant=self.unscoped_tenant or old.unscoped_tenant)
