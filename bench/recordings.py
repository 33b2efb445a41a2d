"""Check contextkeel against exchanges that providers accepted.

Each is replayed: it must pass unchanged, in one call, and teach no limit. Then its request is lengthened until it is
cut, and the simulated provider judges each view.

python bench/recordings.py RECORDINGS.jsonl.gz [TEXT]     # with TEXT, only recordings whose name holds it

A line has `name`, `kind` ("chat", "anthropic" or "responses"; others are skipped), `host`, `request`, and the
reply's `status`, `headers` and `body`.
"""

import gzip
import json
import re
import sys
from collections import Counter, defaultdict

import httpx2

from contextkeel import Keel, Plan
from contextkeel.recovery.clock import InstantClock
from contextkeel.testing import judge, sign_thinking

PATHS = {"chat": "/v1/chat/completions", "anthropic": "/v1/messages", "responses": "/v1/responses"}
NO_CONTENT = re.compile(rb":.*|event: (ping|keepalive)\n.*|data: \[DONE\]")
ROOM = 3000  # tokens of budget beyond the recorded request
FILLER_STEPS = 12  # of about 400 tokens each
# The recordings come from many models and vendors. A view may use one of these only if its recording did.
LIBERTIES = {"prefill": True, "empty_arrays": True, "user_first": False, "single_system": False}
STRICT = {name: not value for name, value in LIBERTIES.items()}


class KeepLast:
    def __init__(self, steps):
        self.steps = steps

    def plan(self, steps, room, keep_rounds):
        return Plan(first_kept=len(steps) - self.steps)


def says(role, text):
    return {"role": role, "content": text}


def tool_step(kind, number):
    id, result = f"filler_{number}", " ".join(f"Shelf {number} has box {box}." for box in range(50))
    if kind == "anthropic":
        thinking = {"type": "thinking", "thinking": "Next shelf.", "signature": ""}
        call = {"type": "tool_use", "id": id, "name": "look", "input": {}}
        answer = {"type": "tool_result", "tool_use_id": id, "content": result}
        return [says("assistant", [thinking, call]), says("user", [answer])]
    call = {"name": "look", "arguments": "{}"}
    if kind == "chat":
        calls = [{"id": id, "type": "function", "function": call}]
        return [says("assistant", None) | {"tool_calls": calls}, says("tool", result) | {"tool_call_id": id}]
    output = {"type": "function_call_output", "call_id": id, "output": result}
    return [{"type": "function_call", "call_id": id, **call}, output]


def is_from_model(item):
    return item.get("role") == "assistant" or item.get("type", "").endswith(("reasoning", "_call", "_list_tools"))


def lengthenings(kind, items):
    """For each place that the recorded part can take: its name, the history and the strategy."""
    head = next((n for n, item in enumerate(items) if item.get("role") not in ("system", "developer")), len(items))
    reply = next((n for n, item in enumerate(items) if is_from_model(item)), None)
    work = [item for number in range(FILLER_STEPS) for item in tool_step(kind, number)]
    before = [*items[:head], says("user", "List the shelves."), *work, says("assistant", "Listed."), *items[head:]]
    turn = [says("user", "Go on.")] if is_from_model(items[-1]) else []
    yield "among the cut steps", [*items, *turn, *work], "record"
    yield "as the newest steps", before, "record"
    if reply:
        yield "on both sides of the cut", [*items[:reply], *work, *items[reply:]], "record"
    for kept in range(1, len(items) - head + 2):
        yield "at the boundary", [*before, *turn, *tool_step(kind, FILLER_STEPS)], KeepLast(kept)


def with_simulated_ids(items):
    """The simulator ties an item to its reasoning only by ids of its own."""
    reply = None
    for number, item in enumerate(items):
        if not is_from_model(item):
            reply = None
        elif reply is None and item.get("type") == "reasoning":
            reply = number
        tied = reply is not None and item.get("id") and item.get("type") in ("reasoning", "function_call", "message")
        yield item | {"id": f"{item['id'].split('_')[0]}_sim{reply}r_{number}"} if tied else item


def signed(kind, request):
    return sign_thinking(request) if kind == "anthropic" else request


def outcome_of(kind, request, budget, strategy, rules):
    """Whether the request was cut, and what is wrong with its view."""
    lengthened = judge(request, kind, **rules)
    if not lengthened.ok:
        return False, f"the history itself is refused: {lengthened.problems[0]}"
    try:
        fitted = Keel(budget=budget, strategy=strategy).fit(request, format=kind)
    except Exception as error:
        return False, f"{type(error).__name__}: {error}"
    verdict = judge(fitted.request, kind, **rules)
    too_large = "the view is over its budget" if verdict.tokens > budget else None
    return fitted.report.cut, verdict.problems[0] if verdict.problems else too_large


