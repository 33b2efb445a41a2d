"""`wrap` around google-genai, on real sockets. aiohttp is installed, so a bare async client would use that."""

import asyncio
import gc
import logging

import aiohttp
import httpx2
import pytest
from google import genai
from google.auth.credentials import AnonymousCredentials
from google.genai import errors
from histories import filler
from websockets import WebSocketException

from contextkeel import Fallback, Keel, Retry, SettingsError
from contextkeel.recovery.clock import InstantClock
from contextkeel.testing import Call, Fault, Provider, Reply

MODEL, KEY = "gemini-3-flash", "made-up-key"
STORY = "The tide turns at noon, and then we sail for the islands."


class MadeUpCredentials(AnonymousCredentials):
    def __init__(self):
        super().__init__()
        self.token = KEY


@pytest.fixture(autouse=True)
def no_search_for_credentials(monkeypatch):
    monkeypatch.setenv("NO_GCE_CHECK", "true")


@pytest.fixture
def provider():
    provider = Provider(api_key=KEY, default_reply=STORY)
    with provider.serve() as provider.url:
        yield provider


def bare(provider, vertex=False, **options):
    cloud = {"vertexai": True, "project": "p", "location": "l", "credentials": MadeUpCredentials()}
    return genai.Client(**(cloud if vertex else {"api_key": KEY}), http_options={"base_url": provider.url, **options})


def keel(**settings):
    return Keel(clock=InstantClock(), summarizer=None, **settings)


def ask(client, way="whole"):
    async def ask_async():
        if way == "async whole":
            return (await client.aio.models.generate_content(model=MODEL, contents="When?")).text
        chunks = await client.aio.models.generate_content_stream(model=MODEL, contents="When?")
        return "".join([chunk.text or "" async for chunk in chunks])

    if way.startswith("async"):
        return asyncio.run(ask_async())
    if way == "whole":
        return client.models.generate_content(model=MODEL, contents="When?").text
    return "".join(chunk.text or "" for chunk in client.models.generate_content_stream(model=MODEL, contents="When?"))


every_way = pytest.mark.parametrize("way", ["whole", "streamed", "async whole", "async streamed"])


@every_way
@pytest.mark.parametrize("vertex", [False, True])
def test_a_call_goes_out_as_it_would_have_and_outlives_faults(provider, way, vertex):
    original = bare(provider, vertex)
    client = keel().wrap(original)
    assert type(client) is genai.Client and ask(original, way) == ask(client, way) == STORY
    theirs, ours = provider.requests
    assert (ours.path, ours.query, ours.raw) == (theirs.path, theirs.query, theirs.raw)

    provider.faults = [Fault.rate_limit(3), Fault.overloaded().inside_200(3), Fault.cut(after_events=5, by="close")]
    assert ask(client, way) == STORY
    assert provider.request_count == 6 and not provider.refused


@every_way
def test_errors_are_the_sdks_own_and_its_retries_do_not_multiply_ours(provider, way):
    original = bare(provider, retry_options={"attempts": 4, "initial_delay": 0, "jitter": 0})
    provider.faults = lambda request: Fault.overloaded()
    with pytest.raises(errors.ServerError, match="503 UNAVAILABLE"):
        ask(keel(retry=Retry(attempts=2)).wrap(original), way)
    assert provider.request_count == 2
    with pytest.raises(errors.ServerError):
        ask(original, way)
    assert provider.request_count == 2 + 4


@pytest.mark.parametrize("way", ["streamed", "async streamed"])
def test_a_stream_that_cannot_go_on_raises(provider, way):
    provider.faults = lambda request: Fault.cut(after_events=3)
    with pytest.raises(errors.APIError, match="incomplete"):
        ask(keel(retry=Retry(attempts=2)).wrap(bare(provider)), way)


@pytest.mark.parametrize("way", ["whole", "async whole"])
def test_either_client_outlives_the_other(provider, way):
    original = bare(provider)
    first, second = keel().wrap(original), keel().wrap(original)
    first.close()
    asyncio.run(first.aio.aclose())
    with pytest.raises(RuntimeError, match="closed"):
        ask(first, way)
    del first
    gc.collect()
    assert ask(original, way) == STORY
    original.close()
    asyncio.run(original.aio.aclose())
    del original
    gc.collect()
    assert ask(second, way) == STORY


def test_a_chat_keeps_its_client_open(provider):
    chat = keel().wrap(bare(provider)).chats.create(model=MODEL)
    gc.collect()
    assert chat.send_message("When?").text == STORY


