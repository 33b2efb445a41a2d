"""Where profiles and guesses are kept: in memory and, so that restarts and replicas fit alike, in the user's store."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import msgspec

from contextkeel.effects import Steps
from contextkeel.events import Events, Target
from contextkeel.memo import Memo
from contextkeel.profiles.guesses import Guesses, Plateau
from contextkeel.profiles.profile import Figure, ModelProfile
from contextkeel.stores.base import Store, digest
from contextkeel.stores.forgiving import Forgiving

PROFILE_FORMAT = 2
_LIFETIME_S = 7 * 24 * 3600
_REMEMBERED, _OWNERS_PER_KEY = 20_000, 32
_KEY_LENGTH = 64


@dataclass(frozen=True, slots=True)
class Trail:
    """What one conversation has left behind. Positions count messages."""

    guesses: Guesses = Guesses()  # noqa: RUF009
    plateau: Plateau = Plateau()  # noqa: RUF009
    changed_at: int = 0
    checked_to: int = 0  # the store had nothing newer up to here


@dataclass(frozen=True, slots=True)
class Lineage:
    """How a request is known to go on with an earlier one. `keys[n]` stands for its first `n` messages.

    Many clients add context to the user's newest message, and take it out on the next turn. So a request also leaves
    its trail before that message, for those that hold a later reply.
    """

    prompt: str
    keys: Sequence[str]
    last_reply: int

    def inherited(self, since: int = 0) -> Iterator[tuple[str, int]]:
        """The names under which an earlier request may have left its trail, with their positions, the newest first."""
        for position in reversed(range(since, len(self.keys))):
            if key := self.keys[position]:
                yield key, position
                if position <= self.last_reply:
                    yield f"{key}+", position

    @property
    def own(self) -> list[str]:
        before_request = [f"{key}+" for key in self.keys[self.last_reply + 1 : -1][:1] if key and self.last_reply > 0]
        return [key for key in (*self.keys[-1:], *before_request) if key]


class ProfileStore:
    def __init__(self, store: Store | None, events: Events, now: Callable[[], float]) -> None:
        self.store, self.forgiving, self.now = store, Forgiving(events), now
        self.trails: Memo[str, dict[object, Trail]] = Memo(_REMEMBERED)  # by a key of `Lineage`, then by whose it is
        self._profiles: Memo[object, ModelProfile] = Memo(_REMEMBERED)
        self._eras: Memo[str, object] = Memo(2 * _REMEMBERED)

    def profile(self, target: Target, given_window: int | None = None) -> ModelProfile:
        """A user who changes `window=` has another server, of which nothing is known yet."""
        key = target, given_window, self._eras.get(target.tenant)
        return self._profiles.get(key) or self._profiles.put(key, ModelProfile(self.now))

    def forget(self, tenant: str) -> None:
        """What is in memory, which is only numbers, can no longer be found, and ages out."""
        self._eras.put(tenant, object())


class Knowledge:
    """All that one request may rely on."""

    guesses: Guesses
    plateau: Plateau
    _trail: Trail

    def __init__(self, profiles: ProfileStore, target: Target, window: int | None, lineage: Lineage) -> None:
        self._profiles, self._target, self._lineage = profiles, target, lineage
        self.profile = profiles.profile(target, window)
        self._owner, self._names = (self.profile, lineage.prompt), (target, window)
        held = profiles.trails.held(lineage.keys)
        names = (name for name, _ in lineage.inherited() if name[:_KEY_LENGTH] in held) if held else iter(())
        found = (
            trail
            for name in names
            if (trail := (profiles.trails.get(name[:_KEY_LENGTH]) or {}).get((self._owner, name)))
        )
        self._take(next(found, Trail()))
        self.is_in_step = profiles.store is None

    def catch_up(self) -> Steps[None]:
        """Take in what other processes have learned."""
        if self.is_in_step or (store := self._profiles.store) is None:
            return
        self.is_in_step, self.profile.loaded_at = True, self._profiles.now()
        prefix, trail = self._guesses_prefix, self._trail
        places = {prefix + key: position for key, position in self._lineage.inherited(trail.checked_to)}
        read = partial(store.get, self._target.tenant, [self._profile_key, *places])
        if (found := (yield from self._profiles.forgiving.attempt(self._target, read))) is None:
            return
        self.profile.figures = _figures(found.pop(self._profile_key, None)) | self.profile.unsaved
        if found and places[newest := next(filter(found.__contains__, places))] >= trail.changed_at:
            with suppress(ValueError):  # what is damaged is learned again
                stored = msgspec.json.decode(found[newest], type=Guesses)
                trail = replace(trail, guesses=stored, changed_at=places[newest])
        self._take(replace(trail, checked_to=self._lineage.last_reply + 1))

    def save_profile(self) -> Steps[None]:
        """Costs no round trip unless something new was stated."""
        if (store := self._profiles.store) and self.profile.unsaved:
            yield from self._profiles.forgiving.attempt(self._target, partial(self._write_profile, store))

    def save_guesses(self) -> Steps[None]:
        """Call when they have led to a reply."""
        has_changed, store = self.guesses != self._trail.guesses, self._profiles.store
        changed_at = self._lineage.last_reply + 1 if has_changed else self._trail.changed_at
        self._trail = Trail(self.guesses, self.plateau, changed_at, self._trail.checked_to)
        for key in self._lineage.own:
            others = self._profiles.trails.get(key[:_KEY_LENGTH]) or {}
            latest = dict([*others.items()][-_OWNERS_PER_KEY:])
            self._profiles.trails.put(key[:_KEY_LENGTH], latest | {(self._owner, key): self._trail})
        if has_changed and store:
            yield from self._profiles.forgiving.attempt(self._target, partial(self._write_guesses, store))

    def _take(self, trail: Trail) -> None:
        self._trail, self.guesses, self.plateau = trail, trail.guesses, trail.plateau
        if 0 < self.guesses.expires_at < self._profiles.now():
            self.guesses = self.guesses.without_limits()

    def _write_profile(self, store: Store) -> None:
        tenant, key, news = self._target.tenant, self._profile_key, dict(self.profile.unsaved)
        figures = _figures(store.get(tenant, [key]).get(key)) | news
        store.put(tenant, key, msgspec.json.encode(figures), _LIFETIME_S, replace=True)
        self.profile.unsaved = {name: f for name, f in [*self.profile.unsaved.items()] if f is not news.get(name)}

    def _write_guesses(self, store: Store) -> None:
        for key in self._lineage.own:
            data = msgspec.json.encode(self.guesses)
            store.put(self._target.tenant, self._guesses_prefix + key, data, _LIFETIME_S, replace=True)

    @property
    def _profile_key(self) -> str:
        return f"profile{PROFILE_FORMAT}.{digest(ascii(self._names))}"

    @property
    def _guesses_prefix(self) -> str:
        return f"guess{PROFILE_FORMAT}.{digest(ascii((self._names, self._lineage.prompt)))[:16]}."


def _figures(data: bytes | None) -> dict[str, Figure]:
    try:
        return msgspec.json.decode(data, type=dict[str, Figure]) if data else {}
    except ValueError:
        return {}
