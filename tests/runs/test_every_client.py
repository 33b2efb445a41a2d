"""One customer's case, through each client that `wrap` takes."""

import asyncio
import base64

import ollama
import pytest
from dialects.converse import in_front_of
from google import genai
from pydantic import BaseModel
from runs.scenes import async_client_of, client_of, command
from transport.test_claude_on_clouds import Cloud

from contextkeel import ApprovalNeeded, Keel, RunStopped, tool
from contextkeel.testing import Call, Fault, Provider, Reply

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 400
KINDS = ["chat", "responses", "anthropic", "bedrock", "vertex", "gemini", "ollama"]


class Outcome(BaseModel):
    yuan: int


@pytest.fixture(params=[*KINDS, "converse", *(f"{kind} async" for kind in KINDS)])
def scene(request, stack, monkeypatch):
    """A provider, a way to make its client, whether that is async, and the options that it needs."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    kind, _, is_async = request.param.partition(" ")
    if kind in ("bedrock", "vertex"):
        cloud = Cloud(kind)
        return cloud.provider, lambda: cloud.bare(bool(is_async)), is_async, {}
    provider = Provider()
    url = stack.enter_context(provider.serve()) if kind in ("gemini", "ollama") else None

    def client():
        if kind == "gemini":
            made = genai.Client(api_key="made-up", http_options={"base_url": url})
            stack.callback(made.close)
            return made.aio if is_async else made
        if kind == "ollama":
            return (ollama.AsyncClient if is_async else ollama.Client)(url, trust_env=False, verify=False)
        return (
            in_front_of(provider)
            if kind == "converse"
            else (async_client_of if is_async else client_of)(provider, kind)
        )

    return provider, client, is_async, {"api": "responses"} if kind == "responses" else {}


def test_tools_approval_streaming_an_image_and_a_typed_answer(scene, disk, tmp_path):
    provider, new_client, is_async, options = scene
    keel, refunds, task = Keel(store=disk.path), [], {"model": "m", "system": "Be kind.", **options}
    photos = [Call("photo", {"number": number}) for number in (1, 2)]
    refunding = [Call("refund", {"yuan": yuan}) for yuan in (900, 90)]
    provider.replies = [
        Reply("Let me look.", calls=photos),
        Reply(calls=refunding),
        "Ninety.",
        '{"yuan": 90}',
        "You are welcome.",
    ]

    @tool(idempotent=True)
    def photo(number: int):
        return PNG if number == 1 else "No second photo."

    @tool(needs_approval=True)
    def refund(yuan: int) -> str:
        refunds.append(yuan)
        return "Refunded."

    async def on_a_loop(streams, **more):
        async with keel.run("job", tools=[photo, refund]) as run:
            if streams:
                return [event async for event in run.astream(client, **task, **more)]
            return await run.acomplete(client, **task, **more)

    def go(streams, **more):
        if is_async:
            return loop.run(on_a_loop(streams, **more))
        with keel.run("job", tools=[photo, refund]) as run:
            return list(run.stream(client, **task, **more)) if streams else run.complete(client, **task, **more)

    client = new_client()
    with asyncio.Runner() as loop:
        events = go(True, prompt="My teapot broke.")
        assert [event.text for event in events if event.kind == "text"] == ["Let", " me", " look."]
        assert events[-1].call.arguments == {"yuan": 900}
        command(disk.path, "resolve", "job", "--deny", "Too much.")
        with pytest.raises(ApprovalNeeded):
            go(False)
        command(disk.path, "resolve", "job", "--approve")
        assert go(False, response_format=Outcome) == Outcome(yuan=90) and refunds == [90]
        command(disk.path, "export", "job", tmp_path / "job.json")
        assert "done" in command(disk.path, "import", tmp_path / "job.json")
        command(disk.path, "resolve", "job", "--instruction", "Thanks.")
        provider.faults = [Fault.auth()]
        with pytest.raises(RunStopped, match=r"HTTP 40\d"):
            go(True)
        assert go(True)[-1].answer == "You are welcome."
    last = [request for request in provider.requests if request.route == "reply"][-1]
    said = ("Be kind.", "My teapot", "Let me look.", "No second photo.", "Too much.", "Refunded.", "Thanks.")
    assert not provider.refused and all(last.text.count(text) == 1 for text in said)
    assert base64.b64encode(PNG) in last.raw and 765 < last.tokens < 2000
    shown = command(disk.path, "show", "job")
    assert all(text in shown for text in (*said[1:], 'refund({"yuan":90})'))
