"""The budget that reaches a saving. Only a budget that was replayed is ever recommended."""

import math
from collections.abc import Callable

from contextkeel.jsonio import Json
from contextkeel.report.comparison import OFFLINE, Comparison, Contender, Watcher
from contextkeel.report.replay import LEAST_ROOM

_STEP_DOWN = 0.6
_REFINEMENTS = 3
_MARGIN = 0.015  # of the cost, since a provider counts a little differently
_RECORD = Contender("record", "record")


def recommend(comparison: Comparison, target: float, watch: Callable[[str], Watcher]) -> Json:
    """The largest budget found at which `record` saves `target` of the cost, or else the one that saves the most."""
    high = max(recording.turns[-1].charge.input for recording in comparison.recordings)
    floor = max(recording.conversation.fixed_tokens for recording in comparison.recordings) + LEAST_ROOM
    full_cost = comparison.cost(comparison.run(OFFLINE[0], high, watch("Pricing the full history")))
    savings: dict[int, float] = {}

    def reaches(budget: int) -> bool:
        if budget not in savings:
            trial = comparison.run(_RECORD, budget, watch(f"Trying a budget of {budget:,}"))
            savings[budget] = -math.inf if trial.tally.refused else 1 - comparison.cost(trial) / full_cost
        return savings[budget] >= target + _MARGIN

    # Cost does not fall steadily with the budget, since frequent cuts spoil the cache. So go down from the top.
    while full_cost and high > floor:
        low = max(floor, _rounded(high * _STEP_DOWN))
        if reaches(low):
            for _ in range(_REFINEMENTS):
                middle = max(low, _rounded(math.sqrt(low * high)))
                low, high = (middle, high) if reaches(middle) else (low, middle)
            return _advice(target, low, savings[low])
        high = low
    best = max(savings, key=savings.__getitem__, default=0)
    return _advice(target, best, savings[best]) if best and savings[best] > 0 else _advice(target, None, 0)


def _advice(target: float, budget: int | None, saving: float) -> Json:
    outcome = f"saves {saving:.1%} on these logs, with caching priced in. Notes by a model would cost extra."
    if saving >= target:
        text = f"To save {target * 100:g}%, set budget={budget} and summarizer=None. That {outcome}"
    elif budget:
        text = f"No budget tried saves {target * 100:g}%. The best, budget={budget} with summarizer=None, {outcome}"
    else:
        text = "No budget tried saves anything: these conversations are too short for cuts to beat the prompt cache."
    return {"target": target, "reached": saving >= target, "budget": budget, "saving": round(saving, 4), "text": text}


def _rounded(tokens: float) -> int:
    """Down to two significant digits, as a person would set it."""
    step = 10 ** max(0, len(str(int(tokens))) - 2)
    return int(tokens // step * step)
