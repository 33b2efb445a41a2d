"""The examples of docs/frameworks.md, given a long task and a small window that they are not told of."""

import asyncio
import re

import pytest
from histories import filler, items_of, text_of
from pages import ROOT, examples, reader_of

from contextkeel.profiles.counting import count
from contextkeel.testing import Call, Fault, Provider

PAGE = ROOT / "docs" / "frameworks.md"
START, LANGCHAIN, LANGCHAIN_ANTHROPIC, PYDANTIC_AI, AGENTS_SDK, *_ = examples(PAGE)
STEPS, WINDOW = 100, 4000
# Its default output cap is larger than that window.
WITH_ANTHROPIC = "from langchain.agents import create_agent" + LANGCHAIN_ANTHROPIC.replace(
    '4-5"', '4-5", max_tokens=500'
)
NOTES = "The report is being read page by page."


def model(request):
    """Knows only what it is sent, so it stops if a cut loses the task or the newest step."""
    if "with the notes alone" in request.text:
        return NOTES
    if "the code on its first page" not in request.text:
        return "What was I doing?"
    newest = text_of(items_of(request.body)[-1])
    if found := re.search(r"matches.*Page 1\. The code is (K-\d+)", newest, re.DOTALL):
        return f"The code is {found[1]}."
    page = int(read[1]) if (read := re.search(r"Page (\d+)\. The code", newest)) else 0
    return Call("read_page", {"number": page + 1}) if page < STEPS else Call("recall", {"query": "Page 1."})


@pytest.mark.parametrize(
    ("example", "format"),
    [
        (LANGCHAIN, "chat"),
        (WITH_ANTHROPIC, "anthropic"),
        (PYDANTIC_AI, "chat"),
        (AGENTS_SDK, "responses"),
    ],
    ids=["LangChain", "LangChain with Anthropic", "Pydantic AI", "Agents SDK"],
)
def test_an_agent_finishes_a_task_five_times_its_window_and_recalls_its_start(example, format, tmp_path):
    provider, pages_read = Provider(window=WINDOW, replies=model, faults=[None, Fault.rate_limit(retry_after=0)]), []

    def read_page(number: int) -> str:
        """Read one page of the report."""
        pages_read.append(number)
        return f"Page {number}. The code is K-{7000 + number}. {filler(200, number)}"

    with reader_of(PAGE, provider, tmp_path) as run:
        run(START).read_page = read_page
        assert run(example).answer == "The code is K-7001."
    assert pages_read == list(range(1, STEPS + 1))
    assert sum(count(filler(200, number)) for number in pages_read) > 5 * WINDOW
    assert len(provider.refused) <= 1  # the overflow that tells the window
    last = provider.requests[-1]
    assert last.format == format and NOTES in last.text and "recall" not in example


def with_recall_declared(example):
    example = example.replace("[read_page]", "[read_page, recall]")
    return "from contextkeel import recall\n" + example.replace("(read_page)]", "(read_page), function_tool(recall)]")


@pytest.mark.parametrize(
    ("example", "old", "new", "format"),
    [
        (LANGCHAIN, '"gpt-5.5"', '"gpt-5", use_responses_api=True', "responses"),
        (PYDANTIC_AI, "OpenAIChatModel", "OpenAIResponsesModel", "responses"),
        (AGENTS_SDK, "OpenAIResponsesModel", "OpenAIChatCompletionsModel", "chat"),
    ],
    ids=["LangChain", "Pydantic AI", "Agents SDK"],
)
def test_the_other_format_and_a_declared_recall_work(example, old, new, format, tmp_path):
    provider = Provider(replies=[Call("read_page", {"number": 1}), Call("recall", {"query": "Page 1."}), "Found."])
    with reader_of(PAGE, provider, tmp_path) as run:
        run(START)
        assert run(with_recall_declared(example.replace(old, new))).answer == "Found."
    assert provider.requests[-1].format == format and provider.requests[-1].text.count("K-7001") == 2


def test_langchain_is_protected_when_it_runs_async(tmp_path):
    provider = Provider(replies=[Call("recall", {"query": "first page"}), "Found."])
    with reader_of(PAGE, provider, tmp_path) as run:
        run(START)
        agent = run(with_recall_declared(LANGCHAIN).rpartition("answer =")[0]).agent
        asyncio.run(agent.ainvoke({"messages": "Read the first page."}))
    assert "user said: Read the first page." in provider.requests[-1].text


def test_langchain_with_anthropic_is_protected_when_it_streams_async(tmp_path):
    async def listen(model):
        return "".join([chunk.text async for chunk in model.astream("When?")])

    provider = Provider(default_reply="The tide turns at noon.", faults=[Fault.cut(after_events=5)])
    with reader_of(PAGE, provider, tmp_path) as run:
        run(START)
        assert asyncio.run(listen(run(LANGCHAIN_ANTHROPIC.partition("agent =")[0]).model)) == provider.default_reply
    assert len(provider.requests) == 2
