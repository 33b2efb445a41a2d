"""How often and how long to wait for a provider."""

import math
import random
from dataclasses import replace
from typing import Any

from contextkeel.recovery.clock import Clock
from contextkeel.recovery.failed_attempt import FailedAttempt
from contextkeel.recovery.failure import Kind
from contextkeel.settings import Retry

_LONGEST_BACKOFF_S = 30
_LONGEST_WAIT_BEFORE_A_FALLBACK_S = 60
_SHORTEST_TIMEOUT_S = 1.0
_ASSUMED_TIMEOUT_S = 30
_DEFAULT = Retry()
_jitter = random.Random()  # our own, so that a program's seeded sequence is not disturbed


class RetryBudget:
    """One request's budget. Each model gets `attempts`, and an equal share of the time that is left."""

    def __init__(
        self, retry: Retry, clock: Clock, client_timeout_s: float | None, stated_timeout_s: float | None
    ) -> None:
        # A request can wait so long before it is sent, and still be answered in time.
        self.waits_until = (
            clock.now() + min(retry.deadline_s, client_timeout_s or stated_timeout_s or _ASSUMED_TIMEOUT_S) / 2
        )
        if client_timeout_s and _DEFAULT.first_token_s < client_timeout_s < math.inf:
            # The user expects a slow model, and our defaults must not overrule them.
            slow = {
                "first_token_s": client_timeout_s,
                "stall_s": client_timeout_s,
                "deadline_s": 1.5 * client_timeout_s,
            }
            unset: dict[str, Any] = {
                name: s for name, s in slow.items() if getattr(retry, name) == getattr(_DEFAULT, name)
            }
            retry = replace(retry, **unset)
        self._retry, self._clock = retry, clock
        self.stall_s = min(retry.stall_s, retry.deadline_s, client_timeout_s or retry.stall_s)
        self._first_timeout_s = None if client_timeout_s else min(retry.first_token_s, retry.deadline_s)
        if client_timeout_s and retry.deadline_s < client_timeout_s and retry.deadline_s != _DEFAULT.deadline_s:
            self._first_timeout_s = retry.deadline_s
        self._deadline = clock.now() + retry.deadline_s

    def turn_to_model(self, *, models_after: int, known_down: bool) -> None:
        now = self._clock.now()
        self._has_fallback = models_after > 0
        self._attempts = 1 if known_down and self._has_fallback else self._retry.attempts
        self._share_ends = now + (self._deadline - now) / (models_after + 1)
        self._failures = self._backoffs = self._read_timeouts = 0
        self._reconnected = self._is_later_round = False

    def start_another_round(self) -> bool:
        """A call after a recall has the time that is left. False once that is nearly gone."""
        self._is_later_round = True
        return self._deadline - self._clock.now() > self._retry.deadline_s / 5

    def credit(self, seconds: float) -> None:
        """Time in which a reply was arriving is not time lost to failures."""
        self._deadline += seconds
        self._share_ends += seconds

    @property
    def timeout_s(self) -> float | None:
        """A first attempt has the client's timeout, or the user's shorter deadline. A retry has the time left."""
        if not (self._failures or self._is_later_round):
            return self._first_timeout_s
        return min(self._first_timeout_s or math.inf, max(_SHORTEST_TIMEOUT_S, self._deadline - self._clock.now()))

    @property
    def first_token_s(self) -> float:
        return min(self._retry.first_token_s, self.timeout_s or self._retry.deadline_s)

    def wait_after(self, failed: FailedAttempt) -> float | None:
        """Seconds until the next attempt at this model, or None if there is to be none."""
        link = failed.link
        self._failures += 1
        self._read_timeouts += bool(link and link.timed_out and link.connected)  # each may have been billed
        told_not_to = failed.head and failed.head.header("x-should-retry") == "false"
        if self._failures >= self._attempts or self._read_timeouts > 1 or told_not_to:
            return None
        wait = self._wait(failed)
        too_long = self._has_fallback and wait > _LONGEST_WAIT_BEFORE_A_FALLBACK_S
        return None if too_long or self._clock.now() + wait > self._share_ends else wait

    def _wait(self, failed: FailedAttempt) -> float:
        if failed.flaw:
            return 0
        if failed.kind is Kind.CONNECTION and failed.link and failed.link.connected and not self._reconnected:
            self._reconnected = True  # most often a pooled connection that had gone stale
            return 0
        if stated := failed.failure.retry_after:
            return stated + _jitter.uniform(0, min(1, stated / 10))
        self._backoffs += 1
        return min(_LONGEST_BACKOFF_S, 2.0 ** min(self._backoffs - 1, 5)) * _jitter.uniform(0.75, 1)
