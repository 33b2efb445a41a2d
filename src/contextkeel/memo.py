"""A bounded cache whose hits cost one dictionary look-up."""

from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Memo(Generic[K, V]):
    """Two generations: what goes unused for a whole generation is dropped. A race costs a miss at worst."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._young: dict[K, tuple[V, int]] = {}
        self._old: dict[K, tuple[V, int]] = {}
        self._weight = 0

    def get(self, key: K) -> V | None:
        found = self._young.get(key)
        if found is None and (found := self._old.get(key)) is not None:
            self.put(key, found[0], found[1])
        return found[0] if found else None

    def held(self, keys: Sequence[K]) -> set[K]:
        """Those of the keys that it has. Misses never reach Python code."""
        return (self._young.keys() & keys) | (self._old.keys() & keys if self._old else set())

    def put(self, key: K, value: V, weight: int = 1) -> V:
        if 2 * (self._weight + weight) > self._capacity:
            self._old, self._young, self._weight = self._young, {}, 0
        self._young[key] = value, weight
        self._weight += weight
        return value

    def clear(self) -> None:
        self._young, self._old, self._weight = {}, {}, 0
