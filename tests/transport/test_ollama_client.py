"""Ollama's own client, wrapped and through the proxy."""

import asyncio
import json
import socket
from base64 import b64encode
from contextlib import closing

import httpx
import ollama
import pytest
from histories import History, filler, fit
from ollama_talk import OllamaTalk
from proxy.serving import in_thread

from contextkeel import Fallback, Keel, Retry, SettingsError
from contextkeel.formats import format_of
from contextkeel.recovery.classifier import classify
from contextkeel.recovery.clock import InstantClock
from contextkeel.testing import Call, Fault, Provider, Reply

ANSWER = "The tide turns at noon, 潮水在中午转向。 Then we sail."
TOOLS = History("ollama").with_tools("read").fields["tools"]


@pytest.fixture
def url(stack, provider):
    return stack.enter_context(provider.serve())


@pytest.fixture(params=["wrap", "async", "proxy"])
def connect(request, stack, url):
    def connect(**settings):
        if request.param == "proxy":
            talk = OllamaTalk(stack.enter_context(in_thread(url, **settings)), is_wrapped=False)
        else:
            talk = OllamaTalk(url, is_async=request.param == "async", **settings)
        return stack.enter_context(closing(talk))

    return connect


def canned(*bodies, **settings):
    """A wrapped client whose calls get these bodies, one each."""
    left = list(bodies)
    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=left.pop(0)))
    return Keel(clock=InstantClock(), **settings).wrap(ollama.Client("http://provider.test", transport=transport))


def line(done=False, **message):
    return json.dumps({"message": {"role": "assistant", "content": "", **message}, "done": done}).encode() + b"\n"


def test_wrap_gives_the_same_type_and_leaves_the_original_as_it_was(provider, url):
    class Mine(ollama.Client):
        pass

    with Mine(url, headers={"authorization": "Bearer made-up"}, trust_env=False) as bare:
        before = dict(vars(bare))
        with Keel(retry=Retry(attempts=2), clock=InstantClock()).wrap(Keel().wrap(bare)) as wrapped:
            assert type(wrapped) is Mine and vars(bare) == before
            provider.faults = [Fault.overloaded()] * 3
            with pytest.raises(ollama.ResponseError):
                wrapped.chat("main", [{"role": "user", "content": "Hello"}])
            assert len(provider.requests) == 2  # one layer of retries
            assert wrapped._client.headers["authorization"] == "Bearer made-up"
        with pytest.raises(ollama.ResponseError, match="Overloaded"):
            bare.chat("main", [{"role": "user", "content": "Hello"}])
    assert {request.headers["authorization"] for request in provider.requests} == {"Bearer made-up"}


@pytest.mark.parametrize("stream", [False, True])
def test_failures_are_retried_and_the_last_is_the_sdks_own_error(provider, connect, stream):
    talk = connect()
    provider.faults = [Fault.overloaded(), Fault.reset(), Fault(status=500).inside_200(), None]
    provider.faults.append(Fault(status=404, message="model 'main' not found"))
    assert talk.ask(stream=stream).content == "OK."
    with pytest.raises(ollama.ResponseError) as raised:
        talk.ask(stream=stream)
    assert (raised.value.status_code, raised.value.error) == (404, "model 'main' not found")
    assert len(provider.requests) == 5


@pytest.mark.parametrize("is_async", [False, True])
def test_a_server_that_is_not_running_is_the_sdks_connection_error(is_async):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        talk = OllamaTalk(f"http://127.0.0.1:{unused.getsockname()[1]}", is_async=is_async)
        with closing(talk), pytest.raises(ConnectionError, match="Failed to connect to Ollama"):
            talk.ask(filler(2000))


@pytest.mark.parametrize("after_events", [1, 3, 5, 12, 13])
def test_a_stream_that_ends_without_done_is_finished_once(provider, connect, after_events):
    provider.default_reply = Reply(ANSWER, reasoning="Let me see.", calls=[Call("read", {"page": 1})] * 2)
    provider.faults = [Fault.cut(after_events=after_events)]
    message = connect().ask(stream=True, think=True, tools=TOOLS)
    assert (message.thinking, message.content, len(message.tool_calls)) == ("Let me see.", ANSWER, 2)
    assert len(provider.requests) == 2


def test_a_stream_that_cannot_be_finished_raises(provider, connect):
    provider.default_reply, provider.faults = ANSWER, lambda _: Fault.cut(after_events=3)
    talk = connect()
    with pytest.raises(ollama.ResponseError, match="incomplete"):
        talk.ask(stream=True)
    assert talk.text == "The tide turns" and not any(piece.done for piece in talk.pieces)