def test_the_users_own_http_client_does_the_sending_and_stays_open(provider):
    seen = []
    with httpx2.Client(event_hooks={"request": [seen.append]}) as own:
        with keel().wrap(bare(provider, httpx_client=own)) as client:
            assert ask(client) == STORY
        assert len(seen) == 1 and not own.is_closed


def test_an_aiohttp_session_is_refused_rather_than_bypassed(provider):
    async def wrap():
        async with aiohttp.ClientSession() as session:
            keel().wrap(bare(provider, aiohttp_client=session))

    with pytest.raises(SettingsError, match="httpx_async_client"):
        asyncio.run(wrap())


def test_wrapping_twice_leaves_one_layer_and_other_routes_pass(provider):
    client = keel(retry=Retry(attempts=2)).wrap(keel().wrap(bare(provider)))
    assert client.models.count_tokens(model=MODEL, contents="When?").total_tokens == 5
    provider.faults = lambda request: Fault.overloaded()
    with pytest.raises(errors.ServerError):
        ask(client)
    assert provider.request_count == 1 + 2


@pytest.mark.parametrize("streamed", [False, True])
def test_a_chat_calls_functions_past_its_window_and_recalls_what_was_cut(provider, streamed):
    def read(page: int) -> str:
        """Reads a page."""
        return f"{filler(150, page)}\nPage {page} was checked by clerk {page * 7919}.\n{filler(150, -page)}"

    def reply(request):
        if not steps:
            return "Done." if "checked by clerk 7919" in request.text else "Lost."
        return Reply("On I go.", calls=steps.pop(0), reasoning="Hm.")

    steps = [[Call("read", {"page": page}), Call("read", {"page": -page})] for page in range(1, 9)]
    steps += [[Call("recall", {"query": "clerk"}), Call("read", {"page": 0})], [Call("recall", {"query": "7919"})]]
    provider.replies, provider.window = reply, 3000
    config = {"tools": [read], "automatic_function_calling": {"maximum_remote_calls": 20}}
    chat = keel(window=3000).wrap(bare(provider)).chats.create(model=MODEL, config=config)
    chunks = list(chat.send_message_stream("Read all.")) if streamed else [chat.send_message("Read all.")]

    assert chunks[-1].text.endswith("Done.") and not provider.refused
    calls = [part.function_call for turn in chat.get_history(curated=True) for part in turn.parts if part.function_call]
    assert [call.name for call in calls] == ["read"] * 17


@pytest.mark.parametrize("way", ["streamed", "async whole"])
def test_a_fallback_elsewhere_gets_its_own_key_alone(provider, way, caplog):
    caplog.set_level(logging.DEBUG, "contextkeel")
    spare, provider.faults = Provider(api_key="spare-key", default_reply="From the spare."), lambda _: Fault.quota()
    with spare.serve() as url:
        client = keel(fallbacks=[Fallback("gemini-3-pro", base_url=url, api_key="spare-key")]).wrap(bare(provider))
        assert ask(client, way) == ask(client, way) == "From the spare."  # each async call has a loop of its own
    assert spare.requests[0].path.split(":")[0] == provider.requests[0].path.split(":")[0].replace("flash", "pro")
    assert KEY not in str([vars(request) for request in spare.requests]) + caplog.text


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_durable_run(provider, tmp_path, is_async, streamed):
    def add(a: int, b: int) -> int:
        return a + b

    async def events():
        return [event async for event in run.astream(client.aio, **task)]

    provider.replies = [Reply(calls=[Call("add", {"a": 1, "b": 2}), Call("add", {"a": 3, "b": 4})]), "Ten."]
    client, task = bare(provider), {"model": MODEL, "prompt": "Add.", "system": "Be exact.", "temperature": 0.5}
    with keel(store=tmp_path / "store").run("sums", tools=[add]) as run:
        if streamed:
            assert asyncio.run(events()) if is_async else list(run.stream(client, **task))
        answer = asyncio.run(run.acomplete(client.aio, **task)) if is_async else run.complete(client, **task)
    body = provider.requests[-1].body
    assert answer == "Ten." and not provider.refused and [each.stream for each in provider.requests] == [streamed] * 2
    assert [part["functionResponse"]["response"] for part in body["contents"][-1]["parts"]] == [
        {"output": n} for n in "37"
    ]
    assert body["generationConfig"] == {"temperature": 0.5} and "Be exact." in provider.requests[-1].text


def test_the_live_api_is_not_left_unprotected_in_silence(provider, caplog):
    async def connect():
        async with keel().wrap(bare(provider)).aio.live.connect(model=MODEL):
            pass

    with pytest.raises((OSError, WebSocketException)):  # the simulated provider has no WebSocket
        asyncio.run(connect())
    assert "to the Live API pass through unprotected" in caplog.text
