"""The latency and CPU time that `contextkeel serve` adds, beside CliffCompaction and LiteLLM's proxy. Linux only.

Usage: python bench/proxy.py [--cliff PATH] [--litellm PATH]

Install each peer in an environment of its own: cliffcompaction==0.1.0 and litellm[proxy]. Each proxy runs as one
process on loopback, in front of the same stub, and they take turns. Every reply is checked. contextkeel uses its
default SQLite store and writes no notes, as CliffCompaction calls no model. LiteLLM, set up as a plain gateway,
passes the history on uncut.
"""

import argparse
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from itertools import islice, pairwise
from pathlib import Path

from programs import CONTEXTKEEL, started
from stub_upstream import PAUSES_S, words
from synthetic import history

TOKENS, BUDGET, TURNS = 150_000, 60_000, 120
HUGE_TOKENS = 500_000
ROUTE = "/v1/chat/completions"
KEY = "sk-benchmark-0123456789abcdef0123456789"
HEADERS = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
QUESTION = [{"role": "user", "content": "When does the tide turn?"}]
CPU_CASES = {  # the request, how often it is sent in a round, and the rounds
    "short request": ({"model": "main", "max_tokens": 5}, 60, 5),
    "500 events, 10 ms apart": ({"model": "steady", "max_tokens": 500, "stream": True}, 1, 3),
    "500 events, 1 ms apart": ({"model": "brisk", "max_tokens": 500, "stream": True}, 1, 5),
    "500 events at once": ({"model": "main", "max_tokens": 500, "stream": True}, 2, 5),
}
LIMITS = {"contextkeel": BUDGET, "CliffCompaction": 1.5 * BUDGET}  # the second only estimates its sizes


