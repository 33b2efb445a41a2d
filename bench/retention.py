"""What each way of cutting a history loses, and what it costs, on a corpus of your own.

    python bench/retention.py CORPUS [--share 0.33 | --room TOKENS] [--held-out DIR] [--limit N] [--only NAME...]

CORPUS is a folder of *.jsonl.gz, with one Chat Completions conversation, {"messages": [...]}, on each line. A family
is a file's name up to the first dash. The measure is that of `contextkeel compare`. Peers take part where they are
installed: cliffcompaction, langchain, pydantic-ai-harness, litellm.

The shipped scorer flatters the corpus that it was trained on. `bench/train.py CORPUS --held-out DIR` writes one for
each family that has not seen it, and `--held-out DIR` scores with those.
"""

import argparse
import asyncio
import json
import logging
import math
import os
import re
import sys
import threading
import warnings
from collections import Counter, defaultdict
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from itertools import islice, takewhile
from pathlib import Path
from statistics import mean

import httpx2

from contextkeel import Keel, KeelError
from contextkeel.compaction.conversation import Reader
from contextkeel.compaction.record import scorer
from contextkeel.effects import BACKGROUND
from contextkeel.profiles.counting import REPLY_TOKENS, count, fitting_prefix
from contextkeel.report.logs import read_logs
from contextkeel.report.prices import RELATIVE, Charge
from contextkeel.report.replay import Recording, Tally

METHOD = """\
All figures are percentages. lost, broken: of the steps over the budget whose logged reply needed a value from the
history. over: of all requests, those that did not fit. sent, cost, total: against sending the full history.
cost: input, with cache reads at 0.1 and writes at 1.25. total: input, output at 5 times the input price, and notes.
notes: the calls for notes alone, against the full history's total. cached: how much of their input is a cache read.
The rows with notes go through the real client to a stand-in model, which fills the length that it is asked for and
gives no value. So they show the cost of notes and none of their use. Each call that is made is billed, with a cache
read for the messages that it shares with the request before it. "record + notes" has a window far above its budget.
"tight" has a budget of 80% of its window, where a call that does not fit falls back on an uncached transcript.
Peers are helped: a message is clipped to half the room, a shrunken history is kept for the next request, results that
lost their call are dropped, and a view that is too large is asked for again. The first target is half the room.\
"""
LEFT_OUT = {"role": "user", "content": "[Earlier messages were left out.]"}
TRIES = 8
NOTES_LENGTH = re.compile(r"notes alone.*?under (\d+) tokens")


class Trial:
    """One conversation under one strategy."""

    def __init__(self, script, budget):
        self.script, self.budget = script, budget
        self.head, self.fixed = script.conversation.head, script.conversation.fixed_tokens
        self.room = budget - self.fixed
        self.notes = []  # the charge of each call for notes

    def size(self, messages):
        return sum(self.script.conversation.stats_of(message).tokens for message in messages)

    def clipped(self, message):
        text, half = message.get("content"), self.room // 4
        if not isinstance(text, str) or self.size([message]) <= 2 * half:
            return message
        start = fitting_prefix(text, half)
        return {**message, "content": f"{start}\n[clipped]\n{text[-max(1, len(start) * 3 // 4) :]}"}


class NotesModel:
    """The provider, as a transport's handler. It answers calls for notes, and keeps the last other request."""

    def __init__(self, trial):
        self.trial, self.last = trial, []

    def __call__(self, request):
        if request.method != "POST":
            return httpx2.Response(404)
        body, text = json.loads(request.content), "OK."
        if asked := NOTES_LENGTH.search(str(body["messages"][-1]["content"])):
            text = fitting_prefix("The work goes on as the user asked. " * int(asked[1]), int(asked[1]))
            self.trial.notes.append(self.charge(body, count(text)))
        else:
            self.last = body["messages"]
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        return httpx2.Response(200, json={"object": "chat.completion", "choices": [choice]})

    def charge(self, body, output_tokens):
        trial, messages = self.trial, body["messages"]
        shared = [
            ours for ours, _ in takewhile(lambda pair: pair[0] == pair[1], zip(messages, self.last, strict=False))
        ]
        schemas = trial.script.conversation.schema_tokens if body.get("tools") else 0
        cached = schemas + trial.size(shared) if shared else 0
        return Charge(schemas + trial.size(messages) + REPLY_TOKENS, cached, output_tokens)


def ours(trial, strategy):
    return trial.script.viewer(Keel(budget=trial.budget, strategy=strategy, summarizer=None))


def ours_with_notes(trial, budget_share):
    model, script = NotesModel(trial), trial.script
    keel = Keel(budget=trial.budget, window=math.ceil(trial.budget / budget_share))
    client = keel.http_client(httpx2.Client(transport=httpx2.MockTransport(model)))
    # The replay asks for no view while the history fits, but those requests were sent and cached too.
    fitting = [turn.sent for turn in script.turns if turn.charge.input <= trial.budget]
    model.last = script.log.messages[: max(fitting, default=0)]

    def view(history):
        response = client.post(
            "http://stand-in.invalid/v1/chat/completions", json={**script.log.request, "messages": history}
        )
        for thread in threading.enumerate():  # notes are written in the background
            if thread.name == BACKGROUND:
                thread.join()
        return model.last if response.is_success else history  # which counts as over the budget

    return view


