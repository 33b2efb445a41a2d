"""One upstream call for the client's reply: send it, check what comes back, and deliver that."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from contextkeel.effects import Head, LinkError, Read, Send, Steps
from contextkeel.exchange import otel
from contextkeel.exchange.downstream import Downstream
from contextkeel.exchange.learning import Learning
from contextkeel.exchange.prepare import Outgoing
from contextkeel.exchange.reading import LARGEST_REPLY_BYTES, StreamWatch, read_body, read_refusal
from contextkeel.exchange.recall_rounds import RecallRounds
from contextkeel.exchange.routes import Route
from contextkeel.exchange.services import Services
from contextkeel.formats.reply import Dropped, ModelReply, Stop
from contextkeel.jsonio import dumps, loads
from contextkeel.recovery.checks import flaw_in, has_unfinished_call
from contextkeel.recovery.failed_attempt import FailedAttempt, Flaw, broken_link, flawed, refusal, truncated
from contextkeel.recovery.retry_budget import RetryBudget
from contextkeel.streaming.relay import Relay
from contextkeel.streaming.seam import Unjoinable

_DRAIN_TIMEOUT_S = 1.0


@dataclass(slots=True, kw_only=True)
class Attempt:
    services: Services
    downstream: Downstream
    route: Route
    retries: RetryBudget
    outgoing: Outgoing
    send: Send
    learning: Learning | None  # None for a request that we cannot read
    recalls: RecallRounds | None
    is_as_prepared: bool  # it does not ask the model to go on, or to correct itself
    needs_answer: bool
    on_reply: Callable[[int | None], Steps[None]]  # given the input tokens, where they can be compared with ours

    def run(self) -> Steps[FailedAttempt | ModelReply | None]:
        """Gives None once the client has its whole reply, and the model's where that only asks to recall."""
        head: Head | None = None
        began, timeout_s = self.services.clock.now(), self.send.timeout_s
        try:
            head = yield self.send
            assert head is not None
            if head.status >= 300:
                return (yield from read_refusal(head, timeout_s))
            if self.downstream.relay and timeout_s:
                return (yield from self._stream(self.downstream.relay, head, began + timeout_s))
            return (yield from self._whole(head, timeout_s))
        except LinkError as error:
            return broken_link(error, head)
        except Unjoinable:
            return flawed(Flaw.UNJOINABLE, "the model's next reply did not go on from the text already delivered")

    def _whole(self, head: Head, timeout_s: float | None) -> Steps[FailedAttempt | ModelReply | None]:
        body = yield from read_body(LARGEST_REPLY_BYTES, timeout_s)
        reply = self.route.format.parse_reply(body)
        if reply.stop is Stop.FAILED and self.learning:
            return refusal(head, body)
        self._report_usage(reply)
        if failed := self._truncation(reply) or self._flaw(reply):
            return failed
        if self._only_recalls(reply):
            return reply
        if (dropped := self._calls_to_drop(reply)).positions:
            body = dumps(self.route.format.without_calls(loads(body), dropped))
        if said := self.recalls.said if self.recalls else "":
            body = dumps(self.route.format.opening_with(loads(body), said))
        yield from self._accept(reply, said)
        yield self.downstream.respond(head, self.route, body)
        return None

    def _stream(self, relay: Relay, head: Head, deadline: float) -> Steps[FailedAttempt | ModelReply | None]:
        stall_s = self.retries.stall_s
        watch = StreamWatch(relay=relay, head=head, now=self.services.clock.now, deadline=deadline, stall_s=stall_s)
        try:
            failed = yield from self._relay_until_end(relay, watch)
        finally:
            self.retries.credit(watch.streaming_s)
            self._report_usage(reply := relay.reply)
        if failed := failed or self._flaw(reply):
            return failed
        if self._only_recalls(reply):
            yield from self._deliver(relay.end_round(), head)
            yield from _drain()
            return reply
        if (dropped := self._calls_to_drop(reply)).positions:
            relay.drop_calls(dropped)
        if relay.broken_id:
            self.services.joined_ids.put((self.route.target.tenant, relay.broken_id), reply.id)
        yield from self._accept(reply, relay.earlier_text)  # before the end marker, at which a client may hang up
        yield from self._deliver(relay.take_ready(), head)
        yield from _drain()
        return None

    def _relay_until_end(self, relay: Relay, watch: StreamWatch) -> Steps[FailedAttempt | None]:
        while True:
            failed = yield from watch.advance()
            if not (failed or self.downstream.has_head) and (relay.ended or relay.has_ready):
                failed = self._truncation(relay.reply)
            if failed or relay.ended:
                return failed
            if not self.downstream.has_head:
                yield from self._deliver(relay.take_ready(), watch.head)
            elif events := relay.take_ready():
                yield events

    def _deliver(self, events: bytes, head: Head) -> Steps[None]:
        if events:
            if not self.downstream.has_head:
                yield self.downstream.respond(head, self.route, None)
            yield events

    def _only_recalls(self, reply: ModelReply) -> bool:
        ours = self.recalls.ours(reply, self.outgoing).positions if self.recalls else ()
        return 0 < len(ours) == len(reply.calls) and not reply.was_interrupted

    def _calls_to_drop(self, reply: ModelReply) -> Dropped:
        if has_unfinished_call(reply):
            self.downstream.note("call_dropped", self.route.target)
            return Dropped(range(len(reply.calls)), [call.name for call in reply.calls])
        return self.recalls.ours(reply, self.outgoing) if self.recalls else Dropped((), ())

    def _flaw(self, reply: ModelReply) -> FailedAttempt | None:
        needs_answer = self.needs_answer and not self.downstream.has_head
        return flaw_in(reply, view_has_markers=self.outgoing.is_cut, needs_answer=needs_answer)

    def _truncation(self, reply: ModelReply) -> FailedAttempt | None:
        """Also where the view was cut for a truncation that there never was."""
        learning, read = self.learning, self._comparable_input(reply)
        if (
            learning
            and read
            and (learning.shows_truncation(self.outgoing, read) or learning.disproves_truncation(self.outgoing, read))
        ):
            return truncated(read, self.outgoing.counts.total)
        return None

    def _comparable_input(self, reply: ModelReply) -> int | None:
        is_comparable = self.is_as_prepared and self.learning and self.learning.usage_is_comparable
        return reply.usage.input_tokens if reply.usage and is_comparable else None

    def _report_usage(self, reply: ModelReply) -> None:
        self.services.report_usage(self.route.target, "reply", reply.usage, self.outgoing.counts.total or None)

    def _accept(self, reply: ModelReply, earlier_text: str) -> Steps[None]:
        if self.recalls and self.is_as_prepared:
            yield from self.recalls.keep(reply, self.outgoing, earlier_text)
        otel.note_success(reply, self.downstream.attempts)
        yield from self.on_reply(self._comparable_input(reply))


def _drain() -> Steps[None]:
    """A connection goes back to the pool only once its body has been read to the end."""
    with suppress(LinkError):
        yield Read(_DRAIN_TIMEOUT_S)
