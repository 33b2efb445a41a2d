"""What one request's replies and refusals teach. What a provider states goes into the model's profile, and what we
only infer stays with the conversation."""

import logging
from typing import Any

from contextkeel.effects import Steps
from contextkeel.exchange.prepare import Outgoing, Preparer
from contextkeel.exchange.services import Services
from contextkeel.profiles.calibration import calibrated, next_plateau, ratio_of, shows_truncation
from contextkeel.profiles.guesses import GUESS_LIFETIME_S, Plateau
from contextkeel.profiles.profile import Fact, Source
from contextkeel.recovery.failure import Failure, Kind


class Learning:
    def __init__(self, services: Services, preparer: Preparer) -> None:
        self._events, self._preparer, self._known = services.events, preparer, preparer.known
        self._target, self._before = preparer.conversation.target, preparer.known.guesses
        self.usage_is_comparable = preparer.conversation.format.usage_is_comparable(preparer.conversation.request)
        self.quirks_of_server: set[str] = set()  # believed once they have led to a reply

    def state(self, fact: Fact, value: int | None, source: Source = Source.REFUSAL) -> None:
        if value:
            if self._known.profile.get(fact) != value and fact is not Fact.DROPS_INPUT:
                self._events.emit("limit_learned", self._target, limit=fact.value, value=value, source=source.value)
            self._known.profile.note(fact, value, source)

    def guess(self, **limits: Any) -> None:
        self._known.guesses = self._known.guesses.but(**limits, expires_at=self._known.profile.now() + GUESS_LIFETIME_S)

    def from_refusal(self, failure: Failure, refused: Outgoing) -> None:
        self._preparer.was_refused = True
        if failure.max_media and failure.is_of_one_part:
            self.guess(max_media=failure.max_media)
        else:
            self.state(Fact.MAX_MEDIA, failure.max_media)
        self.state(Fact.MAX_MESSAGES, failure.max_messages)
        if failure.kind is Kind.REQUEST_EXCEEDS_RATE:
            self.state(Fact.PER_MINUTE, failure.limit)
            return
        self.state(Fact.STATED_WINDOW, failure.limit)
        used = failure.used or 0
        is_telling = used > refused.their_tokens or not failure.used_is_floor
        if used and is_telling and self.usage_is_comparable and (ratio := ratio_of(refused.counts, used, used)):
            self._known.guesses = self._known.guesses.but(ratio=ratio, unconfirmed_ratio=None)

    def shows_truncation(self, sent: Outgoing, reported: int) -> bool:
        """A view within a window that we have inferred cannot have been truncated."""
        guesses = self._known.guesses
        is_doubted = guesses.usage_is_odd or sent.their_tokens <= (guesses.truncates_at or 0) <= reported
        return not is_doubted and shows_truncation(self._known.plateau, sent.counts, reported)

    def disproves_truncation(self, sent: Outgoing, reported: int) -> bool:
        """The figure is as low for a view that is well within the window, so it never showed one."""
        return bool(self._known.guesses.truncates_at) and sent.is_cut and reported < sent.counts.sure / 2

    def retract_truncation(self) -> None:
        self._known.guesses = self._known.guesses.but(truncates_at=None, usage_is_odd=True)

    def from_truncation(self, sent: Outgoing, reported: int) -> None:
        self._events.emit("input_truncated", self._target, logging.WARNING, sent=sent.counts.total, read=reported)
        self._preparer.was_refused = True
        self.guess(
            truncates_at=max(reported, self._known.plateau.theirs * (self._known.plateau.theirs < 1.7 * reported))
        )
        self._known.plateau = Plateau()

    def from_reply(self, sent: Outgoing, size_bytes: int, reported: int | None) -> Steps[None]:
        known, profile = self._known, self._known.profile
        profile.failed_at = 0
        profile.most_tokens_taken = max(profile.most_tokens_taken, sent.counts.total)
        profile.most_bytes_taken = max(profile.most_bytes_taken, size_bytes)
        for quirk in self.quirks_of_server:
            profile.note_quirk(quirk)
        if reported and self.shows_truncation(sent, reported):  # too late for this reply, whose text is with the client
            self.from_truncation(sent, reported)
        elif reported:
            yield from self._from_usage(sent, reported)
        for name, label in (("budget", "guessed_budget"), ("max_bytes", "max_bytes"), ("truncates_at", "truncates_at")):
            if self._preparer.was_refused and (value := getattr(known.guesses, name)) not in (
                None,
                getattr(self._before, name),
            ):
                self._events.emit("limit_learned", self._target, limit=label, value=value, source="guess")
        yield from known.save_profile()
        yield from known.save_guesses()

    def _from_usage(self, sent: Outgoing, reported: int) -> Steps[None]:
        known, counts, budget = self._known, sent.counts, self._preparer.bounds().budget
        window = known.guesses.truncates_at
        if self.disproves_truncation(sent, reported) or (
            sent.is_cut and reported == window and reported > 1.5 * counts.total
        ):
            self.retract_truncation()
        before, known.plateau = known.plateau, next_plateau(known.plateau, counts, reported)
        if known.plateau is not before and calibrated(known.guesses, counts, reported, budget) != known.guesses:
            if not self._preparer.was_refused:
                yield from known.catch_up()  # another process may have counted the turn before
            known.guesses, known.plateau = (
                calibrated(known.guesses, counts, reported, budget),
                next_plateau(before, counts, reported),
            )
