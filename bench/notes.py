"""Replay every turn of a corpus with notes that are slow: who waits, which views have notes, and what it all costs.

    python bench/notes.py CORPUS [--budget N | --share 0.33] [--fill 0.8] [--steps 10] [--limit N] [--turns N]

CORPUS is as for retention.py, and so are the prices. A stand-in model fills the length that it is asked for, and
answers only once --steps more turns have been sent. A turn that waited for that would stall until the notes time out.
noted: the share of cut views that hold notes. Costs are percentages of sending everything, with notes and without.
"""

import argparse
import json
import logging
import math
import threading
import time
from collections import Counter
from pathlib import Path

import httpx2
from retention import NOTES_LENGTH, NotesModel, Trial, read_families

from contextkeel import Keel, Notes
from contextkeel.effects import BACKGROUND
from contextkeel.report.prices import RELATIVE

STALLED_S = 10


class SlowNotes(NotesModel):
    def __init__(self, trial, steps):
        super().__init__(trial)
        self.steps, self.turn, self.held = steps, 0, {}  # by thread: the turn at which it may go on

    def __call__(self, request):
        response = super().__call__(request)
        if request.method == "POST" and NOTES_LENGTH.search(str(json.loads(request.content)["messages"][-1])):
            self.held[threading.current_thread()] = due = self.turn + self.steps
            while self.turn < due:
                time.sleep(0.002)
        return response

    def next_turn(self, turn):
        """Between two turns there is time for all other work in the background."""
        self.turn = turn
        for thread in threading.enumerate():
            while thread.name == BACKGROUND and thread.is_alive() and self.held.get(thread, 0) <= turn:
                thread.join(0.002)


def replay(script, options, summarizer):
    budget, sums = options.budget or script.budget_for(options.share), Counter()
    model = SlowNotes(trial := Trial(script, budget), options.steps)
    window = math.ceil(budget / options.fill)
    limits = {"window": window} if options.fill == 0.8 else {"window": window, "budget": budget}
    keel = Keel(**limits, summarizer=summarizer, notes=Notes(timeout_s=900), recall=False)
    client = keel.http_client(httpx2.Client(transport=httpx2.MockTransport(model), timeout=2 * STALLED_S))
    for number, turn in enumerate(script.turns[: options.turns], 1):
        body, before = {**script.log.request, "messages": script.log.messages[: turn.sent]}, model.last
        began = time.monotonic()
        response = client.post("http://stand-in.invalid/v1/chat/completions", json=body)
        sums.update(turns=1, waited=time.monotonic() - began > STALLED_S, full=RELATIVE.with_caching(turn.charge))
        model.next_turn(number)
        sent, model.last = model.last if response.is_success else body["messages"], before
        sums["cost"] += RELATIVE.with_caching(model.charge({**body, "messages": sent}, turn.charge.output))
        model.last, record = sent, str(sent[trial.head].get("content"))
        if record.startswith("<record") and sent[trial.head] != body["messages"][trial.head]:
            sums.update(cut=1, noted="(by a model; may be wrong" in record[:600])
    model.steps = 0
    model.next_turn(math.inf)
    sums["cost"] += sum(RELATIVE.with_caching(c) if c.cached else RELATIVE.without_caching(c) for c in trial.notes)
    return sums + Counter(runs=1, calls=len(trial.notes))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--budget", type=int)
    parser.add_argument("--share", type=float, default=0.33, help="room for history, as a share of each whole run")
    parser.add_argument("--fill", type=float, default=0.1, help="the budget's share of the window; 0.8 sets no budget")
    parser.add_argument("--steps", type=int, default=10, help="how many turns notes take")
    parser.add_argument("--limit", type=int, help="conversations from each file")
    parser.add_argument("--turns", type=int, help="turns of each conversation")
    parser.add_argument("--no-baseline", action="store_true", help="skip the replay without notes")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print(
        f"{'family':<12}",
        *(f"{name:>8}" for name in ["runs", "turns", "waited", "cut", "calls", "noted", "with", "without"]),
    )
    for family, scripts in read_families(options.corpus, options.limit).items():
        ours = sum((replay(script, options, "same") for script in scripts), Counter())
        bare = math.nan if options.no_baseline else sum(replay(script, options, None)["cost"] for script in scripts)
        shares = ours["noted"] / max(1, ours["cut"]), ours["cost"] / ours["full"], bare / ours["full"]
        counts = (f"{ours[name]:8}" for name in ("runs", "turns", "waited", "cut", "calls"))
        print(f"{family:<12}", *counts, *(f"{100 * share:8.1f}" for share in shares), flush=True)


if __name__ == "__main__":
    main()
