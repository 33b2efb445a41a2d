"""Find the stored cut that applies to a history. Losing the store costs one new cut, never a request."""

import logging
import random
import time
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.cut import CUT_FORMAT, Cut, decode_cut
from contextkeel.effects import Steps
from contextkeel.events import Events
from contextkeel.memo import Memo
from contextkeel.stores import MemoryStore, Store
from contextkeel.stores.base import digest
from contextkeel.stores.forgiving import Forgiving

LIFETIME_S = 7 * 24 * 3600
MEMORY_BYTES = 256 << 20
DECODED_BYTES = 8 << 20
IDLE_S = 1800
WARN_EVERY_S = 60
CACHE_BYTES = 8 << 20  # in front of a store, where a miss costs only a read


def prefix_keys(conversation: Conversation, shaped_by: object) -> list[str]:
    scope = digest(ascii((CUT_FORMAT, conversation.target, shaped_by)))
    return [scope + key for key in conversation.keys]


class _Memory(MemoryStore):
    """Conversations take turns, so dropping the least recently used cut would always drop the one that is next."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._used_at: dict[tuple[str, str], float] = {}
        self._random = random.Random()  # our own, so that a program's seeded sequence is not disturbed
        self.live_cuts_dropped = 0

    def note_use(self, tenant: str, key: str) -> None:
        with self._lock:
            if (tenant, key) in self._sizes:
                self._used_at[tenant, key] = time.monotonic()

    def retire(self, tenant: str, keys: Sequence[str]) -> None:
        """These serve only a rewind or a fork, so they go first."""
        with self._lock:
            for key in self._tenants.get(tenant, {}).keys() & keys:
                self._used_at.pop((tenant, key), None)
                self._sizes.move_to_end((tenant, key), last=False)

    def _next_to_go(self) -> tuple[str, str]:
        oldest = super()._next_to_go()
        if oldest not in self._used_at or time.monotonic() - self._used_at[oldest] > IDLE_S:
            return oldest
        self.live_cuts_dropped += 1
        return next(islice(self._sizes, self._random.randrange(len(self._sizes)), None))

    def _drop(self, tenant: str, key: str) -> None:
        super()._drop(tenant, key)
        self._used_at.pop((tenant, key), None)


class CutStore:
    """Bounded memory in front of the user's store, if there is one."""

    def __init__(self, shared: Store | None, events: Events) -> None:
        self._memory = _Memory(CACHE_BYTES if shared else MEMORY_BYTES)
        self._shared, self._forgiving, self._events = shared, Forgiving(events), events
        self._unpacked: Memo[bytes, Cut] = Memo(DECODED_BYTES)
        self._warns_at = 0.0

    def forget(self, tenant: str) -> int:
        self._unpacked.clear()
        return self._memory.forget(tenant).cuts_in_memory

    def latest(self, conversation: Conversation, keys: list[str], ask_shared: bool) -> Steps[Cut | None]:
        tenant = conversation.target.tenant
        cut = _latest_usable(conversation, keys, self._memory.get(tenant, keys), self._unpack)
        if cut:
            self._memory.note_use(tenant, keys[cut.covers])
            self._memory.retire(tenant, keys[: cut.covers])
        later = keys[(cut.covers if cut else conversation.head) + 1 :]
        if self._shared and ask_shared and later:
            get = partial(self._shared.get, tenant, later)
            found = yield from self._forgiving.attempt(conversation.target, get)
            if newer := _latest_usable(conversation, keys, found or {}, decode_cut):
                self._remember(conversation, keys, newer.covers, newer.encode(), replace=True)
                return newer
        return cut

    def save(self, conversation: Conversation, keys: list[str], cut: Cut, replace: bool) -> Steps[Cut]:
        """The cut that now stands under the key, which is another writer's where that one came first."""
        tenant, key, data = conversation.target.tenant, keys[cut.covers], cut.encode()
        if self._shared:
            put = partial(self._shared.put, tenant, key, data, LIFETIME_S, replace=replace)
            data, replace = (yield from self._forgiving.attempt(conversation.target, put)) or data, True
        standing = self._remember(conversation, keys, cut.covers, data, replace)
        return standing or (yield from self.save(conversation, keys, cut, replace=True))

    def _remember(
        self, conversation: Conversation, keys: list[str], covers: int, data: bytes, replace: bool
    ) -> Cut | None:
        target, memory = conversation.target, self._memory
        memory.retire(target.tenant, keys[:covers])
        packed = memory.put(target.tenant, keys[covers], zlib.compress(data, 1), LIFETIME_S, replace=replace)
        memory.note_use(target.tenant, keys[covers])
        if memory.live_cuts_dropped and not self._shared and time.monotonic() >= self._warns_at:
            dropped, memory.live_cuts_dropped = memory.live_cuts_dropped, 0
            self._warns_at = time.monotonic() + WARN_EVERY_S
            self._events.emit("memory_full", target, logging.WARNING, cuts_dropped=dropped)
        return self._unpack(packed)

    def _unpack(self, packed: bytes) -> Cut | None:
        if not (cut := self._unpacked.get(packed)) and (cut := decode_cut(data := zlib.decompress(packed))):
            self._unpacked.put(packed, cut, len(data) + len(packed))
        return cut


def _latest_usable(
    conversation: Conversation, keys: list[str], found: dict[str, bytes], decode: Callable[[bytes], Cut | None]
) -> Cut | None:
    cuts = (decode(found[key]) for key in reversed(keys) if key in found) if found else ()
    return next((cut for cut in cuts if cut and applies(cut, conversation)), None)


def applies(cut: Cut, conversation: Conversation) -> bool:
    """False after a rewind to before the cut, or on a fork whose current request the record did not keep whole."""
    if not cut.notes_saw <= conversation.prompt.marks:  # its notes may quote what only another request held
        return False
    stats = conversation.stats
    return cut.made_at <= len(stats) and (cut.holds_request or any(stat.from_user for stat in stats[cut.start :]))
