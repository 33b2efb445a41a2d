"""What the proxy did over its whole life, for a closing summary."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Lock

from contextkeel.events import Event
from contextkeel.exchange.request import ClientRequest
from contextkeel.jsonio import loads
from contextkeel.keel import Keel

_RECOVERIES = (
    *("retry", "continue", "shrink", "lower_output_cap", "adapt", "repair"),
    *("short_system", "minimal", "call_dropped", "fallback"),
)


class Activity:
    def __init__(self) -> None:
        self.requests = 0
        self.saved_tokens = 0  # complete after `close`
        self._events: Counter[str] = Counter()
        self._lock = Lock()
        self._meter = Keel(budget=10**9, summarizer=None)
        self._background = ThreadPoolExecutor(1)

    @property
    def cuts(self) -> int:
        return self._events["cut"]

    @property
    def recoveries(self) -> int:
        return sum(self._events[kind] for kind in _RECOVERIES)

    @property
    def failures(self) -> int:
        return self._events["gave_up"]

    @property
    def trace_failed(self) -> bool:
        return bool(self._events["trace_failed"])

    def note_event(self, event: Event) -> None:
        with self._lock:
            self._events[event.kind] += 1

    @contextmanager
    def watching(self, asked: ClientRequest) -> Iterator[Callable[[bytes], None]]:
        """Gives a function to be told each body that is accepted for `call`, calls for notes included."""
        self.requests += 1
        sent: set[bytes] = set()  # the client would have repeated a failed request too
        try:
            yield sent.add
        finally:
            if sent - {asked.body}:
                self._background.submit(self._compare, asked, sent)

    def close(self) -> None:
        self._background.shutdown()

    def _compare(self, asked: ClientRequest, sent: set[bytes]) -> None:
        def tokens(body: bytes) -> int:
            return self._meter.fit(loads(body), format=asked.format.name).report.tokens_before

        self.saved_tokens += tokens(asked.body) - sum(map(tokens, sent))
