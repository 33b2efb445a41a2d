"""A scripted model and its project: a long audit that reads one file in each step."""

import random
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from contextkeel.testing import Call, Reply

ASK_FOR_NOTES = "Sum up the audit so far."
_WORDS = ("ledger", "invoice", "parcel", "depot", "tariff", "refund", "carrier", "batch", "permit", "route", "stock")


def _words(seed, count):
    return " ".join(random.Random(seed).choices(_WORDS, k=count))


class Moment(NamedTuple):
    """Where the work stood when a request came."""

    number: int  # the request's
    turn: int
    newest_step: int | None  # whose result the model has yet to see


@dataclass(kw_only=True)
class Audit:
    """Subclass it in a module beside this one: it is pickled, and comes back with what it noted."""

    steps: int = 70
    turns: int = 4
    rules: int = 210  # about 5,000 tokens
    lines_per_file: int = 70  # about 1,000 tokens, in lines that a terminal does not wrap
    moments: list[Moment] = field(default_factory=list)
    steps_taken: int = 0
    turns_ended: int = 0
    missed: str = ""  # an early line that a view no longer held
    recalled: str = ""

    def guidance(self):
        return [f"Rule {rule}: keep the {_words(rule, 15)} in order." for rule in range(self.rules)]

    def task(self, turn):
        return f"Part {turn} of the audit: read the next files, and compare each {_words(f'task {turn}', 12)} in them."

    def file(self, step):
        return f"data/part_{step:03}.txt"

    def result(self, step):
        return [f"entry {step}-{line} holds {_words(f'{step} {line}', 7)}." for line in range(self.lines_per_file)]

    def turn_of(self, step):
        return step * self.turns // self.steps

    def project(self, agent):
        files = {self.file(step): self.result(step) for step in range(self.steps)}
        return {
            name: "\n".join(lines) + "\n" for name, lines in {agent.guidance_file: self.guidance(), **files}.items()
        }

    def reply(self, agent, request):
        if ASK_FOR_NOTES in request.text:
            return "The audit reads the files in order. Nothing was amiss so far."
        step = self.steps_taken
        if not agent.calls_tools:
            self.moments.append(Moment(request.number, self.turn_of(step), step))
            self.steps_taken += 1
            return "That file is in order."
        if step == self.steps - 3 and not self.missed:
            self.missed = next(line for line in self.result(1)[20:] if line not in request.text)
            return Reply("I must look back.", calls=[Call("recall", {"query": self.missed.split(" holds")[0]})])
        if step == self.steps - 3:
            self.recalled = "".join(re.findall(rf"{self.missed.split(' holds')[0]} holds [a-z ]+\.", request.text)[-1:])
        turn = self.turns_ended
        has_result = step > 0 and self.turn_of(step - 1) == turn
        self.moments.append(Moment(request.number, turn, step - 1 if has_result else None))
        if self.turn_of(step) > turn or step == self.steps:
            self.turns_ended += 1
            return f"Part {turn} is done. {self.recalled}"
        self.steps_taken += 1
        return Reply(f"So far all is in order. Next I read file {step}.", calls=[agent.shell(f"cat {self.file(step)}")])

    def gaps(self, requests):
        """What each request for a step should have held, and did not."""
        found = []
        for number, turn, step in self.moments:
            text = requests[number - 1].text
            needed = {"guidance": self.guidance(), "task": [self.task(turn)]}
            needed["newest result"] = [] if step is None else self.result(step)
            for what, lines in needed.items():
                if missing := sum(line not in text for line in lines):
                    found.append(f"request {number} lacks {missing} of {len(lines)} lines of the {what}")
        return found
