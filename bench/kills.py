"""Kill a run with side effects at random points, and its database server too; check that it ends as if left alone.

The run streams, makes parallel calls, waits for approvals, and uses an MCP server in another process.

python bench/kills.py [sqlite] [postgres] [redis] [--kills 1000]
"""

import argparse
import gc
import multiprocessing
import os
import random
import signal
import socket
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from kills_world import EFFECTS, SAFE, STEPS, TOOLS, Violation, World, serve, words
from openai import OpenAI

from contextkeel import Keel, RunBusy
from contextkeel.errors import StoreError
from contextkeel.runs.journal import Reading
from contextkeel.stores import open_store
from contextkeel.stores.base import digest
from contextkeel.testing import Provider

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import servers

STORE_DOWN = 3
warnings.filterwarnings("ignore", ".*use of fork")  # the only other threads are idle, in a pool that a child makes anew


@contextmanager
def mcp_server(folder):
    def answers():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    port = servers.free_port()
    process = multiprocessing.get_context("fork").Process(target=serve, args=(folder, port))
    process.start()
    try:
        servers.until(answers, "the MCP server")
        yield port
    finally:
        process.kill()
        process.join()


class Trial:
    def __init__(self, server, folder, port, options):
        self.server, self.folder, self.port, self.options = server, folder, port, options
        self.location = server.empty_store()
        self.store = open_store(self.location)
        self.provider = Provider(record=False)
        self.client = OpenAI(api_key="test", http_client=self.provider.http_client())
        self.random, self.counts = random.Random(options.seed), Counter()

    def run(self):
        self.work(calm := self.world("calm"))
        [self.answer] = calm.lines("answer")
        gc.freeze()  # or each child's collector would copy the whole heap
        self.duration_s = self.time_of(self.world("timed"))
        while self.counts["kills"] < self.options.kills:
            self.finish(self.world(f"run-{self.counts['runs']}"))
            self.counts["runs"] += 1

    def work(self, world, on_ready=lambda: None):
        self.provider.replies = world.model
        keel, is_finished = Keel(store=self.location), False
        with world.server_tools(self.port) as tools:
            on_ready()
            while not is_finished:
                # A busy database server may be slow to see that the last owner has died.
                with suppress(RunBusy), keel.run(world.id, tools=[*world.tools(), *tools]) as run:
                    while not is_finished:
                        for event in run.stream(self.client, model="m", prompt="Do every step."):
                            world.follow(run, event)
                        is_finished = event.kind == "finished"

    def time_of(self, world):
        pid, started = self.fork(world), time.monotonic()
        os.waitpid(pid, 0)
        return time.monotonic() - started

    def world(self, id):
        return World(self.folder, id, self.options.control)

    def finish(self, world):
        messages = []
        while self.interrupt(world):
            messages = self.check_journal(world, messages)
        self.check_journal(world, messages)
        if world.effects() != EFFECTS:
            raise Violation(f"{world.id}: effect missing")
        if set(world.lines("answer")) != {self.answer}:
            raise Violation(f"{world.id}: another answer")
        if world.screen() != [*map(words, range(STEPS)), self.answer]:
            raise Violation(f"{world.id}: text twice, or missing")

    def fork(self, world):
        """Returns once the child is about to open the run."""
        ready, tell = os.pipe()
        if pid := os.fork():
            os.close(tell)
            os.read(ready, 1)
            os.close(ready)
            return pid
        tempfile.tempdir = self.folder  # a process that is killed while it claims a run leaves an empty lock file
        try:
            self.work(world, lambda: os.close(tell))
        except StoreError:
            os._exit(STORE_DOWN)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def interrupt(self, world):
        """Whether the run was stopped before its end."""
        due = self.counts["kills"] // self.options.server_every > self.counts["server kills"]
        kills_server = due and hasattr(self.server, "kill")
        pid = self.fork(world)
        time.sleep(self.random.uniform(0, self.duration_s * 0.5))
        if kills_server:
            self.server.kill()
        else:
            os.kill(pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with world.lives():
            world.note("lives", str(code))
        if kills_server:
            self.server.start()
        if code not in (0, STORE_DOWN if kills_server else -signal.SIGKILL):
            raise Violation(f"{world.id}: the run failed with exit code {code}")
        # A process that had given its answer was only tidying up.
        self.counts["server kills" if kills_server else "kills"] += not world.lines("answer")
        return not world.lines("answer")

    def check_journal(self, world, earlier):
        progress, effects = Reading(self.store.read("", digest(world.id))).progress, world.effects()
        unknown = [call for call in progress.calls if call.status == "unknown"]
        untouched = {
            f"{call.name}-{progress.step - 1}" for call in progress.calls if call.status not in ("unknown", "done")
        }
        asked, saved = max(map(int, world.lines("asked")), default=0), Counter(world.lines("saved"))
        calls_done = max(asked * len(TOOLS), saved["call_finished"])
        for violation in world.lines("violations"):
            raise Violation(f"{world.id}: {violation}")
        if len(set(effects)) < len(effects):
            raise Violation(f"{world.id}: effect twice")
        if len(effects) > progress.finished.total() + len(unknown) or untouched & {*effects}:
            raise Violation(f"{world.id}: effect unrecorded")
        is_behind = progress.finished.total() < calls_done or progress.step < saved["reply_saved"]
        if progress.messages[: len(earlier)] != earlier or is_behind:
            raise Violation(f"{world.id}: step lost")
        last_shown = int((world.lines("screen") or ["0"])[-1].split()[0])
        self.counts["in a stream"] += last_shown > progress.step
        self.counts["in parallel calls"] += any(call.name in SAFE for call in unknown)
        self.counts["in an MCP call"] += any(call.name in ("upload", "refund") for call in unknown)
        is_approved = any(call.approval == "approved" and call.status != "done" for call in progress.calls)
        self.counts["around an approval"] += is_approved or bool(progress.awaiting_approval)
        return progress.messages


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="*", default=servers.KINDS)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--server-every", type=int, default=50, help="kill the server after this many kills")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--control", action="store_true", help="wrongly mark a tool idempotent; the trial must fail")
    options, outcomes = parser.parse_args(), []
    columns = (
        "kills",
        "server kills",
        "in a stream",
        "in parallel calls",
        "in an MCP call",
        "around an approval",
        "runs",
    )
    print("| store |", " | ".join(columns), "| violation |\n|" + "---|" * (len(columns) + 2), flush=True)
    for kind in options.stores:
        with tempfile.TemporaryDirectory() as folder, mcp_server(folder) as port, servers.server(kind) as server:
            trial = Trial(server, folder, port, options)
            try:
                trial.run()
                outcomes.append("none")
            except Violation as violation:
                outcomes.append(str(violation))
            trial.store.close()
        print(f"| {kind} |", " | ".join(str(trial.counts[name]) for name in columns), f"| {outcomes[-1]} |", flush=True)
    return int(set(outcomes) != {"none"})


if __name__ == "__main__":
    sys.exit(main())
