"""The next request after a model has refused the last one's size or form."""

from dataclasses import replace

from contextkeel.effects import Steps
from contextkeel.errors import CannotFit
from contextkeel.exchange.learning import Learning
from contextkeel.exchange.prepare import Outgoing, Preparer
from contextkeel.formats.base import FOREIGN_REASONING, VALID_ARGUMENTS
from contextkeel.jsonio import dumps
from contextkeel.profiles.limits import least_output
from contextkeel.profiles.profile import Fact
from contextkeel.recovery.error_text import error_text
from contextkeel.recovery.failed_attempt import FailedAttempt, Flaw
from contextkeel.recovery.failure import Failure, Kind

_FIRST_STEP, _LATER_STEPS, _REALLY_SMALLER = 0.75, 0.5, 0.97
_REFUSALS_BEFORE_THE_LADDER = 6
_LARGE_TOKENS, _LARGE_BYTES = 4000, 64_000
_LEAST_USEFUL_CAP = 64


class Resizing:
    def __init__(self, preparer: Preparer, learning: Learning) -> None:
        self._preparer, self._learning, self._known = preparer, learning, preparer.known
        self._format, self._note = preparer.conversation.format, preparer.note
        self._refusals = 0
        self._probed = False

    def smaller(self, failed: FailedAttempt, refused: Outgoing) -> Steps[Outgoing | None]:
        """After an overflow, a limit on bytes or on a count, or one request above the per-minute cap."""
        failure = failed.failure
        if failed.flaw and self._learning.disproves_truncation(refused, failure.limit or 0):
            self._learning.retract_truncation()
            return (yield from self._preparer.prepare())
        self._note("shrink", cause=failure.kind.value, limit=failure.limit, used=failure.used)
        self._refusals += 1
        if failed.flaw is Flaw.TRUNCATED_INPUT:
            self._learning.from_truncation(refused, failure.limit or 0)
        else:
            self._learning.from_refusal(failure, refused)
        if self._refusals > _REFUSALS_BEFORE_THE_LADDER and not self._preparer.climb():
            return None
        size = (
            _size(refused) if failure.kind is Kind.PAYLOAD_TOO_LARGE or failure.max_media or failure.max_messages else 0
        )
        if failure.max_bytes and failure.max_bytes < size and failure.is_of_one_part:  # nobody stated it of a request
            self._learning.guess(max_bytes=failure.max_bytes)
        elif failure.max_bytes and failure.max_bytes < size:
            self._learning.state(Fact.MAX_BYTES, failure.max_bytes)
        elif size and not ((failure.max_media or failure.max_messages) and self._refusals == 1):
            self._learning.guess(max_bytes=int(size * self._step()))
        return (yield from self._below(refused, size))

    def with_room_for_output(self, failed: FailedAttempt, refused: Outgoing) -> Steps[Outgoing | None]:
        """Lower the output cap while a useful one remains. Cut only where none does."""
        failure, cap = failed.failure, self._cap_that_fits(failed.failure, refused)
        if cap is None:
            return (yield from self.smaller(failed, refused)) if failure.limit else None
        self._learning.from_refusal(failure, refused)
        if failure.max_output == cap and failure.kind is Kind.OUTPUT_BUDGET:  # what credit allows changes by the call
            self._learning.state(Fact.MAX_OUTPUT, cap)
        self._preparer.lowered_cap = cap
        return self._preparer.with_cap(refused, cap)

    def lighter_after_resets(self, refused: Outgoing) -> Steps[Outgoing]:
        """A gateway may refuse a large body by resetting the connection."""
        earlier, size = self._known.guesses, _size(refused)
        if size < max(_LARGE_BYTES, self._known.profile.most_bytes_taken + 1):
            return refused
        self._learning.guess(max_bytes=size // 2)
        try:
            outgoing = yield from self._preparer.prepare_once()
        except CannotFit:
            self._known.guesses = earlier
            return refused
        self._preparer.was_refused = True
        self._note("shrink", cause=Kind.CONNECTION.value, limit=None, used=None)
        return outgoing

    def in_another_form(self, failed: FailedAttempt, refused: Outgoing) -> Steps[Outgoing | None]:
        """The least drastic change first."""
        quirk = self._format.quirk_named_by(error_text(failed.body))
        if quirk and quirk != FOREIGN_REASONING and (outgoing := self.adapted(quirk, refused)):
            return outgoing
        if outgoing := self.adapted(VALID_ARGUMENTS, refused):
            return outgoing
        if failed.kind is Kind.INVALID_HISTORY and (outgoing := (yield from self._repaired(refused))):
            return outgoing
        if quirk == FOREIGN_REASONING:
            return self.adapted(quirk, refused)
        return (yield from self._probe(refused)) if failed.failure.vague else None

    def adapted(self, quirk: str, refused: Outgoing) -> Outgoing | None:
        if self._format.adapted(refused.request, [quirk]) == refused.request:
            return None
        self._preparer.quirks |= {quirk}
        self._preparer.was_refused = True
        if quirk in self._format.quirks_of_servers:
            self._learning.quirks_of_server.add(quirk)
        elif quirk != FOREIGN_REASONING:  # the model's own reasoning, which comes next, is valid
            self._known.guesses = self._known.guesses.but(quirks=self._known.guesses.quirks | {quirk})
        self._note("adapt", quirk=quirk)
        return replace(refused, request=self._preparer.adapted(refused.request))

    def _repaired(self, refused: Outgoing) -> Steps[Outgoing | None]:
        if self._preparer.switches.get("replace_cut"):
            return None
        self._preparer.switches["replace_cut"] = True
        self._note("repair")
        outgoing = yield from self._preparer.prepare()
        return outgoing if outgoing and outgoing.request != refused.request else None

    def _probe(self, refused: Outgoing) -> Steps[Outgoing | None]:
        """One smaller try after an error that names no cause, if the request's size could be the cause."""
        large = min(_LARGE_TOKENS, (self._preparer.given_window or 2 * _LARGE_TOKENS) // 2)
        if self._probed or refused.counts.total < max(large, self._known.profile.most_tokens_taken + 1):
            return None
        self._probed = self._preparer.was_refused = True
        self._note("shrink", cause="unexplained", limit=None, used=None)
        self._guess_below(refused, 0.6)
        outgoing = yield from self._preparer.prepare()
        return outgoing if outgoing and _asks_less(outgoing, refused) else None

    def _cap_that_fits(self, failure: Failure, refused: Outgoing) -> int | None:
        stated = failure.max_output
        if failure.kind is Kind.QUOTA:
            return stated if stated and _LEAST_USEFUL_CAP <= stated < (refused.cap or stated + 1) else None
        if not failure.limit:
            return stated if stated and stated < refused.cap else refused.cap // 2 if refused.cap >= 512 else None
        used = max(failure.used or 0, int(refused.their_tokens * 1.1) if failure.used_is_floor else 0)
        room = failure.limit - (used or refused.their_tokens)
        if self._preparer.lowered_cap or room >= refused.cap > 0:
            room = min(room, refused.cap // 2)
        return room if room >= least_output(failure.limit, self._preparer.asked_cap) else None

    def _step(self) -> float:
        return _FIRST_STEP if self._refusals == 1 else _LATER_STEPS

    def _guess_below(self, refused: Outgoing, share: float) -> None:
        tokens = refused.their_tokens
        self._learning.guess(budget=max(1, int(tokens * share)), ceiling=max(1, int(tokens * 0.9)))

    def _below(self, refused: Outgoing, size_bytes: int) -> Steps[Outgoing | None]:
        """Never gives a request that the provider has as good as refused already."""
        has_stepped = bool(size_bytes)
        while outgoing := (yield from self._preparer.prepare()):
            if _size(outgoing) < size_bytes if size_bytes else _asks_less(outgoing, refused):
                return outgoing
            if not has_stepped:
                has_stepped = True
                self._guess_below(outgoing, self._step())
            elif not self._preparer.climb():
                break
        return None


def _size(outgoing: Outgoing) -> int:
    return len(dumps(outgoing.request))


def _asks_less(outgoing: Outgoing, refused: Outgoing) -> bool:
    return (
        outgoing.counts.total < refused.counts.total * _REALLY_SMALLER or outgoing.cap < refused.cap * _REALLY_SMALLER
    )
