"""Find the stored cut that applies to a history. Losing the store costs one new cut, never a request."""

from functools import partial

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.cut import CUT_FORMAT, Cut, decode_cut
from contextkeel.effects import Steps
from contextkeel.events import Events
from contextkeel.stores import MemoryStore, Store
from contextkeel.stores.base import digest
from contextkeel.stores.forgiving import Forgiving

LIFETIME_S = 7 * 24 * 3600
CACHE_BYTES = 8 << 20  # in front of a store, where a miss costs only a read


def prefix_keys(conversation: Conversation, shaped_by: object) -> list[str]:
    scope = digest(ascii((CUT_FORMAT, conversation.target, shaped_by)))
    return [scope + key for key in conversation.keys]


class CutStore:
    """Bounded memory in front of the user's store, if there is one."""

    def __init__(self, shared: Store | None, events: Events) -> None:
        self.memory = MemoryStore(CACHE_BYTES) if shared else MemoryStore()
        self._shared, self._forgiving = shared, Forgiving(events)

    def latest(self, conversation: Conversation, keys: list[str], ask_shared: bool) -> Steps[Cut | None]:
        tenant = conversation.target.tenant
        cut = _latest_usable(conversation, keys, self.memory.get(tenant, keys))
        later = keys[(cut.covers if cut else conversation.head) + 1 :]
        if self._shared and ask_shared and later:
            get = partial(self._shared.get, tenant, later)
            found = yield from self._forgiving.attempt(conversation.target, get)
            if newer := _latest_usable(conversation, keys, found or {}):
                self.memory.put(tenant, keys[newer.covers], newer.encode(), LIFETIME_S, replace=True)
                return newer
        return cut

    def save(self, conversation: Conversation, keys: list[str], cut: Cut, replace: bool) -> Steps[Cut]:
        """The cut that now stands under the key, which is another writer's where that one came first."""
        tenant, key, data = conversation.target.tenant, keys[cut.covers], cut.encode()
        if self._shared:
            put = partial(self._shared.put, tenant, key, data, LIFETIME_S, replace=replace)
            data, replace = (yield from self._forgiving.attempt(conversation.target, put)) or data, True
        data = self.memory.put(tenant, key, data, LIFETIME_S, replace=replace)
        return decode_cut(data) or (yield from self.save(conversation, keys, cut, replace=True))


def _latest_usable(conversation: Conversation, keys: list[str], found: dict[str, bytes]) -> Cut | None:
    cuts = (decode_cut(found[key]) for key in reversed(keys) if key in found) if found else ()
    return next((cut for cut in cuts if cut and applies(cut, conversation)), None)


def applies(cut: Cut, conversation: Conversation) -> bool:
    """False after a rewind to before the cut, or on a fork whose current request the record did not keep whole."""
    if not cut.notes_saw <= conversation.prompt.marks:  # its notes may quote what only another request held
        return False
    stats = conversation.stats
    return cut.made_at <= len(stats) and (cut.holds_request or any(stat.from_user for stat in stats[cut.start :]))
