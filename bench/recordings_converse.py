"""Check contextkeel against Converse exchanges that Bedrock accepted, through boto3.

Each must pass unchanged and in one call. Each stream, broken at each event, must give the same reply or an error. Then
each request is lengthened until it is cut, and the simulated provider judges each view.

python bench/recordings_converse.py RECORDINGS.jsonl.gz

A line is as in recordings.py, with the `kind` "converse", its `path`, and for a stream `body_base64`.
"""

import gzip
import json
import logging
import re
import sys
from base64 import b64decode
from collections import Counter, defaultdict
from pathlib import Path
from urllib.parse import unquote

from botocore.exceptions import BotoCoreError, ClientError
from recordings import FILLER_STEPS, ROOM, KeepLast
from urllib3.exceptions import ProtocolError

from contextkeel import Keel
from contextkeel.recovery.clock import InstantClock
from contextkeel.testing import eventstream, judge, sign_thinking

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from dialects import DIALECTS
from dialects.converse import answered_by, bedrock

CONVERSE = DIALECTS["converse"]
THROTTLED = eventstream.frame("exception", "throttlingException", {"message": "Too many requests."})


def with_bytes(value, name=""):
    """As boto3 takes a request."""
    if isinstance(value, list):
        return [with_bytes(item) for item in value]
    if isinstance(value, dict) and name not in ("input", "json"):
        return {key: with_bytes(item, key) for key, item in value.items()}
    return b64decode(value) if name in ("bytes", "redactedContent") else value


def arguments_of(recording):
    return {"modelId": unquote(recording["path"].split("/")[2]), **with_bytes(recording["request"])}


class Replayer:
    """A client whose upstream is in this process. It gives each of `bodies` in turn, and then the last again."""

    def __init__(self):
        self.bare = answered_by(bedrock(), self.answer)

    def answer(self, request):
        self.sent.append((request.url, request.body))
        return 200, {}, self.bodies[min(len(self.sent), len(self.bodies)) - 1]

    def reply(self, client, recording, *bodies):
        self.sent, self.bodies = [], bodies
        if "body_base64" in recording:
            return list(client.converse_stream(**arguments_of(recording))["stream"])
        return client.converse(**arguments_of(recording))

    def problem_with(self, keel, recording):
        body = [b64decode(recording["body_base64"]) if "body_base64" in recording else recording["body"].encode()]
        expected, sent = self.reply(self.bare, recording, body), self.sent
        if self.reply(keel.wrap(self.bare), recording, body) != expected:
            return "the reply was changed"
        return None if self.sent == sent else "the request was changed or sent again"

    def breaks(self, recording):
        """The outcome of each break, where the provider then gives the same reply or another one."""
        frames = CONVERSE.frames(b64decode(recording["body_base64"]))
        other = CONVERSE.frames(b"".join(other_reply()))
        wholes = [summed(self.reply(self.bare, recording, body)) for body in (frames, other)]
        for at in range(len(frames)):
            for how, broken in broken_at(frames, at).items():
                for then, again in (("the same", frames), ("another", other)):
                    client = Keel(clock=InstantClock()).wrap(self.bare)
                    try:
                        got = summed(self.reply(client, recording, broken(), again))
                    except (ClientError, BotoCoreError):
                        got = None
                    yield f"broken, then {then} reply", outcome_of(got, wholes[0], wholes[again is other]), how


def outcome_of(got, first, second):
    """None for a mixture. Reasoning that had ended may be followed by the second reply's answer, in any format."""
    if got is None or got in (first, second):
        return "error" if got is None else "whole"
    reasoning = [each for each in got if "reasoning" in each[0][2]]
    answers = [
        [piece for place, piece in reply if piece and place[2] in ("text", "toolUseinput")] for reply in (got, second)
    ]
    is_sound = reasoning == [each for each in first if "reasoning" in each[0][2]] and answers[0] == answers[1]
    return "the first's whole reasoning, then the second's whole answer" if reasoning and is_sound else None


def broken_at(frames, at):
    def reset():
        yield from frames[:at]
        raise ProtocolError("Connection reset")

    return {
        "a clean end": lambda: frames[:at],
        "half a frame": lambda: [*frames[:at], frames[at][:-9]],
        "a corrupt frame": lambda: [*frames[:at], frames[at][:-6] + b"#" + frames[at][-5:], *frames[at + 1 :]],
        "an exception": lambda: [*frames[:at], THROTTLED],
        "a reset": reset,
    }


