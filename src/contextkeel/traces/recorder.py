"""Watches the effects and events of one request. On the request's own path it only takes notes in memory."""

import secrets
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import Any, TypeVar

from contextkeel.effects import Background, Effect, Head, Respond, Send, Steps, Work
from contextkeel.events import Event, Events, Target, recording
from contextkeel.formats import Format
from contextkeel.jsonio import Json
from contextkeel.traces.appender import Unwritten, UnwrittenTurn
from contextkeel.traces.folder import checked_limit, folder_at
from contextkeel.traces.keys import SHORTEST_KEY, keys_in_settings
from contextkeel.traces.stored import Answered, Came, Ended, Lineage, Sent
from contextkeel.traces.writer import writer_for

T = TypeVar("T")
_MARK_DIGITS = 12


class Trace:
    """Where one `Keel` records its requests."""

    def __init__(self, folder: object, max_bytes: int, events: Events, own_keys: Iterable[str]) -> None:
        self.writer = writer_for(folder_at(folder))
        self._max_bytes, self._events = checked_limit(max_bytes), events
        self._own_keys = [key for key in own_keys if len(key) >= SHORTEST_KEY]

    def begin(
        self, format: Format, request: Json, body: bytes, target: Target, url: str, headers: Mapping[str, str]
    ) -> "Recorder":
        turn = UnwrittenTurn(secrets.token_bytes(6), target, self._events, self._max_bytes, set(self._own_keys))
        came = Came(time.time(), format.name, url, "", b"", False)
        turn.notes.append(Unwritten(came, body, headers, keys_in_settings(format.with_history(request, []))))
        return Recorder(turn, self)

    def note_history(self, keys: Sequence[str], roles: Sequence[str], setting: object) -> None:
        """`keys[n]` stands for the first `n` messages of the request that is being recorded."""
        if isinstance(recorder := recording.get(), Recorder) and recorder.trace is self:
            recorder.note_history(keys, roles, setting)


class Recorder:
    def __init__(self, turn: UnwrittenTurn, trace: Trace) -> None:
        self.trace, self._turn = trace, turn
        self._status: int | None = None
        self._has_history = False

    def __call__(self, event: Event) -> None:
        if event.tenant == self._turn.target.tenant:  # the user's own summariser may serve others meanwhile
            self._turn.notes.append(event)

    def note_history(self, keys: Sequence[str], roles: Sequence[str], setting: object) -> None:
        if not self._has_history:  # a fallback reads it again
            self._has_history = True
            self._turn.notes.append(_lineage(keys, roles, setting))

    def note_sent(self, purpose: str, url: str, headers: Mapping[str, str], body: bytes) -> float:
        sent = Sent(time.time(), purpose, url, b"", False)
        self._turn.notes.append(Unwritten(sent, body, headers))
        self.trace.writer.put(self._turn, len(body))
        return sent.time

    def watching(self, steps: Steps[T]) -> Steps[T]:
        try:
            return (yield from self._relayed(steps))
        finally:
            self._turn.notes.append(Ended(time.time(), self._status))
            self.trace.writer.put(self._turn, 0)
            self.trace.writer.wait_briefly()

    def _aside(self, steps: Steps[None]) -> Steps[None]:
        try:
            yield from self._relayed(steps)
        finally:
            self.trace.writer.put(self._turn, 0)

    def _relayed(self, steps: Steps[T]) -> Steps[T]:
        try:
            effect = self._listening(next, steps)
            while True:
                sent_at = isinstance(effect, Send) and self.note_sent(
                    effect.purpose, effect.url, effect.headers, effect.body
                )
                try:
                    value = yield self._seen(effect)
                except Exception as error:
                    effect = self._listening(steps.throw, error)
                else:
                    if sent_at and isinstance(value, Head):
                        self._turn.notes.append(Answered(sent_at, value.status))
                    effect = self._listening(steps.send, value)
        except StopIteration as finished:
            result: T = finished.value
            return result
        finally:
            self._listening(steps.close)

    def _seen(self, effect: Effect) -> Effect:
        if isinstance(effect, Respond):
            self._status = effect.status
        elif isinstance(effect, Background):
            return replace(effect, steps=self._aside(effect.steps))
        elif isinstance(effect, Work):
            return replace(effect, function=partial(self._listening, effect.function))
        return effect

    def _listening(self, function: Callable[..., Any], *arguments: object) -> Any:
        token = recording.set(self)
        try:
            return function(*arguments)
        finally:
            recording.reset(token)


def _lineage(keys: Sequence[str], roles: Sequence[str], setting: object) -> Lineage:
    def mark(messages: int) -> bytes:
        return bytes.fromhex(keys[messages][:_MARK_DIGITS])

    def skip_back(end: int, *skipped: str) -> int:
        while end and roles[end - 1] in skipped:
            end -= 1
        return end

    head = next((index for index, role in enumerate(roles) if role != "system"), len(roles))
    end = skip_back(len(roles), "system")  # some clients take a closing one away again
    reply = skip_back(skip_back(end, "user", "tool", "system"), "assistant", "system")
    length = max(0, end - head)
    doublings = [mark(head + 2**power) for power in range(length.bit_length())]
    return Lineage(length, mark(end), mark(reply), doublings, sha256(ascii(setting).encode()).digest()[:4])
