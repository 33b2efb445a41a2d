"""What all the exchanges of one `Keel` share."""

import logging
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from contextkeel.compaction.fitter import Fitter
from contextkeel.events import Events, Target
from contextkeel.formats.reply import Usage
from contextkeel.memo import Memo
from contextkeel.profiles.store import ProfileStore
from contextkeel.recovery.clock import Clock
from contextkeel.settings import Settings

if TYPE_CHECKING:
    from contextkeel.traces.recorder import Trace


@dataclass(frozen=True, slots=True, kw_only=True)
class Services:
    settings: Settings
    fitter: Fitter
    profiles: ProfileStore
    events: Events
    clock: Clock
    trace: "Trace | None" = None
    last_targets: Memo[Target, Target] = field(default_factory=lambda: Memo(4000))  # where `fit` takes a request to go
    side_call_quirks: Memo[Target, frozenset[str]] = field(default_factory=lambda: Memo(4000))
    # By tenant and the id that the client has: the id under which the provider stored the end of a joined reply.
    joined_ids: Memo[tuple[str, str], str] = field(default_factory=lambda: Memo(20_000))

    def report_usage(self, target: Target, purpose: str, usage: Usage | None, estimate: int | None) -> None:
        """Where the provider gave no figures, the input is our estimate."""
        figures = usage._asdict() if usage else {"input_tokens": estimate, "output_tokens": None, "cached_tokens": None}
        self.events.emit("usage", target, logging.DEBUG, purpose=purpose, **figures, estimated=usage is None)
