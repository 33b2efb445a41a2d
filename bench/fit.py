"""Time `Keel.fit`: between cuts beside CliffCompaction, at a cut beside one pass of the tokenizer, and as a run grows.

python bench/fit.py [CORPUS.jsonl.gz]     # with a file, its runs are joined into one history
"""

import gzip
import json
import sys
import time
from statistics import median

import toktok
from cliffcompaction.config import Config
from cliffcompaction.dialects.openai_chat import DIALECT
from cliffcompaction.engine import Engine
from synthetic import history

from contextkeel import Keel
from contextkeel.profiles.counting import count

BUDGET = 60_000


def timed(function, *arguments):
    started = time.perf_counter()
    result = function(*arguments)
    return 1000 * (time.perf_counter() - started), result


def requests(messages):
    """One request a turn, parsed afresh as a server would get it."""
    for stop, message in enumerate(messages):
        if message["role"] == "assistant":
            yield json.loads(json.dumps({"model": "m", "messages": messages[:stop]}))


def tokenizer_pass(messages):
    texts = [message["content"] or "" for message in messages]
    texts += [call["function"]["arguments"] for message in messages for call in message.get("tool_calls") or ()]
    return median(timed(toktok.batch_count, texts, "o200k_base", 1)[0] for _ in range(5))


def conversation(messages):
    keel, cliff = Keel(budget=BUDGET), Engine(Config(threshold_tokens=BUDGET))
    ours, theirs, cuts = [], [], []
    for request in requests(messages):
        milliseconds, fitted = timed(keel.fit, request)
        peer = timed(cliff.prepare, request, DIALECT)[0]
        if fitted.report.new_cut:
            cuts.append(milliseconds / tokenizer_pass(request["messages"]))
        else:
            ours.append(milliseconds)
            theirs.append(peer)
    ours, theirs = median(ours[-20:]), median(theirs[-20:])
    print(f"between cuts: {ours:.2f} ms, CliffCompaction {theirs:.2f} ms, {theirs / ours:.1f}x")
    print("each cut, in tokenizer passes:", *(f"{passes:.0f}" for passes in cuts))


def cold_cut(messages):
    runs = [timed(Keel(budget=BUDGET).fit, {"model": "m", "messages": messages}) for _ in range(3)]
    milliseconds, tokens = median(ms for ms, _ in runs), runs[0][1].report.tokens_before
    print(f"cold cut of {tokens:,} tokens: {milliseconds:.0f} ms, {milliseconds / tokenizer_pass(messages):.0f} passes")


def cut_cpu_near(step, messages, cuts=3):
    """The median CPU time of the cuts around `step`, each of which follows an earlier one."""
    stops = [stop for stop, message in enumerate(messages) if message["role"] == "assistant"]
    keel, taken = Keel(budget=BUDGET), []
    keel.fit({"model": "m", "messages": messages[: stops[step - 100]]})
    for stop in stops[step - 100 :: 10]:
        started = time.process_time()
        if keel.fit({"model": "m", "messages": messages[:stop]}).report.new_cut:
            taken.append(1000 * (time.process_time() - started))
        if len(taken) == cuts:
            break
    return median(taken)


def long_run(messages):
    rounds = [(cut_cpu_near(300, messages), cut_cpu_near(3000, messages)) for _ in range(3)]
    early, late = map(median, zip(*rounds, strict=True))
    print(f"CPU for a cut: {early:.0f} ms near step 300, {late:.0f} ms near step 3,000, {late / early:.1f}x")


def joined(path, tokens):
    messages = []
    with gzip.open(path, "rb") as lines:
        for line in lines:
            for message in json.loads(line)["messages"]:
                if message["role"] == "assistant" and tokens < 0:
                    return messages
                if message["role"] != "system":
                    messages.append(message)
                    tokens -= count(json.dumps(message.get("tool_calls") or "") + (message["content"] or ""))
    return messages


if __name__ == "__main__":
    usual = joined(sys.argv[1], 150_000) if sys.argv[1:] else history(150_000)
    conversation(usual)
    for messages in [usual] if sys.argv[1:] else [usual, history(500_000), history(2_000_000)]:
        cold_cut(messages)
    if not sys.argv[1:]:
        long_run(history(1_400_000))
