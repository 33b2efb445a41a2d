"""How the CPU time of `contextkeel compare` grows from 300 steps to 3,000. Fails above fifteen times."""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from synthetic import history

MOST_GROWTH = 15


def request(steps):
    """Each call names a path that an earlier one did: mostly a recent one, and now and then any."""
    draw, messages, paths = random.Random(0), history(700 * steps), []
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    for call in (call for message in messages for call in message.get("tool_calls", ())):
        arguments = json.loads(call["function"]["arguments"])
        paths.append(arguments["path"])
        arguments["beside"] = draw.choice(paths if draw.random() < 0.3 else paths[-5:])
        call["function"]["arguments"] = json.dumps(arguments)
    tools = [{"type": "function", "function": {"name": name}} for name in ("records", "code", "log")]
    return {"messages": messages[: replies[steps]], "tools": tools}


def cpu_seconds(steps, options):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "log.json")).write_text(json.dumps(request(steps)))
        command = [sys.executable, "-m", "contextkeel", "compare", path, "--html", Path(folder, "page.html"), *options]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("budgets", nargs="*", default=["default", "100000", "30000", "8000"])
    print("| Budget | Start-up | 300 steps | 3,000 steps | Growth | Without start-up |\n|---|---|---|---|---|---|")
    start_up, worst = cpu_seconds(8, []), 0
    for budget in parser.parse_args().budgets:
        short, long = (cpu_seconds(steps, [] if budget == "default" else ["--budget", budget]) for steps in (300, 3000))
        worst, net = max(worst, long / short), (long - start_up) / (short - start_up)
        print(
            f"| {budget} | {start_up:.1f} s | {short:.1f} s | {long:.1f} s | {long / short:.1f} | {net:.1f} |",
            flush=True,
        )
    sys.exit(worst > MOST_GROWTH)


if __name__ == "__main__":
    main()
