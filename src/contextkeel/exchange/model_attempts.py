"""All the attempts at one model: prepare the request, send it, and decide what each kind of failure calls for."""

import re
from dataclasses import replace
from functools import partial

from contextkeel.compaction.conversation import Conversation
from contextkeel.effects import Close, Steps, Work
from contextkeel.errors import InvalidRequest
from contextkeel.events import Target
from contextkeel.exchange import otel
from contextkeel.exchange.attempt import Attempt
from contextkeel.exchange.downstream import Downstream
from contextkeel.exchange.learning import Learning
from contextkeel.exchange.loaded_window import LoadedWindowLookUp
from contextkeel.exchange.prepare import Outgoing, Preparer
from contextkeel.exchange.recall_rounds import RecallRounds
from contextkeel.exchange.resizing import Resizing
from contextkeel.exchange.routes import Route
from contextkeel.exchange.services import Services
from contextkeel.exchange.side_calls import SideCalls
from contextkeel.exchange.window_look_up import WindowLookUp
from contextkeel.formats.base import VALID_ARGUMENTS
from contextkeel.formats.reply import ModelReply
from contextkeel.jsonio import Json
from contextkeel.profiles.limits import least
from contextkeel.profiles.profile import Fact
from contextkeel.recovery.checks import MARKER_CORRECTION
from contextkeel.recovery.failed_attempt import TRUNCATION_ADVICE, FailedAttempt, Flaw, flawed
from contextkeel.recovery.failure import TOO_LARGE, TRANSIENT, Failure, Kind
from contextkeel.recovery.retry_budget import RetryBudget
from contextkeel.streaming.continuation import Continuation

OFF_LOOP_BYTES = 200_000
"""A larger body is parsed and counted away from the event loop."""
_MOST_MENDS = 9
_MOST_FLAWED_REPLIES = 2
_MALFORMED = (Kind.INVALID_HISTORY, Kind.BAD_REQUEST)
_NAMES_PARSING = re.compile(r"(?i)json|pars|argument|expecting")


