"""LangChain and Google ADK on Gemini, given a long task and a small window that they are not told of."""

import asyncio
import re

import pytest
from google import genai
from histories import filler, text_of
from pages import reader_of

from contextkeel import Keel
from contextkeel.testing import Call, Fault, Provider

MODEL, TASK = "gemini-3-flash-preview", "Read the whole report, and tell me the code on its first page."
STEPS, WINDOW = 30, 3000
NOTES = "The report is being read page by page."


def langchain(keel, read_page, is_async=False):
    from langchain.agents import create_agent
    from langchain_google_genai import ChatGoogleGenerativeAI

    model = ChatGoogleGenerativeAI(model=MODEL, streaming=is_async)
    model.client = keel.wrap(model.client)
    agent, asked = create_agent(model, tools=[read_page]), ({"messages": TASK}, {"recursion_limit": 1000})
    return (asyncio.run(agent.ainvoke(*asked)) if is_async else agent.invoke(*asked))["messages"][-1].text


def adk(keel, read_page, is_streamed=False):
    from google.adk.agents import Agent, RunConfig
    from google.adk.models import Gemini
    from google.adk.runners import InMemoryRunner

    agent = Agent(name="reader", model=Gemini(model=MODEL, client=keel.wrap(genai.Client())), tools=[read_page])
    config = RunConfig(streaming_mode="sse" if is_streamed else None)
    events = asyncio.run(InMemoryRunner(agent).run_debug(TASK, run_config=config, quiet=True))
    return events[-1].content.parts[0].text


def model(request):
    """Knows only what it is sent, so it stops if a cut loses the task or the newest step."""
    if "with the notes alone" in request.text:
        return NOTES
    if "the code on its first page" not in request.text:
        return "What was I doing?"
    newest = text_of(request.body["contents"][-1])
    if found := re.search(r"matches.*Page 1\. The code is (K-\d+)", newest, re.DOTALL):
        return f"The code is {found[1]}."
    page = int(read[1]) if (read := re.search(r"Page (\d+)\. The code", newest)) else 0
    return Call("read_page", {"number": page + 1}) if page < STEPS else Call("recall", {"query": "Page 1."})


@pytest.mark.parametrize("is_streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("recipe", [langchain, adk])
def test_an_agent_finishes_a_task_far_beyond_its_window_and_recalls_its_start(recipe, is_streamed, tmp_path):
    faults = [None, Fault.rate_limit(retry_after=0), Fault.cut(after_events=1, by="close")]
    provider, pages_read = Provider(window=WINDOW, replies=model, faults=faults), []

    def read_page(number: int) -> str:
        """Read one page of the report."""
        pages_read.append(number)
        return f"Page {number}. The code is K-{7000 + number}. {filler(300, number)}"

    with reader_of(__file__, provider, tmp_path):
        assert recipe(Keel(), read_page, is_streamed) == "The code is K-7001."
    assert pages_read == list(range(1, STEPS + 1))
    assert [request.refused[:21] for request in provider.refused] == ["The input token count"]  # it tells the window
    assert provider.requests[0].stream == is_streamed and any(NOTES in request.text for request in provider.requests)
