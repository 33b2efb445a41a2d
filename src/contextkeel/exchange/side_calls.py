"""Our own calls to the conversation's upstream."""

import re
from dataclasses import replace

from contextkeel.compaction.notes.checks import Answer
from contextkeel.effects import Close, Head, LinkError, Steps
from contextkeel.exchange import otel
from contextkeel.exchange.reading import StreamWatch, read_refusal
from contextkeel.exchange.routes import Route
from contextkeel.exchange.services import Services
from contextkeel.formats.base import FOREIGN_REASONING, VALID_ARGUMENTS
from contextkeel.formats.reply import ModelReply, Stop
from contextkeel.jsonio import Json
from contextkeel.recovery.error_text import error_text
from contextkeel.recovery.failed_attempt import FailedAttempt, broken_link
from contextkeel.recovery.failure import Kind
from contextkeel.streaming.relay import Relay

_MOST_FORMS = 6
_MOST_FAILURES = 6
_OF_ONE_CONVERSATION = (FOREIGN_REASONING, VALID_ARGUMENTS)
_ABOUT_THE_FORM = (Kind.BAD_REQUEST, Kind.INVALID_HISTORY, Kind.AUTH)  # on AWS, streaming needs its own permission
_LEAST_TIMEOUT_S = 0.01
_MOST_EVENTS_PER_TOKEN = 8
_NO_USAGE, _NO_STREAM = "no_stream_usage", "no_stream"
_STREAM_QUIRKS = {
    _NO_USAGE: re.compile(r"stream.options|include_usage"),
    _NO_STREAM: re.compile(r"\bstream(?!.options)|withresponsestream"),
}


class SideCalls:
    def __init__(self, services: Services, route: Route, given_window: int | None) -> None:
        self._services, self._route, self._format, self._given_window = services, route, route.format, given_window
        self._failures = 0
        self.forbids_dropping = False  # as for the client's request, since a server may reload when that changes

    def ask_for_notes(self, request: Json, timeout_s: float) -> Steps[Answer]:
        if self._failures >= _MOST_FAILURES:  # each of a request's cuts would otherwise try as many again
            return Answer(failure="gave_up")
        outcome = yield from self._ask(request, timeout_s, "notes")
        if isinstance(outcome, FailedAttempt):
            self._failures += 1
            return Answer(failure=outcome.kind.value, limit=outcome.failure.limit)
        failure = Kind.CONTENT_FILTER.value if outcome.stop is Stop.FILTERED else None
        return Answer(outcome.text, outcome.stop is Stop.CUT_OFF, called_tool=bool(outcome.calls), failure=failure)

    def count(self, like: Json, text: str, timeout_s: float) -> Steps[int]:
        """The server's own count of a request that holds `text` alone, or 0."""
        request = self._format.counting_request(self._format.with_model(like, self._route.target.model), text)
        outcome = yield from self._ask(request, timeout_s, "counting")
        return outcome.usage.input_tokens if isinstance(outcome, ModelReply) and outcome.usage else 0

    def _ask(self, request: Json, timeout_s: float, purpose: str) -> Steps[ModelReply | FailedAttempt]:
        """Streamed, so that no idle limit ends it. A server that names what it dislikes is never asked so again."""
        format, services = self._format, self._services
        route = self._route.for_model(format.model(request) or self._route.target.model)
        known = route.quirks | services.profiles.profile(route.target, self._given_window).quirks
        learned = services.side_call_quirks.get(route.target) or frozenset()
        deadline = services.clock.now() + timeout_s
        if self.forbids_dropping or route is not self._route:  # nothing is known of another model's window
            request = format.without_dropping(request)
        with otel.of_side_call(format, request, route.target, purpose):
            for _ in range(_MOST_FORMS):
                adapted = format.adapted(request, known | learned) if known | learned else request
                if _NO_STREAM not in learned:
                    adapted = format.streamed(adapted, with_usage=_NO_USAGE not in learned)
                outcome = yield from self._send(adapted, route, deadline, purpose)
                if isinstance(outcome, ModelReply):
                    services.side_call_quirks.put(route.target, learned.difference(_OF_ONE_CONVERSATION))
                    services.report_usage(route.target, purpose, outcome.usage, estimate=None)
                    break
                error = error_text(outcome.body) if outcome.kind in _ABOUT_THE_FORM else ""
                named = [quirk for quirk, words in _STREAM_QUIRKS.items() if words.search(error)][:1]
                if not (new := {*named, *filter(None, [format.quirk_named_by(error)])} - known - learned):
                    break
                learned |= new
        return outcome

    def _send(self, request: Json, route: Route, deadline: float, purpose: str) -> Steps[ModelReply | FailedAttempt]:
        relay, now = Relay(self._format, request, buffered=True), self._services.clock.now
        try:
            head: Head = yield replace(
                route.post(request, max(deadline - now(), _LEAST_TIMEOUT_S)), outlasts_client=True, purpose=purpose
            )
            if head.status >= 300:
                outcome: ModelReply | FailedAttempt = yield from read_refusal(
                    head, max(deadline - now(), _LEAST_TIMEOUT_S)
                )
            else:
                watch = StreamWatch(relay=relay, head=head, now=now, deadline=deadline, stall_s=None)
                outcome = yield from _read_to_end(watch, self._format.output_cap(request) or 0)
        except LinkError as error:
            outcome = broken_link(error, None)
        yield Close()
        return outcome


def _read_to_end(watch: StreamWatch, cap: int) -> Steps[ModelReply | FailedAttempt]:
    relay = watch.relay
    while not relay.ended:
        if failed := (yield from watch.advance()):
            return failed
        if not relay.ended and relay.progress > _MOST_EVENTS_PER_TOKEN * cap + 8:  # the server ignores the cap
            return ModelReply(text=relay.reply.text, stop=Stop.CUT_OFF)
    return relay.reply