def other_reply():
    yield eventstream.frame("event", "messageStart", {"role": "assistant"})
    for word in ("Quite", " another", " answer."):
        yield eventstream.frame("event", "contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": word}})
    yield eventstream.frame("event", "contentBlockStop", {"contentBlockIndex": 0})
    yield eventstream.frame("event", "messageStop", {"stopReason": "end_turn"})


def summed(events):
    """A stream's reply, however it was split into deltas. Bedrock's own usage event may be missing."""
    found = []
    for ((name, event),) in (event.items() for event in events if "metadata" not in event):
        kind, piece = next(iter(event.get("delta", {"": None}).items()))
        while isinstance(piece, dict):
            ((inner, piece),) = piece.items()
            kind += inner
        place = name, event.get("contentBlockIndex"), kind
        if isinstance(piece, str) and found[-1][0] == place:
            piece = found.pop()[1] + piece
        found.append((place, event if piece is None else piece))
    return found


def tool_step(number):
    id, result = f"filler_{number}", " ".join(f"Shelf {number} has box {box}." for box in range(50))
    return [*CONVERSE.assistant("", [(id, "look", {})], "Next shelf.", 0), *CONVERSE.results([(id, "look", result)])]


def lengthenings(items):
    """For each place that the recorded part can take: its name, the history and the strategy."""
    work = [item for number in range(FILLER_STEPS) for item in tool_step(number)]
    listed = CONVERSE.assistant("Listed.", [], None, 0) if items[0]["role"] == "user" else []
    before = [CONVERSE.user("List the shelves."), *work, *listed, *items]
    yield "among the cut steps", [*items, *work], "record"
    yield "as the newest steps", before, "record"
    if len(items) > 2:
        yield "on both sides of the cut", [items[0], *work, *items[1:]], "record"
    for kept in range(1, len(items) + 2):
        yield "at the boundary", [*before, *tool_step(FILLER_STEPS)], KeepLast(kept)


def views(request):
    request = CONVERSE.tools(["look"]) | request
    budget = max(Keel(budget=10**8).fit(request).tokens, judge(request, "converse").tokens) + ROOM
    for place, history, strategy in lengthenings(request["messages"]):
        lengthened = with_bytes(sign_thinking(request | {"messages": history}))
        if problems := judge(lengthened, "converse", alternate=True).problems:
            yield place, None, f"the history itself is refused: {problems[0]}"
            continue
        fitted = Keel(budget=budget, strategy=strategy).fit(lengthened)
        verdict = judge(fitted.request, "converse", alternate=True, user_first=fitted.report.cut)
        problems = verdict.problems + ["the view is over its budget"] * (verdict.tokens > budget)
        yield place, None if problems else "cut" if fitted.report.cut else "not cut", problems and problems[0]


def main(path):
    logging.disable(logging.WARNING)
    with gzip.open(path, "rt") as lines:
        recordings = [each for each in map(json.loads, lines) if (each["kind"], each["status"]) == ("converse", 200)]
    counts, failures, replayer, shared = Counter(), defaultdict(list), Replayer(), Keel(clock=InstantClock())
    for recording in recordings:
        keels = {"replayed alone": Keel(clock=InstantClock()), "replayed through one Keel": shared}
        problems = {place: replayer.problem_with(keel, recording) for place, keel in keels.items()}
        outcomes = [(place, None if problem else "unchanged", problem) for place, problem in problems.items()]
        outcomes += replayer.breaks(recording) if "body_base64" in recording else ()
        for place, outcome, problem in [*outcomes, *views(arguments_of(recording))]:
            counts[f"{place}: {outcome or 'FAILED'}"] += 1
            if not outcome:
                failures[place, re.sub(r"\w*\d\w*", "N", problem)].append(recording["name"])
    for outcome, count in sorted(counts.items()):
        print(f"{count:6}  {outcome}")
    for (place, problem), names in sorted(failures.items()):
        print(f"\n{place}, {len(names)} times: {problem}\n  such as {names[0]}")
    return 1 if failures or not counts else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
