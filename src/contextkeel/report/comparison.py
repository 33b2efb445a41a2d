"""The findings of `compare` as plain data: every strategy replayed over the same logs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from contextkeel.compaction.conversation import Reader
from contextkeel.events import Event
from contextkeel.jsonio import Json
from contextkeel.report.faults import unknown_roles
from contextkeel.report.inspection import COUNTING_NOTE, FORMAT, caching_note, merging_notes
from contextkeel.report.logs import Log
from contextkeel.report.prices import Charge, Price, pricing_for
from contextkeel.report.replay import Moment, Recording, Tally, WrappedReplay, Wrapping

if TYPE_CHECKING:
    from contextkeel.report.note_model import NoteModel

FULL = "full history"
DEFAULT_SHARE = 1 / 3
PROXY_NOTE = (
    "Lost values stand in for task completion: no task was run again. A value is lost when the logged reply took it "
    "from the history, and the view no longer shows it in its context. A step is broken when it loses any."
)
COST_NOTE = "Cost is input and output with prompt caching: a cut makes the provider read the rest of the view afresh."

Watcher = Callable[[Recording, str, Moment], object]


@dataclass(frozen=True)
class Contender:
    name: str
    strategy: str | None  # None for the full history
    with_notes: bool = False


OFFLINE = (Contender(FULL, None), *(Contender(name, name) for name in ("truncate", "anchor", "score", "record")))
WITH_NOTES = (Contender("summary", "summary", True), Contender("record + notes", "record", True))


@dataclass
class Trial:
    """One contender's replay of all the logs."""

    contender: Contender
    tally: Tally = field(default_factory=Tally)
    failed_notes: int = 0


class Comparison:
    def __init__(
        self, logs: Iterable[Log], *, model: str | None, price: Price | None, notes: "NoteModel | None" = None
    ) -> None:
        reader = Reader()
        self.recordings, self._model, self._notes = [Recording(log, reader) for log in logs], model, notes
        self.contenders = OFFLINE + (WITH_NOTES if notes else ())
        self.turns = sum(len(recording.turns) for recording in self.recordings)
        models = [model or recording.log.model for recording in self.recordings]
        self.pricing = pricing_for([*models, *([notes.name] if notes else [])], price)

    def run(self, contender: Contender, budget: int | None, watch: Watcher) -> Trial:
        """Without a budget, each conversation gets room for a share of its own history."""
        trial = Trial(contender)
        for recording in self.recordings:
            limit = budget or recording.budget_for(DEFAULT_SHARE)
            moments = recording.replay(None, limit)
            if contender.strategy:
                moments = WrappedReplay(recording, limit, self._keel(trial, limit)).moments()
            with recording.log.named_in_errors():
                for moment in moments:
                    if self._notes:
                        self._notes.check()
                    trial.tally.add(moment, self._model or recording.log.model)
                    watch(recording, contender.name, moment)
        return trial

    def cost(self, trial: Trial) -> float:
        charges, prices = trial.tally.charges, self.pricing.prices
        return sum(prices[model].with_caching(charge) for model in charges for charge in charges[model])

    def findings(self, budget: int | None, watch: Watcher) -> Json:
        trials = [self.run(contender, budget, watch) for contender in self.contenders]
        merged = sum(recording.log.earlier_requests for recording in self.recordings)
        caching = caching_note([turn for recording in self.recordings for turn in recording.turns])
        misread = {fault.text for recording in self.recordings for fault in unknown_roles(recording.log)}
        return {
            "format": FORMAT,
            "unit": self.pricing.unit,
            "conversations": len(self.recordings),
            "turns": self.turns,
            "budget": budget,
            "scored_steps": trials[0].tally.steps,
            "needed_values": trials[0].tally.needed_values,
            "strategies": [self._row(trial, trials[0]) for trial in trials],
            "warnings": [*sorted(misread)[:5], *_warnings(trials)],
            "notes": [PROXY_NOTE, COST_NOTE, self.pricing.basis, caching, COUNTING_NOTE, *merging_notes(merged)],
        }

    def _keel(self, trial: Trial, budget: int) -> Wrapping:
        notes = self._notes if trial.contender.with_notes else None

        def bill_notes(event: Event) -> None:
            if notes and event.kind in ("notes", "notes_failed"):
                charge = Charge(event.data["input_tokens"], 0, event.data["output_tokens"])
                trial.tally.charges.setdefault(notes.name, []).append(charge)
                trial.tally.sent_tokens += charge.input
                trial.failed_notes += event.kind == "notes_failed"

        return Wrapping(budget=budget, strategy=trial.contender.strategy, summarizer=notes, on_event=bill_notes)

    def _row(self, trial: Trial, full: Trial) -> Json:
        tally, cost, full_cost = trial.tally, self.cost(trial), self.cost(full)
        return {
            "strategy": trial.contender.name,
            "lost": round(tally.lost, 4),
            "lost_values": tally.lost_values,
            "broken": round(tally.broken, 4),
            "broken_steps": tally.broken_steps,
            "sent_tokens": tally.sent_tokens,
            "sent": round(tally.sent_tokens / full.tally.sent_tokens, 4),
            "cost": round(cost, 9),
            "cost_share": round(cost / full_cost, 4) if full_cost else 1,
            "cuts": tally.cuts,
            "refused": tally.refused,
        }


def describe_replay(findings: Json) -> str:
    budget = f"a budget of {findings['budget']:,} tokens" if findings["budget"] else "room for a third of each history"
    return (
        f"Replayed with {budget}. Conversations: {findings['conversations']:,}. Turns: {findings['turns']:,}, of which "
        f"{findings['scored_steps']:,} were over the budget and needed a value from the history."
    )


def _warnings(trials: list[Trial]) -> list[str]:
    warnings = []
    if not trials[0].tally.steps:
        warnings.append("No turn was scored, so these logs say nothing about lost values. Try a lower --budget.")
    if refused := max(trial.tally.refused for trial in trials):
        warnings.append(
            f"In up to {refused:,} turns the parts that cannot be cut exceed the budget. "
            "They count as losing every value, at the cost of the full history."
        )
    if failed := sum(trial.failed_notes for trial in trials):
        warnings.append(f"{failed:,} cuts went without new notes, because the model's reply was late or unusable.")
    return warnings
