"""Expiring values in bounded memory."""

import threading
import time
from collections import OrderedDict
from collections.abc import Sequence

from contextkeel.stores.base import Forgotten

_OVERHEAD_BYTES = 400  # about what Python spends on an entry besides its text


class MemoryStore:
    """Drops the least recently used values once it holds `max_bytes`. It cannot hold runs."""

    def __init__(self, max_bytes: int = 64 << 20) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0
        self._tenants: dict[str, dict[str, tuple[bytes, float]]] = {}
        self._sizes: OrderedDict[tuple[str, str], int] = OrderedDict()  # least recently used first
        self._lock = threading.Lock()

    def get(self, tenant: str, keys: Sequence[str]) -> dict[str, bytes]:
        with self._lock:
            return self._unexpired(tenant, keys)

    def put(self, tenant: str, key: str, value: bytes, ttl_s: float, *, replace: bool = False) -> bytes:
        with self._lock:
            if not replace:
                value = self._unexpired(tenant, [key]).get(key, value)
            if (tenant, key) in self._sizes:
                self._drop(tenant, key)
            size = len(tenant) + len(key) + len(value) + _OVERHEAD_BYTES
            if size <= self._max_bytes:
                self._tenants.setdefault(tenant, {})[key] = value, time.time() + ttl_s
                self._sizes[tenant, key] = size
                self._bytes += size
            while self._bytes > self._max_bytes:
                self._drop(*self._next_to_go())
            return value

    def forget(self, tenant: str) -> Forgotten:
        with self._lock:
            for key in (keys := list(self._tenants.get(tenant, ()))):
                self._drop(tenant, key)
        return Forgotten(cuts_in_memory=len(keys))

    def close(self) -> None:
        pass

    def _next_to_go(self) -> tuple[str, str]:
        return next(iter(self._sizes))

    def _unexpired(self, tenant: str, keys: Sequence[str]) -> dict[str, bytes]:
        values, now, found = self._tenants.get(tenant, {}), time.time(), {}
        for key in values.keys() & keys:  # misses never reach Python code
            value, expires = values[key]
            if expires > now:
                found[key] = value
                self._sizes.move_to_end((tenant, key))
            else:
                self._drop(tenant, key)
        return found

    def _drop(self, tenant: str, key: str) -> None:
        self._bytes -= self._sizes.pop((tenant, key))
        del self._tenants[tenant][key]
        if not self._tenants[tenant]:
            del self._tenants[tenant]