def peer(trial, shrink):
    """`shrink(trial, messages, tokens)` sees no system prompt, so that it cannot lose it."""
    kept, seen = [], trial.head

    def view(history):
        nonlocal kept, seen
        whole = kept = [*kept, *map(trial.clipped, history[seen:])]
        seen = len(history)
        last_step = next(i for i in reversed(range(len(whole))) if whole[i]["role"] != "tool")
        tokens = min(trial.room, max(trial.room // 2, trial.size([LEFT_OUT, *whole[last_step:]]) + 40))
        for _ in range(TRIES):
            if trial.size(kept) <= trial.room:
                break
            kept, tokens = made_valid(shrink(trial, whole, tokens)), tokens * 5 // 6
        return history[: trial.head] + kept

    return view


def made_valid(messages):
    valid, open_calls = [], set()
    for message in messages:
        if message["role"] != "tool":
            open_calls = {call["id"] for call in message.get("tool_calls") or ()}
        if message["role"] != "tool" or message["tool_call_id"] in open_calls:
            valid.append(message)
    return valid if valid and valid[0]["role"] == "user" else [LEFT_OUT, *valid]


def newest(trial, messages, tokens):
    """For a peer that gives up above its target."""
    messages = list(messages)
    excess = trial.size([LEFT_OUT, *messages]) - tokens
    while messages and excess > 0:
        excess -= trial.size([messages.pop(0)])
    return messages


def langchain(trial, messages, tokens):
    """ClearToolUsesEdit, then trim_messages."""
    from langchain.agents.middleware import ClearToolUsesEdit
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, trim_messages

    def theirs(number, message):
        fields = {"id": str(number), "content": message.get("content") or ""}
        if message["role"] == "tool":
            return ToolMessage(tool_call_id=message["tool_call_id"], **fields)
        calls = [{"id": c["id"], "name": c["function"]["name"], "args": {}} for c in message.get("tool_calls") or ()]
        return AIMessage(tool_calls=calls, **fields) if message["role"] == "assistant" else HumanMessage(**fields)

    def restored(message):
        original = messages[int(message.id)]
        return {**original, "content": message.content} if message.type == "tool" else original

    def size(some):
        return trial.size(map(restored, some))

    edited = [theirs(number, message) for number, message in enumerate(messages)]
    ClearToolUsesEdit(trigger=tokens, clear_at_least=size(edited) - tokens).apply(edited, count_tokens=size)
    trimmed = trim_messages(edited, max_tokens=tokens - trial.size([LEFT_OUT]), token_counter=size)
    return list(map(restored, trimmed))


def pydantic_harness(trial, messages, tokens):
    """ClearToolResults, then SlidingWindowCompaction."""
    from pydantic_ai.models.test import TestModel
    from pydantic_ai_harness import compaction

    clear = compaction.ClearToolResults(tokenizer=count)
    slide = compaction.SlidingWindowCompaction(keep_tokens=tokens, tokenizer=count)
    tiered = compaction.TieredCompaction([clear, slide], target_tokens=tokens, tokenizer=count)
    compacted = asyncio.run(compaction.compact_now(tiered, list(to_pydantic(trial, messages)), model=TestModel()))
    return [message for each in compacted for message in from_pydantic(each)]


def to_pydantic(trial, messages):
    from pydantic_ai import messages as ai

    tools = {}
    for entry in map(trial.script.log.format.read, messages):
        tools.update((call.id, call.name) for call in entry.calls)
        if entry.role == "assistant":
            calls = [ai.ToolCallPart(call.name, call.arguments, call.id) for call in entry.calls]
            yield ai.ModelResponse([ai.TextPart(entry.text), *calls] if entry.text else calls)
        else:
            results = [ai.ToolReturnPart(tools.get(r.call_id, ""), r.text, r.call_id) for r in entry.results]
            yield ai.ModelRequest(results or [ai.UserPromptPart(entry.text)])


def from_pydantic(message):
    if message.kind == "response":
        calls = [
            {"id": c.tool_call_id, "type": "function", "function": {"name": c.tool_name, "arguments": c.args}}
            for c in message.tool_calls
        ]
        return [{"role": "assistant", "content": message.text or "", "tool_calls": calls}]
    return [
        {"role": "tool", "tool_call_id": part.tool_call_id, "content": part.content}
        if part.part_kind == "tool-return"
        else {"role": "user", "content": part.content}
        for part in message.parts
        if hasattr(part, "content")  # its notices of changed tools hold no text
    ]


def litellm(trial, messages, tokens):
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or else importing it downloads a file
    from litellm import compress

    messages = [{**each, "content": each.get("content") or ""} for each in messages]  # it fails on null content
    compressed = compress(messages, "gpt-4o", compression_trigger=tokens, compression_target=tokens)
    return newest(trial, compressed["messages"], tokens)


def cliff(trial):
    """It remembers its own cuts, so it is given the whole history each time."""
    from cliffcompaction.config import Config
    from cliffcompaction.dialects.openai_chat import DIALECT
    from cliffcompaction.engine import Engine

    engine = Engine(Config(strict=True))

    def view(history):
        system = history[: trial.head]
        body = {"model": "gpt-4o", "messages": [*system, *map(trial.clipped, history[trial.head :])]}
        its_tokens_per_ours = len(json.dumps(body, ensure_ascii=False)) / 4 / trial.size(body["messages"])
        for attempt in range(TRIES):
            threshold = trial.size(system) + trial.room * (5 / 6) ** attempt
            engine.cfg.threshold_tokens = int(threshold * its_tokens_per_ours)
            rest = engine.prepare(body, DIALECT).outgoing_body()["messages"][trial.head :]
            if trial.size(rest) <= trial.room:
                return system + rest
        return system + made_valid(newest(trial, rest, trial.room))

    return view


STRATEGIES = {
    **{name: ("contextkeel", partial(ours, strategy=name)) for name in ("record", "score", "anchor", "truncate")},
    "record + notes": ("contextkeel", partial(ours_with_notes, budget_share=0.1)),
    "record + notes, tight": ("contextkeel", partial(ours_with_notes, budget_share=0.8)),
    "cliff": ("cliffcompaction", cliff),
    "langchain": ("langchain", partial(peer, shrink=langchain)),
    "pydantic": ("pydantic-ai-harness", partial(peer, shrink=pydantic_harness)),
    "litellm": ("litellm", partial(peer, shrink=litellm)),
}


def measure(make_viewer, scripts, options):
    tally, sums = Tally(), Counter()
    for script in scripts:
        trial = Trial(
            script,
            script.conversation.fixed_tokens + options.room if options.room else script.budget_for(options.share),
        )
        for moment in script.replay(make_viewer(trial), trial.budget):
            tally.add(moment, "")
            for name, charge in (("", moment.charge), ("full ", moment.turn.charge)):
                sums[name + "sent"] += charge.input
                sums[name + "cost"] += RELATIVE.with_caching(charge._replace(output=0))
                sums[name + "total"] += RELATIVE.with_caching(charge)
        for charge in trial.notes:
            # A transcript is sent once and never extended, so nothing pays to write it to the cache.
            cost = RELATIVE.with_caching(charge) if charge.cached else RELATIVE.without_caching(charge)
            sums.update(total=cost, notes=cost, notes_input=charge.input, notes_cached=charge.cached)
    shares = [sums[name] / sums["full " + name] for name in ("sent", "cost", "total")]
    shares += sums["notes"] / sums["full total"], sums["notes_cached"] / max(1, sums["notes_input"])
    over = tally.refused / len(tally.charges[""])
    return [100 * figure for figure in (tally.lost, tally.broken, over, *shares)], tally.steps


def read_families(corpus, limit):
    families, reader = defaultdict(list), Reader()
    for path in sorted(corpus.glob("*.jsonl.gz")):
        family = path.name.removesuffix(".jsonl.gz").partition("-")[0]
        families[family] += (Recording(log, reader) for log in islice(read_logs(str(path), "chat"), limit))
    return families


def print_rows(name, make_viewer, families, options):
    rows = {}
    for family, scripts in families.items():
        if options.held_out:
            scorer.SHIPPED = options.held_out / f"{family}.npz"
        rows[family] = measure(make_viewer, scripts, options)
    means = [mean(column) for column in zip(*(figures for figures, _ in rows.values()), strict=True)]
    for family, (figures, steps) in [*rows.items(), ("mean", (means, sum(steps for _, steps in rows.values())))]:
        print(f"{name:<28}{family:<12}", *(f"{figure:7.1f}" for figure in figures), f"{steps:7}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--share", type=float, default=0.33, help="room for history, as a share of each whole run")
    parser.add_argument("--room", type=int, help="room for history in tokens, in place of --share")
    parser.add_argument("--held-out", type=Path, metavar="DIR", help="the scorers that bench/train.py wrote there")
    parser.add_argument("--limit", type=int, help="conversations from each file")
    parser.add_argument("--only", nargs="+", choices=STRATEGIES, default=STRATEGIES)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    if not (families := read_families(options.corpus, options.limit)):
        sys.exit(f"There is no *.jsonl.gz in {options.corpus}.")
    for family in families if options.held_out else ():
        if not (options.held_out / f"{family}.npz").is_file():
            sys.exit(f"There is no {family}.npz in {options.held_out}. bench/train.py --held-out writes it.")
    columns = ("lost", "broken", "over", "sent", "cost", "total", "notes", "cached", "steps")
    print(f"{METHOD}\n\n{'strategy':<28}{'family':<12}", *(f"{column:>7}" for column in columns))
    for name in options.only:
        package, make_viewer = STRATEGIES[name]
        try:
            label = name if package == "contextkeel" else f"{package} {version(package)}"
        except PackageNotFoundError:
            print(f"{package} is not installed")
        else:
            print_rows(label, make_viewer, families, options)


if __name__ == "__main__":
    try:
        main()
    except KeelError as error:
        sys.exit(str(error))
