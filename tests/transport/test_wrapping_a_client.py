import asyncio
import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import httpx2
import openai
import pytest
from recovery.talking import FORMATS, chat_history, sdk_client

from contextkeel import Keel, Retry, SettingsError
from contextkeel.recovery.clock import InstantClock
from contextkeel.testing import Fault, Provider

HELLO = {"model": "main", "messages": [{"role": "user", "content": "Hello"}]}
LONG = {"model": "main", "messages": chat_history(15)}


def bare(provider, **options):
    return sdk_client("chat", "http://provider.test", http_client=provider.http_client(), **options)


@pytest.mark.parametrize("format", FORMATS[:2])
@pytest.mark.parametrize("is_async", [False, True])
def test_the_copy_has_the_same_type_and_settings(format, is_async):
    client = sdk_client(format, "http://provider.test", is_async=is_async, timeout=7, max_retries=3)
    wrapped = Keel().wrap(client)
    assert type(wrapped) is type(client)
    assert (wrapped.base_url, wrapped.timeout, wrapped.api_key) == (client.base_url, 7, client.api_key)
    assert client.max_retries == 3


def test_the_http_clients_headers_auth_and_hooks_still_apply_once():
    provider, statuses = Provider(), []
    hooks = {"response": [lambda response: statuses.append(response.status_code)]}
    http = provider.http_client(headers={"x-team": "a"}, event_hooks=hooks)
    client = sdk_client("chat", "http://provider.test", http_client=http, default_query={"v": "2"})
    Keel().wrap(client).chat.completions.create(**HELLO, extra_headers={"x-one": "b"})
    [request] = provider.requests
    assert (request.headers["x-team"], request.headers["x-one"], request.query, statuses) == ("a", "b", "v=2", [200])


def test_a_raw_response_tells_how_long_it_took():
    raw = Keel().wrap(bare(Provider())).chat.completions.with_raw_response.create(**HELLO)
    assert raw.elapsed.total_seconds() >= 0


def test_each_client_outlives_the_other():
    with Provider().serve() as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="key")
        with Keel().wrap(client) as closed:
            closed.chat.completions.create(**HELLO)
        assert client.chat.completions.create(**HELLO).choices
        wrapped = Keel().wrap(client)
        del client, closed
        gc.collect()
        assert wrapped.chat.completions.create(**HELLO).choices


def test_wrapping_twice_does_not_stack_retries():
    provider = Provider(faults=lambda request: Fault.overloaded())
    keel = Keel(retry=Retry(attempts=3), clock=InstantClock())
    with pytest.raises(openai.InternalServerError):
        keel.wrap(keel.wrap(bare(provider))).chat.completions.create(**HELLO)
    assert len(provider.requests) == 3


@pytest.mark.parametrize("is_async", [False, True])
def test_other_endpoints_pass_through_and_keep_the_sdks_retries(is_async):
    bodies = []

    def answer(request):
        bodies.append(request.content)
        return httpx2.Response(503, headers={"retry-after-ms": "1"}, json={})

    http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=httpx2.MockTransport(answer))
    client = Keel(budget=10).wrap(sdk_client("chat", "http://provider.test", is_async=is_async, http_client=http))
    with pytest.raises(openai.InternalServerError):
        asyncio.run(client.embeddings.create(model="main", input="word " * 100))
    assert len(bodies) == 3
    assert bodies[0].count(b"word") == 100


def test_a_legacy_httpx_client_works():
    provider = Provider(window=3000, faults=[Fault.reset()])
    with provider.serve() as url:
        client = Keel(summarizer=None).wrap(sdk_client("chat", url, http_client=httpx.Client(verify=False)))
        chunks = list(client.chat.completions.create(**LONG, stream=True))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "OK."


def test_a_framework_can_take_the_http_client_alone():
    provider, keel = Provider(window=3000), Keel(summarizer=None)
    with provider.serve() as url:
        with sdk_client("chat", url, http_client=keel.http_client()) as client:
            assert client.chat.completions.create(**LONG).choices

        async def ask():
            async with keel.async_http_client() as http:
                return await http.post(
                    f"{url}/v1/chat/completions", json=LONG, headers={"authorization": "Bearer primary-key"}
                )

        assert asyncio.run(ask()).headers["x-contextkeel-actions"] == "cut"
    assert len(provider.refused) == 1


@pytest.mark.parametrize("body", [b"not JSON", b"[1]", b'{"messages": 3}', b'{"messages": [7]}', b"[" * 100_000])
def test_a_body_that_cannot_be_read_goes_out_as_it_is(body):
    received = []

    def answer(request):
        received.append(request.content)
        return httpx2.Response(400, text="No.")

    http = Keel(budget=100).http_client(httpx2.Client(transport=httpx2.MockTransport(answer)))
    response = http.post("http://provider.test/v1/chat/completions", content=body)
    assert (response.status_code, response.text, received) == (400, "No.", [body])


def test_one_keel_serves_many_threads_without_crossing_replies():
    provider = Provider(window=3000, replies=lambda request: request.body["messages"][-1]["content"])
    client = Keel(summarizer=None).wrap(bare(provider))

    def ask(number):
        messages = [*chat_history(10 + number % 5)[:-1], {"role": "user", "content": f"Ticket {number}"}]
        chunks = client.chat.completions.create(model="main", messages=messages, stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(24))) == [f"Ticket {number}" for number in range(24)]


def test_limits_belong_to_a_tenant_and_are_forgotten_with_it(tmp_path):
    provider, keel = Provider(window=3000), Keel(summarizer=None, store=tmp_path / "store")
    client = keel.wrap(bare(provider))

    def refusals_after_asking(tenant):
        with keel.scope(tenant=tenant):
            client.chat.completions.create(**LONG)
        return len(provider.refused)

    assert [refusals_after_asking(tenant) for tenant in ("acme", "acme", "globex")] == [1, 1, 2]
    keel.forget("acme")
    assert [refusals_after_asking(tenant) for tenant in ("globex", "acme")] == [2, 3]


def test_fit_lowers_an_output_cap_that_the_window_cannot_hold():
    fitted = Keel(window=10_000).fit({"model": "main", "messages": chat_history(3), "max_tokens": 9500})
    assert not fitted.is_cut
    assert 8000 < fitted.request["max_tokens"] <= 10_000 - fitted.tokens


def test_something_else_than_a_client_is_refused_by_name():
    with pytest.raises(SettingsError, match="not a dict"):
        Keel().wrap({})


def test_a_keel_loads_no_sdk_http_library_or_catalogue():
    code = "import sys, contextkeel; contextkeel.Keel(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "contextkeel.keel" in loaded
    assert not {"openai", "anthropic", "httpx2", "genai_prices", "aiohttp"} & set(loaded)
