"""Check contextkeel against exchanges that Gemini accepted, through Google's SDK.

Each must pass unchanged, in one call. Each stream is broken at each event, and in the middle of each: the client must
get the same reply or an error. Then each request is lengthened until it is cut, and the simulated provider judges it.

python bench/recordings_gemini.py RECORDINGS.jsonl.gz     # as for recordings.py, with the `path` of each request
"""

import gzip
import json
import logging
import sys
from collections import Counter, defaultdict

import httpx2
from google import genai
from google.genai import errors
from recordings import FILLER_STEPS, ROOM, KeepLast, outcome_of

from contextkeel import Keel
from contextkeel.recovery.clock import InstantClock
from contextkeel.testing import judge

OTHER_REPLY = b'data: {"candidates":[{"content":{"parts":[{"text":"Other words."}]},"finishReason":"STOP"}]}\n\n'


class Breaking(httpx2.SyncByteStream):
    def __init__(self, content, resets):
        self.content, self.resets = content, resets

    def __iter__(self):
        yield self.content
        if self.resets:
            raise httpx2.ReadError("reset")


class Replayer:
    """A bare and a wrapped client, before an upstream in this process that gives the queued bodies."""

    def __init__(self):
        self.events, self.sent, self.bodies = [], [], []
        sender = httpx2.Client(transport=httpx2.MockTransport(self.answer))
        options = {"base_url": "https://provider.test", "api_version": "", "httpx_client": sender}
        self.bare = genai.Client(api_key="made-up", http_options=options)
        self.wrapped = Keel(on_event=self.events.append, clock=InstantClock()).wrap(self.bare)

    def answer(self, request):
        if request.method != "POST":
            return httpx2.Response(404)
        self.sent.append((str(request.url), request.read()))
        body = self.bodies.pop(0) if len(self.bodies) > 1 else self.bodies[0]
        return httpx2.Response(200, headers={"content-type": self.content_type}, stream=body)

    def chunks(self, client, recording, *bodies):
        """The recorded body is sent as it is, by the layer under `client.models`."""
        self.content_type, self.bodies = recording["headers"]["content-type"], list(bodies)
        self.events.clear()
        self.sent.clear()
        path, request = recording["path"].partition("?")[0], dict(recording["request"])
        if not is_stream(recording):
            return [json.loads(client._api_client.request("post", path, request).body)]
        return [
            json.loads(each.body) for each in client._api_client.request_streamed("post", f"{path}?alt=sse", request)
        ]

    def problem_with(self, recording):
        whole = Breaking(recording["body"].encode(), False)
        expected, sent = self.chunks(self.bare, recording, whole), list(self.sent)
        got = self.chunks(self.wrapped, recording, whole)
        if steps := [event for event in self.events if event.kind not in ("usage", "near_budget")]:
            return f"{steps[0].kind} {steps[0].data.get('cause', '')}"
        return "the request was changed" if self.sent != sent else None if got == expected else "the reply was changed"

    def broken_at_each_event(self, recording):
        """Yields whether the second try repeats the first, and "same", "error", "the other reply" or "MIXED"."""
        body = recording["body"].encode()
        expected = said(self.chunks(self.bare, recording, Breaking(body, False)))
        other = said(self.chunks(self.bare, recording, Breaking(OTHER_REPLY, False)))
        ends = [at + 4 for at in range(len(body)) if body.startswith(b"\r\n\r\n", at)]
        for place in {0, *ends, *(end - 4 for end in ends), *(end - 30 for end in ends)}:
            for resets, second in ((False, body), (True, body), (True, OTHER_REPLY)):
                tried = "repeats" if second is body else "differs"
                try:
                    got = said(
                        self.chunks(self.wrapped, recording, Breaking(body[:place], resets), Breaking(second, False))
                    )
                except errors.APIError:
                    yield tried, "error"
                else:
                    yield tried, "same" if got == expected else "the other reply" if got == other else "MIXED"


def is_stream(recording):
    return "event-stream" in recording["headers"]["content-type"]


def said(chunks):
    """The text, the other parts in order, and the finish reasons."""
    candidates = [candidate for chunk in chunks for candidate in chunk.get("candidates", ())]
    parts = [part for candidate in candidates for part in candidate.get("content", {}).get("parts", ())]
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    reasons = [candidate["finishReason"] for candidate in candidates if "finishReason" in candidate]
    return text, [part for part in parts if "text" not in part], reasons


def says(role, text):
    return {"role": role, "parts": [{"text": text}]}


def tool_step(number):
    call = {"functionCall": {"name": "look", "args": {}}, "thoughtSignature": "c2lnbmVk"}
    result = " ".join(f"Shelf {number} has box {box}." for box in range(50))
    answer = {"functionResponse": {"name": "look", "response": {"output": result}}}
    return [{"role": "model", "parts": [call]}, {"role": "user", "parts": [answer]}]


def lengthened(request):
    """Yields the place of the recorded part, whether the history was cut, and the problem if there is one."""
    items, work = request["contents"], [item for number in range(FILLER_STEPS) for item in tool_step(number)]
    before = [says("user", "List the shelves."), *work, says("model", "Listed."), *items]
    histories = [("among the cut steps", [*items, *work], "record"), ("as the newest steps", before, "record")]
    histories += [
        ("at the boundary", [*before, *tool_step(FILLER_STEPS)], KeepLast(n + 1)) for n in range(len(items) + 1)
    ]
    budget = max(Keel(budget=10**8).fit(request).tokens, judge(request).tokens) + ROOM
    for place, history, strategy in histories:
        yield place, *outcome_of("gemini", request | {"contents": history}, budget, strategy, {"user_first": True})


def main(path):
    logging.disable(logging.WARNING)
    with gzip.open(path, "rt") as lines:
        recordings = [each for each in map(json.loads, lines) if (each["kind"], each["status"]) == ("gemini", 200)]
    counts, failures, shared = Counter(), defaultdict(list), Replayer()
    for recording in recordings:
        replayers = {"replayed alone": Replayer(), "replayed through one Keel": shared}
        outcomes = [(place, False, replayer.problem_with(recording)) for place, replayer in replayers.items()]
        outcomes += lengthened(recording["request"])
        for tried, outcome in Replayer().broken_at_each_event(recording) if is_stream(recording) else ():
            outcomes.append(
                (f"broken stream, second try {tried}: {outcome}", False, "a mixture" if outcome == "MIXED" else None)
            )
        for place, was_cut, problem in outcomes:
            counts[f"{place}{': FAILED' if problem else ': cut' if was_cut else ''}"] += 1
            if problem:
                failures[place, problem].append(recording["name"])
    for outcome, count in sorted(counts.items()):
        print(f"{count:6}  {outcome}")
    for (place, problem), names in sorted(failures.items()):
        print(f"\n{place}, {len(names)} times: {problem}\n  such as {names[0]}")
    return 1 if failures or not counts else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