def test_a_request_that_does_not_say_so_is_a_stream():
    provider = Provider(default_reply=ANSWER, faults=[Fault.cut(after_events=2)])
    client = Keel(clock=InstantClock()).http_client(provider.http_client(base_url="http://provider.test"))
    response = client.post("/api/chat", json=History("ollama").user("When?").request)
    pieces = [json.loads(each) for each in response.iter_lines()]
    assert response.headers["content-type"] == "application/x-ndjson" and pieces[-1]["done"]
    assert "".join(piece["message"]["content"] for piece in pieces) == ANSWER


@pytest.mark.parametrize("stream", [False, True])
def test_the_words_of_an_unfinished_reply_are_not_taken_for_an_error(stream):
    said = "Your API key is invalid."
    for end in range(1, len(line(content=said))):
        client = canned(line(content=said)[: end if stream else None], line(content=said, done=True))
        answer = client.chat("main", [{"role": "user", "content": "Why?"}], stream=stream)
        assert [(piece.message.content, piece.done) for piece in (answer if stream else [answer])] == [(said, True)]


def test_odd_but_whole_streams_arrive_whole():
    call = {"function": {"name": "read", "arguments": {}}}
    body = line(thinking="So.", content="One") + b"\r\n\n" + line(content=" two", tool_calls=[call], done=True).strip()
    pieces = list(canned(body).chat("main", [{"role": "user", "content": "Go."}], stream=True))
    assert [piece.message.content for piece in pieces] == ["One", " two"] and pieces[1].message.tool_calls


def test_loading_a_model_is_no_empty_answer():
    assert canned(line(done=True)).chat("main", []).done


@pytest.mark.parametrize("stream", [False, True])
def test_the_model_recalls_what_was_cut_and_the_client_never_sees_it(provider, connect, stream):
    history = History("ollama").user("Read it all.").step("read", {"page": 0}, f"{filler(200)} The code is K-7001.")
    recall = Call("recall", {"query": "The code is"})
    provider.replies = [Reply("Let me look.", calls=[recall]), Reply("Found.", calls=[Call("read", {"n": 1}), recall])]
    talk, messages = connect(budget=2500), history.work(60).request["messages"]
    message = talk.ask(messages, stream=stream, tools=TOOLS)
    assert message.content == "Let me look.\n\nFound."
    assert [call.function.name for call in message.tool_calls] == ["read"]
    assert "K-7001" in provider.requests[-1].body["messages"][-1]["content"]

    talk.ask([*messages, message, {"role": "tool", "content": "Page one."}], tools=TOOLS)
    before, after = (request.body["messages"] for request in provider.requests[-2:])
    assert after[: len(before)] == before  # for the cache
    assert [each.get("tool_name") for each in after[-2:]] == [None, "recall"]  # in the order of the calls


def test_a_fallback_on_another_server_gets_no_key_and_no_thinking_that_it_lacks(provider, url):
    spare = Provider(default_reply="Spare.", faults=[Fault(status=400, message='"spare" does not support thinking')])
    provider.faults = lambda _: Fault.overloaded()
    with (
        spare.serve() as spare_url,
        ollama.Client(url, headers={"authorization": "Bearer made-up"}, trust_env=False) as bare,
    ):
        client = Keel(fallbacks=[Fallback("spare", base_url=spare_url)], clock=InstantClock()).wrap(bare)
        assert client.chat("main", [{"role": "user", "content": "Hello"}], think=True).message.content == "Spare."
        with pytest.raises(SettingsError, match="same wire format"):
            Keel(fallbacks=[Fallback("gpt", base_url="https://api.openai.com/v1")]).wrap(bare)
    assert "think" not in spare.requests[-1].body and "authorization" not in spare.requests[-1].headers


def test_other_routes_pass_through_and_generate_is_warned_of(provider, connect, caplog):
    talk = connect()
    talk.ask()

    def done(call):
        return talk.runner.run(call) if isinstance(talk.client, ollama.AsyncClient) else call

    assert [model.model for model in done(talk.client.list()).models] == ["main:latest"]
    with pytest.raises(ollama.ResponseError, match="/api/show"):  # the simulator has no such page
        done(talk.client.show("main"))
    assert "unprotected" not in caplog.text
    with pytest.raises(ollama.ResponseError, match="/api/generate"):
        done(talk.client.generate("main", "Once upon a time"))
    assert "/api/generate pass through unprotected" in caplog.text


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (400, "the input length exceeds the context length", "context_overflow"),
        (400, "the prompt is longer than the context length currently available to the model", "context_overflow"),
        (
            400,
            '{"error":{"message":"request (900 tokens) exceeds the available context size (512 tokens)"}}',
            "context_overflow",
        ),
        (400, "registry.ollama.ai/library/main:latest does not support tools", "bad_request"),
        (404, "model 'main' not found", "model_unavailable"),
        (500, "model requires more system memory (9 GiB) than is available (4 GiB)", "model_unavailable"),
        (500, "error parsing tool call: unexpected end of JSON input", "server_error"),
        (500, 'error parsing tool call: raw=\'{"q": "context length exceeded\', err=unexpected end', "server_error"),
        (500, "Failed to parse input at pos 12: <call>Your API key is invalid", "server_error"),
        (500, "Failed to parse tool call arguments as JSON: syntax error; last read: 'quota exceeded", "server_error"),
        (503, "server busy, please try again.  maximum pending requests exceeded", "overloaded"),
    ],
)
def test_its_errors_are_told_apart(status, error, kind):
    assert classify(status, {}, {"error": error}).kind == kind


