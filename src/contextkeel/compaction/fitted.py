"""A fitted request and its report."""

from dataclasses import dataclass
from functools import cached_property

from contextkeel.compaction.conversation import Conversation, tokens_of
from contextkeel.compaction.view import View, tokens_by_source
from contextkeel.jsonio import Json
from contextkeel.profiles.calibration import Counts


@dataclass(frozen=True, kw_only=True)
class Report:
    """Token counts are calibrated estimates. `before` and `after` split them by source."""

    budget: int | None
    tokens_before: int
    tokens_after: int
    before: dict[str, int]
    after: dict[str, int]
    cut: bool  # the view comes from a cut, new or stored
    new_cut: bool
    messages_cut: int
    results_shortened: int
    repairs: int


class Fitted:
    def __init__(self, original: Conversation, view: View, budget: int | None, ratio: float, *, is_new: bool) -> None:
        self.request: Json = view.request  # the caller's own object, where nothing had to change
        self.tokens = view.tokens  # before calibration
        self.is_new_cut = is_new
        self._original, self._view, self._budget, self._ratio = original, view, budget, ratio

    def __repr__(self) -> str:
        return f"Fitted({self.report})"

    @property
    def view(self) -> View:
        return self._view

    @property
    def is_cut(self) -> bool:
        return self._view.cut is not None

    @property
    def counts(self) -> Counts:
        stats, conversation = self._view.stats, self._view.conversation
        guessed = sum(stat.guessed_tokens for stat in stats)
        replies = (index for index in reversed(range(len(stats))) if stats[index].role == "assistant")
        last_reply = next(replies, None)
        while last_reply and stats[last_reply - 1].role == "assistant":
            last_reply -= 1
        return Counts(
            total=self.tokens,
            sure=self.tokens - guessed - conversation.schema_tokens,
            new=0 if last_reply is None else sum(stat.tokens for stat in stats[last_reply:]),
            largest=max(map(tokens_of, stats), default=0),
            has_media=bool(guessed) and any(stat.media for stat in stats),
        )

    @cached_property
    def report(self) -> Report:
        original, view, cut = self._original, self._view, self._view.cut
        before = self._scaled(tokens_by_source(original, original.stats[original.head :]))
        after = self._scaled(tokens_by_source(view.conversation, view.stats, view.record_tokens))
        return Report(
            budget=self._budget,
            tokens_before=sum(before.values()),
            tokens_after=sum(after.values()),
            before=before,
            after=after,
            cut=cut is not None,
            new_cut=self.is_new_cut,
            messages_cut=cut.start - view.conversation.head if cut else 0,
            results_shortened=view.conversation.capped_results + (sum(map(len, cut.shortened.values())) if cut else 0),
            repairs=len(view.repaired),
        )

    def _scaled(self, sizes: dict[str, int]) -> dict[str, int]:
        return {source: int(tokens * self._ratio) for source, tokens in sizes.items()}
