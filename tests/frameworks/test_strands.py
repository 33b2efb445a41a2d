"""Strands on Bedrock, given a long task and a small window that it is not told of."""

import re

import boto3
import pytest
from dialects.converse import ACCESS_KEY, SECRET_KEY
from histories import filler, text_of
from recovery.talking import settle
from strands import Agent, tool
from strands.models import BedrockModel

from contextkeel import Keel
from contextkeel.recovery.clock import InstantClock
from contextkeel.testing import Call, Fault, Provider, Reply

STEPS, WINDOW = 40, 3000


def answer(request):
    """Knows only what it is sent, so it stops if a cut loses the task or the newest step."""
    if "with the notes alone" in request.text:
        return "The report is being read page by page."
    if "the code on its first page" not in request.text:
        return "What was I doing?"
    newest = text_of(request.body["messages"][-1])
    if found := re.search(r"matches.*Page 1\. The code is (K-\d+)", newest, re.DOTALL):
        return f"The code is {found[1]}."
    page = int(read[1]) if (read := re.search(r"Page (\d+)\. The code", newest)) else 0
    call = Call("read_page", {"number": page + 1}) if page < STEPS else Call("recall", {"query": "Page 1."})
    return Reply(f"That was page {page}." if page < STEPS else "", calls=[call])


@pytest.mark.parametrize(("streaming", "api_key"), [(True, None), (False, "made-up-key")], ids=["signed", "API key"])
def test_an_agent_finishes_a_task_several_times_its_window_and_recalls_its_start(streaming, api_key):
    faults = [None, Fault.rate_limit(), Fault.cut(after_events=3)]
    provider = Provider(window=WINDOW, replies=answer, faults=faults, api_key=api_key, alternate=True, user_first=True)
    pages_read, keel = [], Keel(clock=InstantClock())

    @tool
    def read_page(number: int) -> str:
        """Read one page of the report."""
        pages_read.append(number)
        return f"Page {number}. The code is K-{7000 + number}. {filler(200, number)}"

    with provider.serve() as url:
        session = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1")
        options = {"boto_session": session, "endpoint_url": url, "streaming": streaming, "api_key": api_key}

        model = BedrockModel(model_id="us.anthropic.claude-sonnet-4-5-20250929-v1:0", **options)
        model.client = keel.wrap(model.client)
        agent = Agent(model=model, tools=[read_page], context_manager=False)

        result = agent("Read the whole report, then tell me the code on its first page.")
        settle()
    assert str(result).strip() == "The code is K-7001."
    assert pages_read == list(range(1, STEPS + 1)) and len(agent.messages) == 2 * STEPS + 2
    assert all("too long" in sent.refused or "context limit" in sent.refused for sent in provider.refused)
    assert 1 <= len(provider.refused) < STEPS / 4  # Bedrock does not say how large its window is
