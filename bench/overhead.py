"""The CPU time that `wrap` adds to a call, beside the bare SDK, over canned replies in process.

Usage: python bench/overhead.py [ROUNDS [FORMAT ...]]
"""

import asyncio
import inspect
import statistics
import sys
import time
from pathlib import Path

from contextkeel import Keel
from contextkeel.testing import Provider

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from dialects import DIALECTS

# Messages, whether it streams, words in the reply, events a read.
CASES = {
    "small request": (1, False, 5, 1),
    "150k tokens, within budget": (251, False, 5, 1),
    "500 events, one a read": (1, True, 500, 1),
    "500 events, 20 a read": (1, True, 500, 20),
}


def request_of(dialect, messages):
    items = []
    for turn in range(messages):
        text = f"Parcel {turn} left. " * 100
        items += dialect.assistant(text, [], None, turn) if turn % 2 else [dialect.user(text)]
    return dialect.request([], items, {"model": "main"})


def canned_reply(dialect, request, stream, words, events_per_read):
    """Its content type, and its body in the pieces in which it is read."""
    path, body = dialect.on_the_wire({**request, **dialect.output_cap(1000)}, stream)
    reply = (
        Provider(default_reply=" ".join(["word"] * words)).http_client().post(f"http://provider.test{path}", json=body)
    )
    events = dialect.frames(reply.content) if stream else [reply.content]
    pieces = [b"".join(events[at : at + events_per_read]) for at in range(0, len(events), events_per_read)]
    return reply.headers["content-type"], pieces


async def cpu_ms(dialect, client, request, stream):
    began = time.process_time()
    if inspect.isawaitable(call := dialect.read_reply(client, request, stream)):
        await call
    return (time.process_time() - began) * 1000


async def main(rounds=200, *formats):
    print(f"{'median CPU, ms':<46}{'bare':>8}{'wrapped':>9}{'added':>8}")
    dialects = {name: DIALECTS[name] for name in formats or DIALECTS if hasattr(DIALECTS[name], "canned_clients")}
    for case, (messages, stream, words, events_per_read) in CASES.items():
        pairs = {}
        for format, dialect in dialects.items():
            request = request_of(dialect, messages)
            reply = canned_reply(dialect, request, stream, words, events_per_read)
            for mode, bare in dialect.canned_clients(*reply).items():
                pairs[format, mode] = dialect, (bare, Keel(window=1_000_000).wrap(bare)), request, []
        for _ in range(int(rounds)):  # formats take turns, so that a change in the machine's load meets them all
            for dialect, clients, request, samples in pairs.values():
                samples.append([await cpu_ms(dialect, client, request, stream) for client in clients])
        for (format, mode), (*_, samples) in pairs.items():
            without, with_keel = map(statistics.median, zip(*samples, strict=True))
            print(f"{case:<29}{format:<10}{mode:<7}{without:>8.2f}{with_keel:>9.2f}{with_keel - without:>8.2f}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
