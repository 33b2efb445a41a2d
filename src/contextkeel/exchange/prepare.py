"""From a client's request to the one that goes to one model. `Keel.fit` and every exchange share it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.fitted import Fitted
from contextkeel.compaction.limits import Limits
from contextkeel.compaction.notes.summariser import AskModel
from contextkeel.effects import Steps
from contextkeel.errors import CannotFit
from contextkeel.exchange import otel
from contextkeel.exchange.services import Services
from contextkeel.jsonio import Json
from contextkeel.profiles.calibration import Counts
from contextkeel.profiles.catalogue import likely_window
from contextkeel.profiles.limits import Bounds, bounds, cap_within, least
from contextkeel.profiles.profile import Fact
from contextkeel.profiles.store import Knowledge, Lineage

_TINY_TOKENS, _LARGE_TOKENS = 400, 1500
_FRESH_FOR_S = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class Outgoing:
    request: Json
    fitted: Fitted | None = None  # None for a request that we cannot read
    counts: Counts = Counts()  # noqa: RUF009
    ratio: float = 1
    cap: int = 0
    is_cut: bool = False

    @property
    def their_tokens(self) -> int:
        return round(self.counts.total * self.ratio)


class Preparer:
    """Prepares a request as often as a model refuses it. `note` is told of each step of recovery."""

    def __init__(
        self,
        services: Services,
        conversation: Conversation,
        given_window: int | None,
        note: Callable[..., None],
        ask: AskModel | None = None,
    ) -> None:
        self._services, self.conversation, self.given_window = services, conversation, given_window
        self.note, self._ask, self._format = note, ask, conversation.format
        lineage = Lineage(conversation.prompt.key, conversation.own_keys, conversation.last_index("assistant"))
        if services.trace:
            roles = [stat.role for stat in conversation.stats]
            services.trace.note_history(conversation.keys, roles, (conversation.target.model, conversation.prompt.key))
        self.known = Knowledge(services.profiles, conversation.target, given_window, lineage)
        conversation.may_offer_recall |= ask is not None and services.settings.recall  # `fit` could not answer it
        self.asked_cap = self._format.output_cap(conversation.request) or 0
        self.cannot_fit: CannotFit | None = None
        # These hold for this request alone.
        self.quirks: frozenset[str] = frozenset()
        self.switches: dict[str, bool] = {}
        self.recall_rounds: list[Json] = []  # they follow the view
        self.lowered_cap: int | None = None
        self.was_refused = False
        self.waits_until = services.clock.now() + services.settings.notes.timeout_s  # for notes
        self._is_sent = False
        self._likely_window: int | None = None
        self._ladder = ["short_system", "minimal"] if services.settings.short_system else ["minimal"]

    def gather(self) -> Steps[None]:
        """Find out what is known of the model, as far as it can bear on a request of this size."""
        known, tokens, target = self.known, self.conversation.tokens, self.conversation.target
        if not known.is_in_step:
            theirs, budget = tokens * known.guesses.ratio, self.bounds().budget
            is_untried = theirs > _LARGE_TOKENS and tokens > known.profile.most_tokens_taken
            is_stale = theirs > _TINY_TOKENS and abs(known.profile.now() - known.profile.loaded_at) > _FRESH_FOR_S
            if is_untried or is_stale or (budget and 2 * theirs > budget):
                yield from known.catch_up()
        if not (self._services.settings.budget or self.window or target.has_larger_window):
            self._likely_window = yield from likely_window(target.model, tokens)

    def prepare(self) -> Steps[Outgoing | None]:
        """None where even the last resorts do not fit. `cannot_fit` then says why."""
        while True:
            try:
                return (yield from self.prepare_once())
            except CannotFit as error:
                self.cannot_fit = error
                if not self.was_refused and (self._likely_window or self.known.guesses.expires_at):
                    # Only the provider can refuse a request on a guess's behalf.
                    self._likely_window, self.known.guesses = None, self.known.guesses.without_limits()
                elif not self.climb():
                    self.known.profile.doubt_window()
                    return None

    def prepare_once(self) -> Steps[Outgoing]:
        yield from self.known.save_profile()  # before the cut, which others find only under the same limit
        limits, conversation = self.limits(), self.conversation
        fitted = yield from otel.of_fitting(self._services.fitter.fit(conversation, limits, self._ask))
        request, counts = fitted.request, fitted.counts
        if rounds := self.recall_rounds:
            request = self._format.with_view(request, [*self._format.history(request), *rounds])
            added = sum(conversation.stats_of(message).tokens for message in rounds)
            counts = counts._replace(total=counts.total + added, new=counts.new + added)
        self._is_sent = True
        outgoing = Outgoing(
            request=self.adapted(request),
            fitted=fitted,
            counts=counts,
            ratio=limits.ratio,
            cap=self.asked_cap,
            is_cut=fitted.is_cut or fitted.tokens < conversation.tokens,
        )
        # A server that drops input takes any cap, and ends the reply where the window does.
        cap = cap_within(None if self._format.drops_input else self.window, outgoing.their_tokens, self._allowed_cap())
        return self.with_cap(outgoing, cap) if 0 < cap < outgoing.cap else outgoing

    def look_ahead(self, answered: Outgoing) -> Steps[None]:
        try:
            if answered.fitted:
                yield from self._services.fitter.look_ahead(answered.fitted.view, self.limits(), self._ask)
        except Exception as error:
            self._services.events.degraded(self.conversation.target, "notes", error)

    @property
    def window(self) -> int | None:
        return least(self.known.profile.window(self.given_window), self.known.guesses.truncates_at)

    def bounds(self) -> Bounds:
        window, guesses = self.window or self._likely_window, self.known.guesses
        known = bounds(window=window, budget=self._services.settings.budget, cap=self._allowed_cap())
        return Bounds(
            least(known.budget, guesses.budget), least(known.ceiling, guesses.ceiling), least(window, guesses.ceiling)
        )

    def climb(self) -> bool:
        """Go on to the next last resort, if there is one."""
        if not self._ladder:
            return False
        rung = self._ladder.pop(0)
        self.switches[rung] = True
        self.note(rung)
        return True

    def adapted(self, request: Json) -> Json:
        quirks = self.quirks | self.known.profile.quirks | self.known.guesses.quirks
        return adapted if quirks and (adapted := self._format.adapted(request, quirks)) != request else request

    def with_cap(self, outgoing: Outgoing, cap: int) -> Outgoing:
        self.note("lower_output_cap", asked=self.asked_cap, cap=cap)
        return replace(outgoing, request=self._format.with_lower_cap(outgoing.request, cap), cap=cap)

    def limits(self) -> Limits:
        profile, guesses, sizes = self.known.profile, self.known.guesses, self.bounds()
        return Limits(
            budget=sizes.budget,
            ceiling=sizes.ceiling,
            window=sizes.window,
            basis=(sizes.window, guesses.budget, self._services.settings.budget),
            max_bytes=least(guesses.max_bytes, profile.get(Fact.MAX_BYTES)),
            max_media=least(profile.get(Fact.MAX_MEDIA), guesses.max_media),
            max_messages=profile.get(Fact.MAX_MESSAGES),
            ratio=guesses.ratio,
            wait_s=max(0, self.waits_until - self._services.clock.now()),
            is_sent=self._is_sent,
            **self.switches,
        )

    def _allowed_cap(self) -> int:
        return self.asked_cap and (
            least(self.asked_cap, self.lowered_cap, self.known.profile.get(Fact.MAX_OUTPUT)) or 0
        )
