"""CONTEXTKEEL_TEST_CLIENTS chooses other agents, and CONTEXTKEEL_TEST_STEPS another length."""

import os
import re

import pytest
from cli.commands import figures
from clients.agents import AGENTS
from clients.harness import run_session
from clients.script import Audit

from contextkeel.testing.counting import count_texts
from contextkeel.traces import read_trace

NAMES = os.environ.get("CONTEXTKEEL_TEST_CLIENTS", "claude,codex,opencode").split(",")
STEPS = int(os.environ.get("CONTEXTKEEL_TEST_STEPS", "70"))
BUDGET = 40_000
TRANSCRIPTS = {"claude": ".claude/projects", "codex": ".codex/sessions"}


def total(session, figure):
    found = re.findall(rf"{figure} (-?[\d,]*\d)", "\n".join(session.summaries))
    return sum(int(number.replace(",", "")) for number in found)


def check_transcript(session):
    """The agent sees one reply to each of its requests, so it never learns of the request that `recall` answered."""
    found = figures("inspect", session.home / TRANSCRIPTS[session.agent.name])
    (conversation,) = found["conversations"]
    seen = [session.requests[moment.number - 1] for moment in session.script.moments]
    assert [turn["input_tokens"] for turn in conversation["turns"]] == [request.tokens for request in seen]
    assert found["faults"] == []


def test_the_guidance_is_large():
    assert 5000 <= count_texts(["\n".join(Audit().guidance())]) < 5500


@pytest.mark.timeout(120 + 4 * STEPS)
@pytest.mark.parametrize("name", NAMES)
def test_an_agent_keeps_what_it_needs_and_recalls_what_was_cut(name, tmp_path):
    trace = tmp_path / "trace"
    session = run_session(AGENTS[name], Audit(steps=STEPS), tmp_path, "--budget", BUDGET, "--trace", trace)
    script, requests, last = session.script, session.requests, session.runs[-1]
    print(*session.summaries, sep="\n")

    assert [f"{request.number}: {request.refused}" for request in requests if request.refused] == []
    assert (last.returncode, script.steps_taken) == (0, STEPS), last.stdout[-2000:] + last.stderr[-2000:]
    assert script.gaps(requests) == []
    assert not AGENTS[name].calls_tools or (script.missed and script.missed in last.stdout)
    assert max(requests[moment.number - 1].tokens for moment in script.moments) <= BUDGET
    assert total(session, "requests") == len(script.moments)
    assert total(session, "cuts") == session.log.count(" cut model=") > 0
    assert total(session, "saved") > 0
    assert session.changed_files == []

    turns = [turn for conversation in read_trace(trace) for turn in conversation.turns]
    assert len(turns) == len(script.moments)
    assert {request.raw for request in requests if request.route == "reply"} <= {
        call.body for turn in turns for call in turn.calls
    }
    size, last_size = sum(file.stat().st_size for file in trace.iterdir()), len(turns[-1].body)
    print(f"The trace has {size:,} bytes, and the last request {last_size:,}.")
    assert size <= 3 * last_size
    if name in TRANSCRIPTS:
        check_transcript(session)
