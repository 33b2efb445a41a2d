"""Notes, under the messages that their writer was asked about. Losing them costs one more call, never a request."""

from contextlib import suppress
from functools import partial

import msgspec

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.cut_store import CACHE_BYTES, LIFETIME_S
from contextkeel.effects import Steps
from contextkeel.events import Events
from contextkeel.stores import MemoryStore, Store
from contextkeel.stores.base import digest
from contextkeel.stores.forgiving import Forgiving

NOTES_FORMAT = 1


class Written(msgspec.Struct, kw_only=True, frozen=True):
    """One attempt at notes. It has no text while it is under way, or where it failed."""

    asked_at: int = 0  # how many messages its key stands for
    claim: str = ""  # tells one writer from another, until it is done
    text: str = ""
    covers: int = 0  # how many messages the notes have seen
    saw: frozenset[int] = frozenset()  # the marks of the prompt that their writer read
    cost: int = 0  # in tokens of input

    def applies(self, conversation: Conversation) -> bool:
        """Notes may quote what only another request's prompt held."""
        return self.saw <= conversation.prompt.marks


class NoteStore:
    """Bounded memory in front of the user's store, if there is one."""

    def __init__(self, shared: Store | None, events: Events, fingerprint: str) -> None:
        self.memory = MemoryStore(CACHE_BYTES) if shared else MemoryStore()
        self._shared, self._forgiving, self._fingerprint = shared, Forgiving(events), fingerprint

    def in_memory(self, conversation: Conversation, first: int) -> list[Written]:
        """Those asked for at `first` messages or later, the newest first."""
        return _decoded(self.memory.get(conversation.target.tenant, self._keys(conversation, slice(first, None))))

    def anywhere(self, conversation: Conversation, first: int) -> Steps[list[Written]]:
        target, keys = conversation.target, self._keys(conversation, slice(first, None))
        shared: dict[str, bytes] = {}
        if self._shared and keys:
            shared = (yield from self._forgiving.attempt(target, partial(self._shared.get, target.tenant, keys))) or {}
        ours = self.memory.get(target.tenant, keys)
        for key, data in shared.items():
            if (written := _decode(data)) and not written.claim:
                self.memory.put(target.tenant, key, data, LIFETIME_S, replace=True)
                ours[key] = data
        return _decoded(shared | ours)

    def claim(self, conversation: Conversation, mine: Written, lifetime_s: float) -> Steps[bool]:
        """Whether this writer is the first, of all threads and replicas."""
        target, key, data = conversation.target, self._key(conversation, mine), msgspec.json.encode(mine)
        for store in filter(None, (self._shared, self.memory)):
            put = partial(store.put, target.tenant, key, data, lifetime_s)
            standing = (yield from self._forgiving.attempt(target, put)) if store is self._shared else put()
            if (other := _decode(standing or data)) != mine and other and other.applies(conversation):
                if other.text:  # `put` has shortened their life
                    yield from self._put(conversation, other)
                return False
        self.memory.put(target.tenant, key, data, lifetime_s, replace=True)
        return True

    def save(self, conversation: Conversation, written: Written) -> Steps[None]:
        """Only where its claim still stands, since this or another process may have forgotten the tenant."""
        target, key = conversation.target, self._key(conversation, written)
        if not self.memory.get(target.tenant, [key]):
            return
        self.memory.put(target.tenant, key, msgspec.json.encode(written), LIFETIME_S, replace=True)
        if self._shared and (
            yield from self._forgiving.attempt(target, partial(self._shared.get, target.tenant, [key]))
        ):
            yield from self._put(conversation, written)

    def _put(self, conversation: Conversation, written: Written) -> Steps[None]:
        arguments = conversation.target.tenant, self._key(conversation, written), msgspec.json.encode(written)
        self.memory.put(*arguments, LIFETIME_S, replace=True)
        if self._shared:
            put = partial(self._shared.put, *arguments, LIFETIME_S, replace=True)
            yield from self._forgiving.attempt(conversation.target, put)

    def _key(self, conversation: Conversation, written: Written) -> str:
        return self._keys(conversation, slice(written.asked_at, written.asked_at + 1))[0]

    def _keys(self, conversation: Conversation, lengths: slice) -> list[str]:
        scope = digest(ascii(("notes", NOTES_FORMAT, conversation.target, self._fingerprint)))
        return [scope + key for key in conversation.keys[lengths] if key]


def _decoded(found: dict[str, bytes]) -> list[Written]:
    return sorted(filter(None, map(_decode, found.values())), key=lambda written: -written.asked_at)


def _decode(data: bytes) -> Written | None:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(data, type=Written)
    return None
