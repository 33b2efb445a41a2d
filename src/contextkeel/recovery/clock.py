"""Time, as an exchange sees it."""

import time

from contextkeel.effects import Sleep, Steps


class Clock:
    def now(self) -> float:
        return time.monotonic()

    def unix_time(self) -> float:
        return time.time()

    def pause(self, seconds: float) -> Steps[None]:
        yield Sleep(seconds)


class InstantClock(Clock):
    """For tests: a pause takes no time, but moves the clock and is noted in `pauses`."""

    def __init__(self) -> None:
        self.pauses: list[float] = []
        self._ahead_s = 0.0

    def now(self) -> float:
        return super().now() + self._ahead_s

    def unix_time(self) -> float:
        return super().unix_time() + self._ahead_s

    def advance(self, seconds: float) -> None:
        self._ahead_s += seconds

    def pause(self, seconds: float) -> Steps[None]:
        self.pauses.append(seconds)
        self.advance(seconds)
        yield Sleep(0)
