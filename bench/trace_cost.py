"""What `serve --trace` adds to the proxy's latency and CPU time, and the room that the trace takes. Linux only.

Usage: python bench/trace_cost.py

Two proxies, one with a trace, take turns in front of the same stub. The stub answers at once, so the writer has no
wait for a model in which to do its work. At the end, every request that came in is rebuilt and checked.
"""

import json
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from programs import CONTEXTKEEL, started
from proxy import BUDGET, QUESTION, ask, connect, growing_requests, measure_latency

from contextkeel.traces import read_trace

SHORT_REQUESTS = 300


def short_latencies(proxies):
    """Whole round trips, in milliseconds."""
    taken = {name: [] for name in proxies}
    with ExitStack() as stack:
        connections = [(name, stack.enter_context(connect(program))) for name, program in proxies.items()]
        for number in range(SHORT_REQUESTS):
            request = {"model": "main", "max_tokens": 5, "messages": QUESTION, "user": f"{number}"}
            for name, connection in connections[:: -1 if number % 2 else 1]:
                taken[name].append(ask(name, connection, request))
    return taken


def show(label, figures):
    plain, traced = figures["plain"], figures["traced"]
    print(f"{label:<48}{plain:>10.2f}{traced:>10.2f}{traced / plain - 1:>+10.0%}", flush=True)


def measure(stub, proxies, requests):
    print(f"{'':<48}{'plain':>10}{'traced':>10}{'more':>10}")
    before = {name: program.cpu_ms() for name, program in proxies.items()}
    added, sent = measure_latency({"direct": stub, **proxies}, requests)
    history = f"{statistics.median(sent['direct']):,.0f} tokens"
    show(f"{history}: median added latency, ms", {name: statistics.median(ms) for name, ms in added.items()})
    show(f"{history}: mean after the first turn, ms", {name: statistics.mean(ms[1:]) for name, ms in added.items()})
    show(f"{history}: CPU, ms", {name: (p.cpu_ms() - before[name]) / len(requests) for name, p in proxies.items()})
    show(
        "short request: median round trip, ms", {n: statistics.median(ms) for n, ms in short_latencies(proxies).items()}
    )


def main():
    requests = growing_requests()
    with tempfile.TemporaryDirectory() as folder:
        with ExitStack() as stack:
            stub = stack.enter_context(
                started([sys.executable, Path(__file__).absolute().with_name("stub_upstream.py")])
            )
            serve = [
                *CONTEXTKEEL,
                "serve",
                "--upstream",
                f"http://127.0.0.1:{stub.port}",
                "--budget",
                BUDGET,
                "--no-summary",
            ]
            commands = {"plain": serve, "traced": [*serve, "--trace", folder]}
            measure(stub, {name: stack.enter_context(started(words)) for name, words in commands.items()}, requests)
        turns, size = read_trace(folder)[0].turns, sum(file.stat().st_size for file in Path(folder).iterdir())
        if [turn.body for turn in turns] != [json.dumps(each, ensure_ascii=False).encode() for each in requests]:
            sys.exit("the trace does not hold what was sent")
        print(f"The trace of all that takes {size:,} bytes. The last long request had {len(turns[-1].body):,}.")


if __name__ == "__main__":
    main()
