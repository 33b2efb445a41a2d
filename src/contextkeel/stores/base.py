"""The protocol that every store follows."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from contextkeel.errors import KeelError, StoreError

FORMAT = 1


class RunBusy(KeelError):
    """The run has another writer."""


class RunTakenOver(StoreError):
    """This writer no longer owns the run."""

    def __str__(self) -> str:
        return "This run was taken over by another writer, or deleted, so nothing more can be recorded from here."


@dataclass(frozen=True, kw_only=True)
class Forgotten:
    runs: int = 0
    cuts_and_limits: int = 0
    cuts_in_memory: int = 0
    trace_files: int = 0

    def __str__(self) -> str:
        return (
            f"Deleted {self.runs} run(s), {self.cuts_and_limits} stored cut(s) and limit(s), "
            f"and {self.cuts_in_memory} cut(s) in memory."
        ) + f" Deleted {self.trace_files} file(s) of the trace." * bool(self.trace_files)


class Store(Protocol):
    """Expiring values under hashed keys. Every method may block, and raises `StoreError` when the store fails."""

    def get(self, tenant: str, keys: Sequence[str]) -> dict[str, bytes]:
        """The unexpired values among `keys`."""

    def put(self, tenant: str, key: str, value: bytes, ttl_s: float, *, replace: bool = False) -> bytes:
        """The value that now stands: without `replace`, the first writer's. Renews the expiry either way."""

    def forget(self, tenant: str) -> Forgotten:
        """Delete all that is stored for `tenant`."""

    def close(self) -> None: ...


class Writer(Protocol):
    """The sole right to add to one journal."""

    doubted: int
    """Records before this index may be from an owner that lost the run but is still at work."""

    def append(self, index: int, record: bytes) -> None:
        """Durable on return. Raises `RunTakenOver` for a stale owner."""

    def delete(self) -> None:
        """Delete the journal."""

    def release(self) -> None:
        """Give up the run. Never raises."""


@runtime_checkable
class DurableStore(Store, Protocol):
    """A store that also holds journals, which never expire."""

    def claim(self, tenant: str, key: str) -> Writer:
        """Own the journal under `key`, creating it if need be. Raises `RunBusy` while another does."""

    def read(self, tenant: str, key: str) -> list[bytes]:
        """A journal's records in order. Needs no claim."""

    def journals(self, tenant: str) -> list[str]:
        """The keys of the tenant's journals."""

    def first_records(self) -> list[bytes]:
        """Of every tenant's journals. The store knows tenants only by their hashes."""


def digest(name: str) -> str:
    """A key that every store accepts, whatever the name's length or characters."""
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]


def require_known_format(found: int, what: str) -> None:
    if found > FORMAT:
        raise StoreError(f"{what} has format {found}, newer than this version reads ({FORMAT}). Upgrade contextkeel.")