def check(kind, request):
    """Yields the place of the recorded part, whether the history was cut, and the problem if there is one."""
    field = "input" if kind == "responses" else "messages"
    items = [says("user", request[field])] if isinstance(request[field], str) else request[field]
    items = list(with_simulated_ids(items))
    request = signed(kind, request | {field: items})
    needed = (name for name in LIBERTIES if not judge(request, kind, **LIBERTIES | {name: STRICT[name]}).ok)
    rules = STRICT | {name: LIBERTIES[name] for name in needed}
    untouched = Keel(budget=10**8).fit(request, format=kind)
    yield "as recorded", False, None if untouched.request == request else "changed, though within its budget"
    budget = max(untouched.tokens, judge(request, kind).tokens) + ROOM
    for place, history, strategy in lengthenings(kind, items):
        yield place, *outcome_of(kind, signed(kind, request | {field: history}), budget, strategy, rules)


def frames(body):
    """Without keep-alives and the `[DONE]` mark, which we may drop or add."""
    found = [frame.strip() for frame in body.replace(b"\r\n", b"\n").split(b"\n\n")]
    return [frame for frame in found if frame and not NO_CONTENT.fullmatch(frame)]


def ends_in_error(body):
    events = [json.loads(line[5:]) for line in body.split("\n") if re.match(r"data: ?\{", line)]
    return any(event.get("error") or event.get("type") in ("error", "response.failed") for event in events)


class Replayer:
    """One Keel, before an upstream that is in this process and gives the recorded reply."""

    def __init__(self):
        self.events = []
        self.keel = Keel(on_event=self.events.append, clock=InstantClock())

    def problem_with(self, recording):
        sent, reply, calls = json.dumps(recording["request"]).encode(), recording["body"].encode(), []

        def answer(request):
            if request.method != "POST":
                return httpx2.Response(404)
            calls.append(request.read())
            return httpx2.Response(200, headers={"content-type": content_type}, content=reply)

        content_type = recording["headers"].get("content-type", "application/json")
        self.events.clear()
        client = self.keel.http_client(httpx2.Client(transport=httpx2.MockTransport(answer)))
        url = f"https://{recording['host']}{PATHS[recording['kind']]}"
        got = client.post(url, content=sent, headers={"content-type": "application/json"})
        if steps := [event for event in self.events if event.kind not in ("usage", "repaired", "near_budget")]:
            return f"{steps[0].kind} {steps[0].data.get('cause', '')}"
        if calls != [sent]:
            return "the request was changed or sent again"
        is_same = got.status_code == 200 and frames(got.content) == frames(reply)
        return None if is_same else "the reply was changed"


def main(path, wanted=""):
    with gzip.open(path, "rt") as lines:
        recordings = [json.loads(line) for line in lines]
    counts, failures, shared = Counter(), defaultdict(list), Replayer()
    for recording in recordings:
        name, kind, request = recording["name"], recording["kind"], recording["request"]
        if recording["status"] != 200 or kind not in PATHS or wanted not in name:
            continue
        replayers = {"replayed alone": Replayer(), "replayed through one Keel": shared}
        if ends_in_error(recording["body"]):
            counts[kind, "not replayed: an error in the stream"] += 1
            replayers = {}
        outcomes = [(place, False, replayer.problem_with(recording)) for place, replayer in replayers.items()]
        if not (request.get("messages") or request.get("input")):
            counts[kind, "not lengthened: no history"] += 1
        elif request.get("previous_response_id") or request.get("conversation"):
            counts[kind, "not lengthened: history on the server"] += 1
        else:
            outcomes += check(kind, request)
        for place, was_cut, problem in outcomes:
            counts[kind, f"{place}: {'FAILED' if problem else 'cut' if was_cut else 'not cut'}"] += 1
            if problem:
                failures[kind, place, re.sub(r"\w*\d\w*", "N", problem)].append(name)
    for (kind, outcome), count in sorted(counts.items()):
        print(f"{kind:10}{count:6}  {outcome}")
    for (kind, place, problem), names in sorted(failures.items()):
        print(f"\n{kind}, {place}, {len(names)} times: {problem}\n  such as {names[0]}")
    return 1 if failures or not counts else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