def test_the_images_of_the_users_request_stay_with_it():
    history = History("ollama").user("Old.", images=["b2xk"]).say("Seen.").user("What is this?", images=["bmV3"])
    messages = fit(Keel(budget=2500), history.work(60))["messages"]
    assert len(messages) < 100 and [each["images"] for each in messages if "images" in each] == [["bmV3"]]


@pytest.mark.parametrize(
    ("calls", "results"),
    [
        ([{}, {}], [{}, {}]),
        ([{}, {}], [{"tool_name": "area"}, {"tool_name": "price"}]),
        ([{"id": "a"}, {"id": "b"}], [{"tool_name": "area"}, {"tool_name": "price"}]),
        ([{"id": "a"}, {"id": "b"}], [{"tool_call_id": "b"}, {"tool_call_id": "a"}]),
    ],
)
def test_each_result_is_recorded_with_its_own_call(calls, results):
    history, texts = History("ollama").user("Go."), ["P-100", "A-200"][:: -1 if results[0] else 1]
    functions = [{"name": name, "arguments": {}} for name in ("price", "area")]
    made = [call | {"function": function} for call, function in zip(calls, functions, strict=True)]
    history.items.append({"role": "assistant", "tool_calls": made})
    history.items += [{"role": "tool", "content": text, **result} for result, text in zip(results, texts, strict=True)]
    record = fit(Keel(budget=2500), history.work(40))["messages"][1]["content"]
    assert sorted(["A-200", "area", "P-100", "price"], key=record.index) == ["price", "P-100", "area", "A-200"]


def test_a_result_without_its_call_is_left_alone_since_the_server_takes_it():
    request = History("ollama").user("Go.").results(("a", "Sunny.")).request
    assert Keel(budget=1000).fit(request).request is request


def test_a_body_is_known_by_its_shape():
    system, user = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}
    assert format_of({"messages": [system, user]}).name == "chat"
    assert format_of({"messages": [system, user | {"images": ["bmV3"]}]}).name == "ollama"
    assert format_of({"messages": History("ollama").user("Go.").work(1).items}).name == "ollama"
    assert format_of(History("chat", think=True).user("Go.").work(1).request).name == "chat"


@pytest.mark.parametrize("way", ["complete", "stream", "acomplete", "astream"])
def test_a_durable_run_calls_tools_and_shows_their_images(provider, url, way, tmp_path):
    png = b"\x89PNG\r\n\x1a\n" + bytes(50)

    def read(page: int):
        """Read a page."""
        return png if page == 2 else "Page one."

    async def run_async(run):
        async with ollama.AsyncClient(url, trust_env=False) as client:
            if way == "acomplete":
                return await run.acomplete(client, **task)
            return [event async for event in run.astream(client, **task)]

    provider.replies = [Reply(calls=[Call("read", {"page": 1}), Call("read", {"page": 2})]), ANSWER]
    provider.faults = [None, Fault.cut(after_events=1)]
    provider.default_reply, task = ANSWER, {"model": "main", "prompt": "Read.", "options": {"num_ctx": 8192}}
    keel = Keel(store=tmp_path / "runs.db", clock=InstantClock())
    with keel.run("one", tools=[read]) as run, ollama.Client(url, trust_env=False) as client:
        if way.startswith("a"):
            asyncio.run(run_async(run))
        else:
            list(getattr(run, way)(client, **task))
        assert run.messages[-1] == {"role": "assistant", "content": ANSWER}
    sent = provider.requests[1].body
    assert sent["stream"] == ("stream" in way) and sent["options"] == {"num_ctx": 8192}
    assert [message.get("tool_name") for message in sent["messages"]] == [None, None, "read", "read", None]
    assert sent["messages"][-1]["images"] == [b64encode(png).decode()]
