"""One upstream call for the client's reply: send it, check what comes back, and deliver that."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from contextkeel.effects import Head, LinkError, Read, Send, Steps
from contextkeel.exchange import tracing
from contextkeel.exchange.downstream import Downstream
from contextkeel.exchange.learning import Learning
from contextkeel.exchange.prepare import Outgoing
from contextkeel.exchange.reading import LARGEST_REPLY_BYTES, StreamWatch, read_body, read_refusal
from contextkeel.exchange.routes import Route
from contextkeel.exchange.services import Services
from contextkeel.formats.reply import ModelReply, Stop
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
    is_as_prepared: bool  # it does not ask the model to go on, or to correct itself
    needs_answer: bool
    on_reply: Callable[[int | None], Steps[None]]  # given the input tokens, where they can be compared with ours

    def run(self) -> Steps[FailedAttempt | None]:
        """Gives None once the client has its whole reply."""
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

    def _whole(self, head: Head, timeout_s: float | None) -> Steps[FailedAttempt | None]:
        body = yield from read_body(LARGEST_REPLY_BYTES, timeout_s)
        reply = self.route.format.parse_reply(body)
        if reply.stop is Stop.FAILED and self.learning:
            return refusal(head, body)
        self._report_usage(reply)
        if failed := self._truncation(reply) or self._flaw(reply):
            return failed
        if has_unfinished_call(reply):
            self.downstream.note("call_dropped", self.route.target)
            body = dumps(self.route.format.without_calls(loads(body)))
        yield from self._accept(reply)
        yield self.downstream.respond(head, self.route, body)
        return None

    def _stream(self, relay: Relay, head: Head, deadline: float) -> Steps[FailedAttempt | None]:
        stall_s = self.retries.stall_s
        watch = StreamWatch(relay=relay, head=head, now=self.services.clock.now, deadline=deadline, stall_s=stall_s)
        try:
            failed = yield from self._relay_until_end(relay, watch)
        finally:
            self.retries.credit(watch.streaming_s)
            self._report_usage(reply := relay.reply)
        if failed := failed or self._flaw(reply):
            return failed
        if has_unfinished_call(reply):
            self.downstream.note("call_dropped", self.route.target)
            relay.drop_calls()
        if relay.broken_id:
            self.services.joined_ids.put((self.route.target.tenant, relay.broken_id), reply.id)
        yield from self._accept(reply)  # before the end marker, at which a client may hang up
        yield from self._deliver(relay, head)
        with suppress(LinkError):  # a connection goes back to the pool only once its body has been read to the end
            yield Read(_DRAIN_TIMEOUT_S)
        return None

    def _relay_until_end(self, relay: Relay, watch: StreamWatch) -> Steps[FailedAttempt | None]:
        while True:
            failed = yield from watch.advance()
            if not (failed or self.downstream.has_head) and (relay.ended or relay.has_ready):
                failed = self._truncation(relay.reply)
            if failed or relay.ended:
                return failed
            if not self.downstream.has_head:
                yield from self._deliver(relay, watch.head)
            elif events := relay.take_ready():
                yield events

    def _deliver(self, relay: Relay, head: Head) -> Steps[None]:
        if events := relay.take_ready():
            if not self.downstream.has_head:
                yield self.downstream.respond(head, self.route, None)
            yield events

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

    def _accept(self, reply: ModelReply) -> Steps[None]:
        tracing.note_success(reply, self.downstream.attempts)
        yield from self.on_reply(self._comparable_input(reply))
