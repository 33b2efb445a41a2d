import asyncio
import io
import os

import httpx2
import openai
import pytest

from contextkeel import Keel


def failing(seen):
    def answer(request):
        seen.append(request)
        return httpx2.Response(500, headers={"retry-after-ms": "1"}, json={})

    return httpx2.MockTransport(answer)


def upload(file, is_async=False):
    seen = []
    sdk, http = (openai.AsyncOpenAI, httpx2.AsyncClient) if is_async else (openai.OpenAI, httpx2.Client)
    client = Keel().wrap(sdk(api_key="k", base_url="http://provider.test", http_client=http(transport=failing(seen))))
    with pytest.raises(openai.InternalServerError):
        asyncio.run(client.files.create(file=file, purpose="batch", extra_headers={"x-contextkeel-tenant": "a"}))
    assert client.max_retries == 0
    return seen


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", [bytes, io.BytesIO])
def test_an_upload_gets_the_sdks_tries_but_no_tenant_header(kind, is_async):
    seen = upload(kind(b"all my lines"), is_async)
    assert [b"all my lines" in request.content for request in seen] == [True] * 3
    assert "x-contextkeel-tenant" not in seen[0].headers


def test_an_upload_from_a_pipe_is_sent_once():
    source, sink = os.pipe()
    os.close(sink)
    with open(source, "rb") as pipe:
        assert len(upload(("name", pipe))) == 1


def test_a_format_that_we_do_not_speak_gets_one_warning(caplog):
    keel, seen = Keel(), []
    for path in ("/api/generate", "/api/generate", "/v1/embeddings"):
        keel.http_client(httpx2.Client(transport=failing(seen))).post(f"http://provider.test{path}", json={})
    [warning] = [record.message for record in caplog.records if record.name == "contextkeel"]
    assert "/api/generate pass through unprotected" in warning and len(seen) == 3


def test_a_conversation_on_a_route_that_nobody_told_us_of_gets_a_warning_that_names_no_id(caplog):
    client = Keel().http_client(httpx2.Client(transport=failing([]), base_url="http://provider.test"))
    for path in ("/v1/messages/count_tokens", "/api/v1/services/text/generation", "/agents/sk-0123456789"):
        client.post(path, json={"input": {"messages": [{"role": "user", "content": "你好"}]}})
    warnings = [record.message.split()[2] for record in caplog.records if record.name == "contextkeel"]
    assert warnings == ["…/generation", "…/…"]