def start_proxies(options, upstream):
    yield "contextkeel", started([*CONTEXTKEEL, "serve", "--upstream", upstream, "--budget", BUDGET, "--no-summary"])
    if options.cliff:
        upstreams = "--openai-upstream", upstream, "--anthropic-upstream", upstream
        yield "CliffCompaction", started([options.cliff.absolute(), "serve", "--threshold", BUDGET, *upstreams])
    if options.litellm:
        route = {"api_base": f"{upstream}/v1", "api_key": KEY}
        config = {
            "model_list": [
                {"model_name": name, "litellm_params": {"model": f"openai/{name}", **route}} for name in PAUSES_S
            ],
            "general_settings": {"master_key": KEY},
        }
        local = "MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES"
        environment = {f"LITELLM_LOCAL_{name}": "True" for name in local}
        environment |= {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"}
        command = [options.litellm.absolute(), "--config", "config.yaml", "--host", "127.0.0.1", "--telemetry", "False"]
        yield "LiteLLM", started(command, {"config.yaml": json.dumps(config)}, environment)


def connect(program):
    connection = HTTPConnection("127.0.0.1", program.port, timeout=60)
    connection.connect()
    return closing(connection)


def ask(name, connection, request):
    """Gives the milliseconds until the reply's last byte."""
    body = json.dumps(request, ensure_ascii=False).encode()
    began = time.perf_counter()
    connection.request("POST", ROUTE, body, HEADERS)
    response = connection.getresponse()
    answer = response.read()
    elapsed = (time.perf_counter() - began) * 1000
    if response.status != 200 or text_of(answer, request.get("stream")) != "".join(words(request["max_tokens"])):
        sys.exit(f"{name} gave a wrong reply: {response.status} {answer[-500:]}")
    return elapsed


def text_of(answer, is_stream):
    if not is_stream:
        return json.loads(answer)["choices"][0]["message"]["content"]
    events = [json.loads(line[6:]) for line in answer.splitlines() if line.startswith(b"data: {")]
    if any("error" in event for event in events):
        return None
    return "".join(choice["delta"].get("content") or "" for event in events for choice in event["choices"])


def seen_upstream(name, stub, request):
    """Checks that it was up to date, and cut by those that cut. Gives its tokens, and the stub's own milliseconds."""
    with connect(stub) as connection:
        connection.request("GET", "/last")
        last = json.load(connection.getresponse())
    sent = last["request"]["messages"]
    if sent[-1]["content"] != request["messages"][-1]["content"]:
        sys.exit(f"{name} did not send the newest message")
    if name in LIMITS and last["tokens"] > LIMITS[name]:
        sys.exit(f"{name} sent {last['tokens']} tokens")
    return last["tokens"], last["ms"]


def growing_requests():
    """One more step each turn, with the middle turn at about TOKENS."""
    middle, messages = len(history(TOKENS)), history(2 * TOKENS)
    ends = range(middle - TURNS, middle + TURNS, 2)
    return [{"model": "main", "max_tokens": 5, "messages": messages[:end]} for end in ends]


def measure_latency(programs, requests):
    """For each proxy: the milliseconds that it added to each turn, and the tokens that it sent."""
    latencies, sent = {name: [] for name in programs}, {name: [] for name in programs}
    with ExitStack() as stack:
        connections = {name: stack.enter_context(connect(program)) for name, program in programs.items()}
        for turn, request in enumerate(requests):
            names = list(programs)
            for name in names[turn % len(names) :] + names[: turn % len(names)]:
                elapsed_ms = ask(name, connections[name], request)
                tokens, stub_ms = seen_upstream(name, programs["direct"], request)
                latencies[name].append(elapsed_ms - stub_ms)
                sent[name].append(tokens)
    direct = latencies.pop("direct")
    return {
        name: [ms - bare for ms, bare in zip(taken, direct, strict=True)] for name, taken in latencies.items()
    }, sent


def cpu_per_request(name, program, request, repeats):
    with connect(program) as connection:
        before = program.cpu_ms()
        for _ in range(repeats):
            ask(name, connection, {**request, "messages": QUESTION})
        time.sleep(0.05)  # for work that is done after the reply
        return (program.cpu_ms() - before) / repeats


def measure_cpu(proxies, request, repeats, rounds):
    samples = [
        {name: cpu_per_request(name, proxies[name], request, repeats) for name in proxies} for _ in range(rounds)
    ]
    return {name: statistics.median(taken[name] for taken in samples) for name in proxies}


def longest_pause(program, huge):
    """The most milliseconds by which an event of one tenant's stream is late, while another's history is cut."""

    def send_huge():
        with connect(program) as connection:
            connection.request("POST", ROUTE, huge, HEADERS | {"authorization": f"Bearer {KEY}-another"})
            return connection.getresponse().status

    request = {"model": "steady", "max_tokens": 3000, "stream": True, "messages": QUESTION}
    with connect(program) as connection, ThreadPoolExecutor(1) as pool:
        connection.request("POST", ROUTE, json.dumps(request), HEADERS)
        events = (line for line in connection.getresponse() if line.startswith(b"data:"))
        arrivals = [time.perf_counter() for _ in islice(events, 10)]
        status = pool.submit(send_huge)
        while not status.done() and next(events):
            arrivals.append(time.perf_counter())
    if status.result() != 200:
        sys.exit(f"the huge history got status {status.result()}")
    return 1000 * (max(later - earlier for earlier, later in pairwise(arrivals)) - PAUSES_S["steady"])


def show(label, figures, digits=2, ratio=True):
    ours, *peers = figures.values()
    cells = "".join(f"{figure:>17,.{digits}f}" for figure in figures.values())
    print(f"{label:<36}{cells}" + (f"{ours / min(peers):>18.2f}" if peers and ratio else ""), flush=True)


def report(stub, proxies, requests):
    print(f"{'':<36}{''.join(f'{name:>17}' for name in proxies)}{'ours / best peer':>18}")
    for case, plan in CPU_CASES.items():
        show(f"CPU, ms: {case}", measure_cpu(proxies, *plan))
    added, sent = measure_latency({"direct": stub, **proxies}, requests)
    print(f"A history that grows from {min(sent['direct']):,} to {max(sent['direct']):,} tokens in {TURNS} turns:")
    summaries = {
        "median": statistics.median,
        "mean after the first turn": lambda taken: statistics.mean(taken[1:]),
        "worst after the first": lambda taken: max(taken[1:]),
        "first turn": lambda taken: taken[0],
    }
    for label, summary in summaries.items():
        show(f"added ms: {label}", {name: summary(taken) for name, taken in added.items()})
    show(f"most tokens sent (budget {BUDGET:,})", {name: max(sent[name]) for name in proxies}, 0, ratio=False)
    show("memory, MB", {name: program.memory_mb() for name, program in proxies.items()}, 0)
    huge = json.dumps({"model": "main", "max_tokens": 5, "messages": history(HUGE_TOKENS, seed=1)}).encode()
    cutting = {name: longest_pause(program, huge) for name, program in proxies.items() if name in LIMITS}
    print(f"While another tenant's {HUGE_TOKENS:,} tokens are cut:")
    show("a stream's longest delay, ms", cutting)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cliff", type=Path, help="the path of CliffCompaction's `cliff` program")
    parser.add_argument("--litellm", type=Path, help="the path of the `litellm` program")
    options, requests = parser.parse_args(), growing_requests()
    with ExitStack() as stack:
        script = Path(__file__).absolute().with_name("stub_upstream.py")
        stub = stack.enter_context(started([sys.executable, script]))
        starters = start_proxies(options, f"http://127.0.0.1:{stub.port}")
        report(stub, {name: stack.enter_context(starter) for name, starter in starters}, requests)


if __name__ == "__main__":
    main()
