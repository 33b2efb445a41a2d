"""`.ci/oldest` also runs these with the oldest SDKs, and with an old one beside a new one."""

import asyncio
import inspect

import anthropic
import openai
import pytest

from contextkeel import Keel
from contextkeel.testing import Provider

LONG = {
    "model": "main",
    "max_tokens": 100,
    "messages": [
        {"role": r, "content": f"{n} " + "word " * 200} for n, r in enumerate(["user", "assistant"] * 20 + ["user"])
    ],
}


async def awaited(value):
    return await value if inspect.isawaitable(value) else value


@pytest.mark.parametrize("sdk", [openai.OpenAI, openai.AsyncOpenAI, anthropic.Anthropic, anthropic.AsyncAnthropic])
@pytest.mark.parametrize("way", ["wrap", "http_client", "both"])
def test_an_overflow_is_recovered_and_errors_keep_their_types(sdk, way):
    provider, keel = Provider(window=3000), Keel(summarizer=None)
    is_async, is_openai = "Async" in sdk.__name__, "OpenAI" in sdk.__name__

    async def talk(url):
        http = None if way == "wrap" else keel.async_http_client() if is_async else keel.http_client()
        client = sdk(api_key="k", base_url=f"{url}/v1" if is_openai else url, http_client=http)
        client = client if way == "http_client" else keel.wrap(client)
        create = (client.chat.completions if is_openai else client.messages).create
        assert (await awaited(create(**LONG))).usage
        stream = await awaited(create(**LONG, stream=True))
        assert [event async for event in stream] if is_async else list(stream)
        with pytest.raises((openai if is_openai else anthropic).NotFoundError):
            await awaited(client.get("/nowhere", cast_to=object))
        await awaited(client.close())

    with provider.serve() as url:
        asyncio.run(talk(url))
    assert len(provider.refused) == 1


def test_langchain_takes_our_http_clients():
    from langchain_openai import ChatOpenAI

    provider, keel = Provider(window=3000), Keel(summarizer=None)
    clients = {"http_client": keel.http_client(), "http_async_client": keel.async_http_client()}
    with provider.serve() as url:
        model = ChatOpenAI(model="main", api_key="k", base_url=f"{url}/v1", **clients)
        assert model.invoke(LONG["messages"]).content
        assert asyncio.run(model.ainvoke(LONG["messages"])).content
    assert len(provider.refused) == 1