class ModelAttempts:
    def __init__(self, services: Services, downstream: Downstream, route: Route, retries: RetryBudget, request: Json):
        self._services, self._downstream, self._route, self._retries = services, downstream, route, retries
        self._format, self._asked = route.format, request
        request = self._format.rechained(request, lambda id: services.joined_ids.get((route.target.tenant, id)))
        self._request = self._format.with_model(request, route.target.model) if route.fallback else request
        asked_window = self._format.window_asked(request)
        self._given_window = (
            least(route.fallback.window, asked_window) if route.fallback else asked_window or services.settings.window
        )
        self._continuation = Continuation(self._format, downstream.relay, route.host) if downstream.relay else None
        self._preparer: Preparer | None = None  # None for a request that we cannot read
        self._failures: list[FailedAttempt] = []
        self._mends = 0
        self.profile = services.profiles.profile(route.target, self._given_window)
        self.may_resend = True

    def run(self) -> Steps[FailedAttempt | None]:
        """Gives None once the client has its reply, or else the first real cause."""
        outgoing = yield from self._first_request()
        while outgoing:
            failed = yield from self._attempt(outgoing)
            if failed is None:
                return None
            yield Close()
            if isinstance(failed, ModelReply):
                outgoing = yield from self._after_recall(failed, outgoing)
                continue
            self._failures.append(failed)
            self.may_resend = self._is_safe_to_resend(failed, outgoing)
            outgoing = (yield from self._next_request(failed, outgoing)) if self.may_resend else None
        if self._preparer:
            yield from self._preparer.known.save_profile()
        return self._cause()

    def _first_request(self) -> Steps[Outgoing | None]:
        services, route = self._services, self._route
        if (conversation := (yield from self._read())) is None:
            return Outgoing(request=self._request)
        if not route.fallback:
            services.last_targets.put(Target(route.target.tenant, model=route.target.model), route.target)
        side_calls = SideCalls(services, route, self._given_window)
        self._preparer = preparer = Preparer(
            services, conversation, self._given_window, self._note, side_calls.ask_for_notes
        )
        preparer.quirks = route.quirks
        preparer.waits_until = min(preparer.waits_until, self._retries.waits_until)
        yield from preparer.gather()
        self._learning = Learning(services, preparer)
        self._resizing = Resizing(preparer, self._learning)
        self._recalls = RecallRounds(services, preparer)
        look_up = LoadedWindowLookUp if self._format.drops_input else WindowLookUp
        self._side_calls = side_calls
        self._look_up = look_up(preparer, self._learning, route, side_calls, services.settings.budget)
        yield from self._look_up.before_sending()
        return (yield from preparer.prepare())

    def _read(self) -> Steps[Conversation | None]:
        """None for a request that we cannot read. The provider will say what is wrong with it."""
        reading = partial(self._services.fitter.read, self._request, self._format, self._route.target)
        try:
            return (yield Work(reading)) if len(self._downstream.asked.body) > OFF_LOOP_BYTES else reading()
        except InvalidRequest:
            return None
        except Exception as error:
            self._services.events.degraded(self._route.target, "reading", error)
            return None

    def _attempt(self, outgoing: Outgoing) -> Steps[FailedAttempt | ModelReply | None]:
        downstream, preparer, request = self._downstream, self._preparer, outgoing.request
        if self._continuation:
            request = self._continuation.next_request(request)
        if request is outgoing.request and self._count(Flaw.COPIED_MARKER):
            request = self._format.continued(request, "", MARKER_CORRECTION)
        if outgoing.is_cut:
            downstream.actions["cut"] = None
        downstream.attempts += 1
        is_as_prepared = request is outgoing.request
        if preparer and self._side_calls.forbids_dropping:
            request = self._format.without_dropping(request)
        send = self._route.post(
            request,
            self._retries.first_token_s if downstream.relay else self._retries.timeout_s,
            body=downstream.asked.body if request is self._asked else None,
            is_first=downstream.attempts == 1,
        )
        attempt = Attempt(
            services=self._services,
            downstream=downstream,
            route=self._route,
            retries=self._retries,
            outgoing=outgoing,
            send=send,
            learning=self._learning if preparer else None,
            recalls=self._recalls if preparer else None,
            is_as_prepared=is_as_prepared,
            needs_answer=bool(preparer and preparer.conversation.ends_on_question and outgoing.cap != 1),
            on_reply=partial(self._learn, outgoing, len(send.body)),
        )
        return otel.of_attempt(attempt.run(), downstream.attempts, self._route.target)

    def _after_recall(self, reply: ModelReply, outgoing: Outgoing) -> Steps[Outgoing | None]:
        if self._recalls.is_withdrawn:
            self._failures.append(flawed(Flaw.ENDLESS_RECALL, "the model kept calling recall instead of answering"))
            return None
        if self._downstream.relay:  # whatever became of the last stream, the next one starts a reply of its own
            self._continuation = Continuation(self._format, self._downstream.relay, self._route.host)
        return (yield from self._recalls.next_request(reply, outgoing, self._retries.start_another_round()))

    def _learn(self, outgoing: Outgoing, size_bytes: int, reported: int | None) -> Steps[None]:
        if self._preparer:
            yield from self._learning.from_reply(outgoing, size_bytes, reported)
            yield from self._look_up.after_reply()
            yield from self._preparer.look_ahead(outgoing)

    def _is_safe_to_resend(self, failed: FailedAttempt, outgoing: Outgoing) -> bool:
        if not self._preparer:  # so nothing shows that it is harmless, or how to go on with its reply
            return failed.did_nothing
        if self._continuation and not self._continuation.is_possible(outgoing.request):
            return False
        relay = self._downstream.relay
        refused_in_stream = failed.kind in TOO_LARGE and relay is not None and not relay.progress
        return failed.did_nothing or refused_in_stream or not self._format.acts_on_server(outgoing.request)

    def _next_request(self, failed: FailedAttempt, outgoing: Outgoing) -> Steps[Outgoing | None]:
        continuation, failure = self._continuation, failed.failure
        if continuation and continuation.is_under_way and (failed.flaw is Flaw.UNJOINABLE or failed.kind in _MALFORMED):
            self.may_resend = continuation.try_another_way()
            return outgoing if self.may_resend else None
        if failed.kind in TRANSIENT:
            return (yield from self._after_waiting(failed, outgoing))
        self._mends += 1
        if self._mends > _MOST_MENDS or not self._preparer:
            return None
        if failed.kind is Kind.OUTPUT_BUDGET or (failed.kind is Kind.QUOTA and failure.max_output):
            return (yield from self._resizing.with_room_for_output(failed, outgoing))
        if failed.kind is Kind.CONTEXT_OVERFLOW:
            yield from self._look_up.after_overflow()
        if failed.kind in TOO_LARGE or failure.max_media or failure.max_messages:
            return (yield from self._resizing.smaller(failed, outgoing))
        return (yield from self._resizing.in_another_form(failed, outgoing)) if failed.kind in _MALFORMED else None

    def _after_waiting(self, failed: FailedAttempt, outgoing: Outgoing) -> Steps[Outgoing | None]:
        may_be_ours = self._preparer and failed.status == 500 and _NAMES_PARSING.search(failed.message)
        if may_be_ours and (adapted := self._resizing.adapted(VALID_ARGUMENTS, outgoing)):
            return adapted
        wait_s = self._retries.wait_after(failed)
        if wait_s is None or self._count(Flaw.HALF_A_CALL, Flaw.COPIED_MARKER, Flaw.EMPTY) > _MOST_FLAWED_REPLIES:
            return None
        self._note("retry", cause=failed.cause, attempt=self._downstream.attempts, wait_s=round(wait_s, 2))
        if (relay := self._downstream.relay) and relay.started:
            self._note("continue", delivered_characters=len(relay.text))
        if wait_s:
            yield from self._services.clock.pause(wait_s)
        if self._preparer and len(self._failures) > 1 and all(map(_is_reset, self._failures[-2:])):
            return (yield from self._resizing.lighter_after_resets(outgoing))
        return outgoing

    def _note(self, action: str, **data: object) -> None:
        self._downstream.note(action, self._route.target, **data)

    def _count(self, *flaws: Flaw) -> int:
        return sum(failed.flaw in flaws for failed in self._failures)

    def _cause(self) -> FailedAttempt:
        """The first failure of the sort that ended these attempts. Failures that were mended are not the cause."""
        too_large = self._preparer and self._preparer.cannot_fit
        if not self._failures:
            advice = f" {TRUNCATION_ADVICE}" if self.profile.get(Fact.DROPS_INPUT) else ""
            return FailedAttempt(failure=Failure(kind=Kind.CONTEXT_OVERFLOW), message=f"{too_large}{advice}")
        sort = _sort(self._failures[-1])
        cause = next(failed for failed in self._failures if _sort(failed) == sort)
        if (last := self._failures[-1]).flaw is Flaw.UNJOINABLE and last is not cause:
            return replace(cause, message=f"{cause.message}; then {last.message}")
        if too_large and sort is TOO_LARGE:
            return replace(cause, message=f"{cause.message} {too_large}", amended=True)
        return cause


def _sort(failed: FailedAttempt) -> frozenset[Kind]:
    return next((sort for sort in (TRANSIENT, TOO_LARGE) if failed.kind in sort), frozenset({failed.kind}))


def _is_reset(failed: FailedAttempt) -> bool:
    return failed.kind is Kind.CONNECTION and failed.head is None and bool(failed.link and failed.link.connected)
