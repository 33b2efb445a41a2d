"""Reads the body of the open upstream call, whole or as a stream."""

from collections.abc import Callable
from dataclasses import dataclass

from contextkeel.effects import Head, LinkError, Read, Steps
from contextkeel.recovery.failed_attempt import FailedAttempt, refusal
from contextkeel.streaming.relay import Relay

LARGEST_ERROR_BYTES = 1 << 20
LARGEST_REPLY_BYTES = 1 << 28


def read_body(limit_bytes: int, timeout_s: float | None = None) -> Steps[bytes]:
    """Stops reading once past the limit."""
    chunks, size = [], 0
    while size <= limit_bytes and (chunk := (yield Read(timeout_s))):
        chunks.append(chunk)
        size += len(chunk)
    return b"".join(chunks)


def read_refusal(head: Head, timeout_s: float | None) -> Steps[FailedAttempt]:
    try:
        body = yield from read_body(LARGEST_ERROR_BYTES, timeout_s)
    except LinkError:  # the status alone still tells what happened
        body = b""
    return refusal(head, body)


@dataclass(kw_only=True)
class StreamWatch:
    """Feeds one upstream stream to the relay. Only content puts off its deadline; pings do not."""

    relay: Relay
    head: Head
    now: Callable[[], float]
    deadline: float
    stall_s: float | None  # None for a deadline that nothing puts off
    streaming_s: float = 0
    _last_progress: float | None = None

    def advance(self) -> Steps[FailedAttempt | None]:
        """Take in what arrives next. Raises `LinkError` for a stream that breaks off or stalls."""
        relay, before = self.relay, self.relay.progress
        try:
            if (left_s := self.deadline - self.now()) <= 0:
                raise LinkError("the stream stalled: the upstream sent no content in time", timed_out=True)
            chunk = yield Read(left_s)
        except LinkError:
            relay.feed_end()
            if relay.ended:
                return None
            raise
        if not chunk:
            return self._at_end()
        relay.feed(chunk)
        if relay.progress != before:
            self._note_progress()
        return refusal(self.head, relay.error) if relay.error is not None else None

    def _note_progress(self) -> None:
        now = self.now()
        self.streaming_s += now - (self._last_progress or now)
        self._last_progress = now
        if self.stall_s is not None:
            self.deadline = now + self.stall_s

    def _at_end(self) -> FailedAttempt | None:
        self.relay.feed_end()
        if self.relay.ended:
            return None
        rest = self.relay.unframed.strip()
        if rest.startswith((b"{", b"[")) and not self.relay.reply.is_unfinished:  # a plain body in place of a stream
            self.relay.feed_whole(rest)
            return None if self.relay.ended else refusal(self.head, rest)
        raise LinkError("the stream ended before its end marker")
