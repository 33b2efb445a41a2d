"""The findings of `compare` as plain data: every strategy replayed over the same logs."""

from collections.abc import Callable, Iterable, Iterator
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
from contextkeel.report.sampling import sampled, samples_of
from contextkeel.report.turns import Turn

if TYPE_CHECKING:
    from contextkeel.report.note_model import NoteModel

FULL = "full history"
PROXY_NOTE = (
    "Lost values stand in for task completion: no task was run again. A value is lost when the logged reply took it "
    "from the history, and the view no longer shows it in its context. A step is broken when it loses any."
)
RECALL_NOTE = (
    "Where a request has tools, its cut views include the recall tool, as they do through wrap and the proxy. "
    "No call to it is replayed: a model could fetch a lost value with it, for one more request."
)
ABOUT = {
    FULL: "Nothing is cut. The others are measured against this.",
    "truncate": "Keeps the newest rounds, and drops the rest.",
    "anchor": "Keeps the newest rounds and the opening request.",
    "score": "Keeps the newest steps, and whole earlier ones that look important.",
    "record": "Keeps the newest steps, and excerpts of the rest. The default, here without notes.",
    "summary": "Keeps the newest rounds, and a model's notes on the rest.",
    "record + notes": "Keeps the newest steps, excerpts and a model's notes. The default.",
}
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
    sampled: int = 0  # conversations


class Comparison:
    def __init__(
        self,
        logs: Iterable[Log],
        *,
        model: str | None,
        price: Price | None,
        notes: "NoteModel | None" = None,
        every_turn: bool = False,
    ) -> None:
        reader = Reader()
        self.recordings, self._model, self._notes = [Recording(log, reader) for log in logs], model, notes
        self._may_sample = not (every_turn or notes)  # notes build on those before them
        self.contenders = OFFLINE + (WITH_NOTES if notes else ())
        self.turns = sum(len(recording.turns) for recording in self.recordings)
        models = {self._model_of(recording, turn) for recording in self.recordings for turn in recording.turns}
        self.pricing = pricing_for([*models, *([notes.name] if notes else [])], price)

    def run(self, contender: Contender, budget: int | None, watch: Watcher) -> Trial:
        """Without a budget, each conversation gets room for a share of its own history."""
        trial = Trial(contender)
        for recording in self.recordings:
            with recording.log.named_in_errors():
                for moment in self._moments(trial, recording, budget or recording.default_budget):
                    if self._notes:
                        self._notes.check()
                    trial.tally.add(moment, self._model_of(recording, moment.turn))
                    watch(recording, contender.name, moment)
        return trial

    def _moments(self, trial: Trial, recording: Recording, budget: int) -> Iterator[Moment]:
        samples, moments = samples_of(recording, budget) if self._may_sample else [], recording.replay(None, budget)
        if trial.contender.strategy:
            replay = WrappedReplay(recording, budget, self._keel(trial, budget))
            moments = sampled(replay, samples) if samples else replay.moments()
        scored = {place + 1 for sample in samples for place in sample.scored}  # the same for every strategy
        trial.sampled += bool(samples)
        return (m._replace(needed=[], lost=[]) if samples and m.turn.number not in scored else m for m in moments)

    def _model_of(self, recording: Recording, turn: Turn) -> str:
        return self._model or turn.logged.model or recording.log.model

    def cost(self, trial: Trial) -> float:
        charges, prices = trial.tally.charges, self.pricing.prices
        return sum(
            prices[model].with_caching(charge) * weight for model in charges for charge, weight in charges[model]
        )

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
            "sampled_conversations": trials[0].sampled,
            "scored_steps": trials[0].tally.steps,
            "needed_values": trials[0].tally.needed_values,
            "strategies": [self._row(trial, trials[0]) for trial in trials],
            "warnings": [*sorted(misread)[:5], *_warnings(trials)],
            "notes": [
                PROXY_NOTE,
                RECALL_NOTE,
                COST_NOTE,
                self.pricing.basis,
                caching,
                COUNTING_NOTE,
                *merging_notes(merged),
            ],
        }

    def _keel(self, trial: Trial, budget: int) -> Wrapping:
        notes = self._notes if trial.contender.with_notes else None

        def bill_notes(event: Event) -> None:
            if notes and event.kind in ("notes", "notes_failed"):
                charge = Charge(event.data["input_tokens"], 0, event.data["output_tokens"])
                trial.tally.bill(charge, notes.name)
                trial.failed_notes += event.kind == "notes_failed"

        return Wrapping(budget=budget, strategy=trial.contender.strategy, summarizer=notes, on_event=bill_notes)

    def _row(self, trial: Trial, full: Trial) -> Json:
        tally, cost, full_cost = trial.tally, self.cost(trial), self.cost(full)
        return {
            "strategy": trial.contender.name,
            "about": ABOUT[trial.contender.name],
            "lost": round(tally.lost, 4),
            "lost_values": tally.lost_values,
            "broken": round(tally.broken, 4),
            "broken_steps": tally.broken_steps,
            "sent_tokens": round(tally.sent_tokens),
            "sent": round(tally.sent_tokens / full.tally.sent_tokens, 4),
            "cost": round(cost, 9),
            "cost_share": round(cost / full_cost, 4) if full_cost else 1,
            "cuts": round(tally.cuts),
            "refused": round(tally.refused),
        }


def describe_replay(findings: Json) -> str:
    budget = f"a budget of {findings['budget']:,} tokens" if findings["budget"] else "room for a third of each history"
    return (
        f"Replayed with {budget}. Conversations: {findings['conversations']:,}. Turns: {findings['turns']:,}. "
        f"Scored: {findings['scored_steps']:,} that were over the budget and needed a value from the history."
    )


def _warnings(trials: list[Trial]) -> list[str]:
    warnings = []
    if not trials[0].tally.steps:
        warnings.append("No turn was scored, so these logs say nothing about lost values. Try a lower --budget.")
    if refused := round(max(trial.tally.refused for trial in trials)):
        warnings.append(
            f"In up to {refused:,} turns the parts that cannot be cut exceed the budget. "
            "They count as losing every value, at the cost of the full history."
        )
    if trials[0].sampled:
        warnings.append(
            f"These figures are estimates. Long conversations with many cuts were replayed in samples: "
            f"{trials[0].sampled:,}. --every-turn replays them whole, which takes longer."
        )
    if failed := sum(trial.failed_notes for trial in trials):
        warnings.append(f"{failed:,} cuts went without new notes, because the model's reply was late or unusable.")
    return warnings
