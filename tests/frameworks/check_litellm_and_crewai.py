"""The LiteLLM and CrewAI examples of docs/frameworks.md. `.ci/frameworks` runs them, in an environment of their own."""

import asyncio
import json
import os
import re

import pytest
from pages import ROOT, examples, reader_of

from contextkeel.testing import Call, Fault, Provider

PAGE = ROOT / "docs" / "frameworks.md"
START = examples(PAGE)[0]
LITELLM, CREWAI = (next(code for code in examples(PAGE, "py") if name in code) for name in ("litellm", "crewai"))
ANSWER, WINDOW = "The tide turns at noon.", 3000
BEDROCK = "bedrock/converse/anthropic.claude-sonnet-4-5"
MODELS = {
    "openai/gpt-4o": {},
    "openai/responses/gpt-5.5": {},
    "azure/deployment": {"api_version": "2024-10-21"},
    "anthropic/claude-sonnet-4-5": {},
    "deepseek/deepseek-chat": {},
    "dashscope/qwen-plus": {},
    "openrouter/qwen/qwen3": {},
    "gemini/gemini-2.5-pro": {},
    "ollama_chat/main": {},
    BEDROCK: {"aws_region_name": "us-east-1"},
}
HISTORY = [{"role": ("user", "assistant")[n % 2], "content": f"Parcel {n} left the depot. " * 15} for n in range(61)]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    provider = Provider(window=WINDOW, cap_counts=False, default_reply=ANSWER)
    with reader_of(PAGE, provider, tmp_path_factory.mktemp("litellm")) as run, asyncio.Runner() as runner:
        run(START.replace("Keel()", "Keel(summarizer=None)"))
        yield provider, run(LITELLM).litellm, runner


def completed(scene, is_async, **request):
    _, litellm, runner = scene

    async def complete():
        reply = await litellm.acompletion(**request)
        return [chunk async for chunk in reply] if request["stream"] else reply

    request["api_base"] = os.environ["ANTHROPIC_BASE_URL"] + "/v1beta" * request["model"].startswith("gemini/")
    reply = runner.run(complete()) if is_async else litellm.completion(**request)
    if request["stream"]:
        return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
    return reply.choices[0].message.content


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("model", MODELS)
def test_litellm_gets_its_answer_despite_an_overflow_and_a_broken_reply(scene, model, is_async, stream):
    provider, cut = scene[0], iter([Fault.cut(after_events=2)])
    provider.faults = lambda request: None if request.refused else next(cut, None)
    request = {"model": model, "messages": HISTORY, "api_key": "made-up", "stream": stream, **MODELS[model]}
    assert completed(scene, is_async, **request) == ANSWER
    last = next(request for request in reversed(provider.requests) if request.route == "reply")
    assert next(cut, None) is None and "<record>" in last.text and last.tokens < WINDOW


def test_what_litellm_signs_for_aws_passes_unchanged_with_a_warning(scene, caplog):
    provider, keys = scene[0], {"aws_access_key_id": "AKIDMADEUP", "aws_secret_access_key": "made-up"}
    provider.faults, provider.window = [], None
    assert completed(scene, False, model=BEDROCK, messages=HISTORY, stream=False, **keys, **MODELS[BEDROCK]) == ANSWER
    assert len(provider.requests[-1].body["messages"]) == len(HISTORY)
    assert "signed with SigV4 pass through unprotected" in caplog.text


def reading_model(request):
    """Knows only what it is sent, so it stops if a cut loses the task or the newest step."""
    if "with the notes alone" in request.text:
        return "The report is being read page by page."
    if "the code on its first page" not in request.text:
        return "What was I doing?"
    results = [message["content"] for message in request.body["messages"] if message["role"] == "tool"]
    newest = json.dumps(results[-1:])
    if found := re.search(r"matches.*Page 1\. The code is (K-\d+)", newest):
        return f"The code is {found[1]}."
    page = int(read[1]) if (read := re.search(r"Page (\d+)\. The code", newest)) else 0
    return Call("read_page", {"number": page + 1}) if page < 30 else Call("recall", {"query": "Page 1."})


@pytest.mark.parametrize("kickoff", ["crew.kickoff()", "asyncio.run(crew.akickoff())"])
def test_a_crew_finishes_a_task_several_times_its_window_and_recalls_its_start(kickoff, tmp_path):
    provider, pages_read = Provider(window=WINDOW, replies=reading_model, faults=[None, Fault.reset()]), []

    def read_page(number: int) -> str:
        """Read one page of the report."""
        pages_read.append(number)
        return f"Page {number}. The code is K-{7000 + number}. " + "The tide was high that day. " * 50

    with reader_of(PAGE, provider, tmp_path) as run:
        run(START + "import asyncio").read_page = read_page
        assert run(CREWAI.replace("crew.kickoff()", kickoff)).answer == "The code is K-7001."
    assert pages_read == list(range(1, 31)) and len(provider.refused) <= 1
    assert "<record>" in provider.requests[-1].text
