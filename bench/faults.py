"""Do long tasks finish when one request in five fails? Does a stream cut at any byte arrive exactly once?

Usage: python bench/faults.py [TASKS [STEPS [FORMAT]]]
"""

import logging
import random
import re
import sys
from collections import Counter
from pathlib import Path

import httpx2

from contextkeel import Fallback, Keel
from contextkeel.recovery.clock import InstantClock
from contextkeel.testing import Call, Fault, Provider, Reply

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from dialects import DIALECTS

OVERFLOW = re.compile("too long|input token count|context (length|window)")
WINDOWS = {"main": 4000, "spare": 3000}


def random_fault(chance):
    faults = [
        Fault.rate_limit(),
        Fault.rate_limit(2),
        Fault.overloaded(),
        Fault.overloaded().inside_200(chance.randrange(8)),
        Fault(status=500),
        Fault(status=502, body="<html>Bad Gateway</html>"),
        Fault.reset(),
        Fault.cut(after_bytes=chance.randrange(2000), by="reset"),
        Fault.cut(after_events=chance.randrange(10)),
    ]
    return chance.choice([*faults * 3, Fault.stall(after_events=chance.randrange(8)), Fault.quota()])


def post(client, dialect, history, stream):
    request = dialect.request([], history, {"model": "main", **dialect.tools(["read"])})
    path, body = dialect.on_the_wire(request, stream)
    return client.post(path, json=body)


def heard(dialect, response, stream):
    """The text and the call's arguments that a client got, or None for an error."""
    return dialect.heard(response.content, stream) if response.status_code == 200 else None


def step_messages(dialect, step, said):
    call_id, page = f"call_{step}", " ".join(f"row{step}x{row}" for row in range(40))
    reply = dialect.assistant(said, [(call_id, "read", {"page": step})], None, step)
    return [*reply, *dialect.results([(call_id, "read", page)])]


def connect(provider, **settings):
    keel = Keel(summarizer=None, clock=InstantClock(), **settings)
    return keel.http_client(provider.http_client(base_url="http://provider.test"))


def run_task(number, steps, tally, formats):
    """The windows are not given, so each task also has to learn them. Gives whether it finished."""
    turn, position = divmod(number, len(formats))
    chance, dialect, stream = random.Random(number), DIALECTS[formats[position]], turn % 2 == 0
    provider = Provider(
        window=WINDOWS, overflow="prompt is too long: {used} tokens > {limit} maximum", cap_counts=False
    )

    def fault(request):
        tally["requests"] += 1
        tally["invalid requests"] += any(not OVERFLOW.search(problem) for problem in request.problems)
        if chance.random() >= 0.2:
            return None
        tally["faults"] += 1
        chosen = random_fault(chance)
        # The last fallback's spent quota is the end by design: nothing is left to try.
        return Fault.overloaded() if chosen.kind == "quota" and request.model == "spare" else chosen

    provider.faults = fault
    client = connect(provider, fallbacks=[Fallback("spare")], on_event=lambda event: tally.update([event.kind]))
    history = [dialect.user(f"Read all {steps} pages.")]
    for step in range(steps):
        provider.default_reply = Reply(f"Now I read page {step}.", calls=[Call("read", {"page": step})])
        try:
            got = heard(dialect, post(client, dialect, history, stream), stream)
        except httpx2.TransportError:
            got = None
        if got != (provider.default_reply.text, {"page": step}):
            tally["errors" if got is None else "wrong replies"] += 1
            return False
        history += step_messages(dialect, step, got[0])
    return True


def trial(tasks, steps, formats=tuple(DIALECTS)):
    tally = Counter()
    tally["finished"] = sum(run_task(number, steps, tally, formats) for number in range(tasks))
    return tally


def cuts_at_every_byte(format, behaviour):
    """Counts the outcomes, for a provider that goes on, starts over, or starts over in other words."""
    answer, outcomes = "The tide turns at noon, 潮水在中午转向。 Then we sail.", Counter()
    dialect = DIALECTS[format]

    def reply(request):
        history = dialect.items_of(request.body)
        said = next((dialect.last_text(message) for message in history if message["role"] != "user"), "")
        other = behaviour == "other words" and not request.fault
        text = "Quite another answer." if other else answer.removeprefix(said if behaviour == "goes on" else "")
        return Reply(text, calls=[Call("read", {"page": 1})])

    provider = Provider(replies=reply, faults=[Fault()], record=False)
    client, question = connect(provider), [dialect.user("When?")]
    for offset in range(len(post(client, dialect, question, True).content) + 50):
        provider.faults = [Fault.cut(after_bytes=offset)]
        got = heard(dialect, post(client, dialect, question, True), True)
        whole = got in ((answer, {"page": 1}), ("Quite another answer.", {"page": 1}))
        outcomes["error" if got is None else "whole" if whole else "wrong"] += 1
    return outcomes


def main(tasks=1000, steps=50, format=None):
    logging.disable(logging.WARNING)
    formats = [format] if format else list(DIALECTS)
    tally = trial(int(tasks), int(steps), formats)
    print(f"{'tasks':<18}{tasks:>8}")
    for name in ("finished", "errors", "wrong replies", "requests", "faults", "invalid requests", "cut", "fallback"):
        print(f"{name:<18}{tally[name]:>8}")
    print(f"\n{'cut at every byte':<26}{'whole':>8}{'error':>8}{'wrong':>8}")
    for format in formats:
        for behaviour in ("goes on", "same words", "other words"):
            outcomes = cuts_at_every_byte(format, behaviour)
            print(
                f"{format:<12}{behaviour:<14}" + "".join(f"{outcomes[name]:>8}" for name in ("whole", "error", "wrong"))
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
