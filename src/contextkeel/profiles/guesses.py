"""What we infer from one conversation's replies and failures. It reaches only the requests that go on with it."""

from typing import Any, NamedTuple, Self

import msgspec

GUESS_LIFETIME_S = 600


class Plateau(NamedTuple):
    """Where the provider's count last kept pace with ours."""

    ours: int = 0
    theirs: int = 0
    ratio: float = 0
    has_risen: bool = False


class Guesses(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    ratio: float = 1.0  # the provider's tokens for one of ours
    unconfirmed_ratio: float | None = None
    measured_script: int | None = None
    usage_is_odd: bool = False
    quirks: frozenset[str] = frozenset()
    # These five hold until `expires_at`.
    budget: int | None = None
    ceiling: int | None = None
    max_bytes: int | None = None
    max_media: int | None = None
    truncates_at: int | None = None
    expires_at: float = 0

    def but(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)

    def without_limits(self) -> Self:
        return self.but(budget=None, ceiling=None, max_bytes=None, max_media=None, truncates_at=None, expires_at=0)
