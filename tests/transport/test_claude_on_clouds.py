"""AnthropicBedrock and AnthropicVertex, before a cloud that checks what it is sent and asks the simulated provider."""

import asyncio
import base64
import hashlib
import hmac
import json
import logging
import re
import struct
import zlib
from urllib.parse import quote, unquote

import anthropic
import boto3
import httpx2
import pytest
from dialects import DIALECTS
from dialects.converse import answered_by
from histories import History
from proxy.serving import in_thread, plain_server
from recovery.talking import SIXTY_WORDS, chat_history, settle

from contextkeel import Fallback, Keel, Retry, SettingsError
from contextkeel.recovery.clock import InstantClock
from contextkeel.testing import Call, Fault, Provider, Reply

PROFILE = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc"
BEDROCK = re.compile(r"/model/([^/]+)/invoke(-with-response-stream)?")
VERTEX = re.compile(r"/v1/projects/p/locations/us/publishers/anthropic/models/([^/]+):(streamR|r)awPredict")
HELLO = [{"role": "user", "content": "Hello"}]


def frame(kind, name, payload):
    headers = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    head = b"".join(
        bytes([len(n)]) + n.encode() + struct.pack("!BH", 7, len(v)) + v.encode() for n, v in headers.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack("!II", 16 + len(head) + len(body), len(head))
    message = prelude + struct.pack("!I", zlib.crc32(prelude)) + head + body
    return message + struct.pack("!I", zlib.crc32(message))


def as_frame(event):
    data = event.partition(b"data: ")[2].strip()
    if b'"type":"error"' in data:
        return frame("exception", "serviceUnavailableException", json.loads(data)["error"])
    return frame("event", "chunk", {"bytes": base64.b64encode(data).decode(), "p": "abc"})


def has_valid_signature(request):
    found = re.fullmatch(
        r"AWS4\S+ Credential=AKID/(\S+), SignedHeaders=(\S+), Signature=(\w+)", request.headers["authorization"]
    )
    scope, names, signature = found.groups()
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    path, payload = quote(request.url.raw_path.decode(), safe="/~"), hashlib.sha256(request.content).hexdigest()
    canonical = hashlib.sha256("\n".join(["POST", path, "", headers, names, payload]).encode()).hexdigest()
    key = b"AWS4secret"
    for part in [*scope.split("/"), "\n".join(["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, canonical])]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature


class Cloud:
    def __init__(self, name):
        self.name, self.provider, self.received, self.events = name, Provider(), [], []
        self._http = self.provider.http_client(base_url="http://provider.test")

    def answer(self, request):
        if request.method != "POST":
            return httpx2.Response(404)
        self.received.append(request)
        body, is_bedrock = json.loads(request.content), self.name == "bedrock"
        model, action = (BEDROCK if is_bedrock else VERTEX).fullmatch(request.url.raw_path.decode()).groups()
        streams = action in ("-with-response-stream", "streamR")
        assert body.pop("anthropic_version") and "model" not in body
        assert "stream" not in body if is_bedrock else body.get("stream", False) == streams
        assert request.headers["authorization"].startswith("Bearer ") or has_valid_signature(request)
        reply = self._http.post("/v1/messages", json={**body, "model": unquote(model), "stream": streams})
        if not is_bedrock:
            return httpx2.Response(reply.status_code, headers=reply.headers, content=reply.content)
        if reply.is_error:
            return httpx2.Response(reply.status_code, json={"message": reply.json()["error"]["message"]})
        if not streams:
            return httpx2.Response(200, json=reply.json())
        frames = b"".join(map(as_frame, DIALECTS["anthropic"].frames(reply.content)))
        return httpx2.Response(200, headers={"content-type": "application/vnd.amazon.eventstream"}, content=frames)

    def bare(self, is_async=False, **options):
        http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=httpx2.MockTransport(self.answer))
        if self.name == "bedrock":
            kind = anthropic.AsyncAnthropicBedrock if is_async else anthropic.AnthropicBedrock
            keys = {"aws_access_key": "AKID", "aws_secret_key": "secret", "aws_session_token": "token"}
            return kind(aws_region="us-east-1", base_url="https://cloud.test", http_client=http, **keys, **options)
        kind = anthropic.AsyncAnthropicVertex if is_async else anthropic.AnthropicVertex
        place = {"region": "us", "project_id": "p", "base_url": "https://cloud.test/v1"}
        return kind(access_token="token", http_client=http, **place, **options)

    def wrapped(self, is_async=False, **settings):
        settings = {"summarizer": None, "clock": InstantClock(), "on_event": self.events.append, **settings}
        return Keel(**settings).wrap(self.bare(is_async))


@pytest.fixture(params=["bedrock", "vertex"])
def cloud(request, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return Cloud(request.param)


def ask(client, messages=HELLO, *, stream=False, model="main", **options):
    request = {"model": model, "max_tokens": 200, "messages": messages, **options}

    async def ask_async():
        if not stream:
            return await client.messages.create(**request)
        async with client.messages.stream(**request) as events:
            return await events.get_final_message()

    if type(client).__name__.startswith("Async"):
        return asyncio.run(ask_async())
    if not stream:
        return client.messages.create(**request)
    with client.messages.stream(**request) as events:
        return events.get_final_message()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_small_request_goes_out_as_it_was_and_a_long_one_is_cut(cloud, is_async, stream):
    bare, client = cloud.bare(is_async), cloud.wrapped(is_async)
    assert type(client) is type(bare)
    assert [ask(each, stream=stream).content[0].text for each in (bare, client)] == ["OK.", "OK."]
    assert len({(request.url, request.content) for request in cloud.received}) == 1 < len(cloud.received)

    cloud.provider.window = 2500
    model = PROFILE if cloud.name == "bedrock" else "claude-x@20270101"
    assert ask(client, chat_history(15), stream=stream, model=model).content[0].text == "OK."
    assert [(r.model, bool(r.refused)) for r in cloud.provider.requests[2:]] == [(model, True), (model, False)]


@pytest.mark.parametrize("summarizer", ["same", "small"])
def test_notes_are_asked_for_in_the_clouds_own_way(cloud, summarizer):
    cloud.provider.default_reply = "The user counts words, and nothing is done yet."
    client = cloud.wrapped(budget=3000, summarizer=summarizer)
    for turns in range(1, 16):
        ask(client, chat_history(turns))
        settle()
    for_notes = {r.model for r in cloud.provider.requests if "with the notes alone" in r.text}
    assert for_notes == {"main" if summarizer == "same" else "small"} and not cloud.provider.refused
    assert any("The user counts words" in r.text for r in cloud.provider.requests)


def test_a_stream_that_breaks_at_any_event_arrives_once(cloud):
    cloud.provider.default_reply = Reply("One two three four.", calls=[Call("read", {"page": 1})])
    client, tools = cloud.wrapped(), DIALECTS["anthropic"].tools(["read"])
    for events in range(14):
        for fault in (Fault.cut(after_events=events), Fault.overloaded().inside_200(events)):
            cloud.provider.faults = [fault]
            text, call = ask(client, stream=True, **tools).content
            assert (text.text, call.input) == ("One two three four.", {"page": 1})
    assert any(event.kind == "continue" for event in cloud.events)


def test_a_stream_that_cannot_be_finished_raises_the_sdks_error(cloud):
    cloud.provider.default_reply = SIXTY_WORDS
    cloud.provider.faults = [Fault.cut(after_events=6), *[Fault.overloaded()] * 9]
    with pytest.raises(anthropic.APIStatusError, match="incomplete"):
        ask(cloud.wrapped(retry=Retry(attempts=2)), stream=True)
    with pytest.raises(anthropic.BadRequestError, match="tokens"):
        ask(cloud.wrapped(budget=300), system="word " * 2000)


@pytest.mark.parametrize("stream", [False, True])
def test_recall_is_answered_unseen(cloud, stream):
    history = History("anthropic").with_tools("read").user("Go.").step("read", {}, "The code is QX-7731.").work(60)
    cloud.provider.replies = [Call("recall", {"query": "QX-7731"}), "Found."]
    reply = ask(cloud.wrapped(budget=2500), history.items, stream=stream, **history.fields)
    assert [block.text for block in reply.content] == ["Found."]
    assert "The code is QX-7731." in json.dumps(cloud.provider.requests[-1].body["messages"][-1])


def test_a_fallback_on_another_host_gets_only_its_own_key(cloud):
    cloud.provider.faults = lambda request: None if request.model == "far" else Fault.overloaded()
    other = "https://other.test" + ("/v1" if cloud.name == "vertex" else "")
    client = cloud.wrapped(retry=Retry(attempts=1), fallbacks=[Fallback("near"), Fallback("far", other, api_key="k2")])
    assert ask(client, stream=True).content[0].text == "OK."
    assert [request.model for request in cloud.provider.requests] == ["main", "near", "far"]
    last = cloud.received[-1]
    assert (last.url.host, last.headers["authorization"]) == ("other.test", "Bearer k2")
    assert "token" not in last.headers.values()


def test_a_fallback_that_speaks_otherwise_is_refused_at_once(cloud):
    with pytest.raises(SettingsError, match="same wire format"):
        cloud.wrapped(fallbacks=[Fallback("spare", "https://api.anthropic.com", api_key="k")])


def test_a_window_learned_without_the_long_context_beta_does_not_bind_a_request_with_it(cloud):
    client, cloud.provider.window = cloud.wrapped(), 2500
    ask(client, chat_history(15))
    cloud.provider.window = None
    client.beta.messages.create(model="main", max_tokens=9, messages=chat_history(15), betas=["context-1m-2025-08-07"])
    assert cloud.provider.requests[-1].body["messages"] == chat_history(15)


@pytest.mark.parametrize("stream", [False, True])
def test_boto3s_invoke_model_is_protected_for_claude(stream):
    cloud = Cloud("bedrock")
    cloud.provider.default_reply = "The user counts words, and nothing is done yet."

    def answer(request):
        reply = cloud.answer(
            httpx2.Request("POST", request.url, headers={"host": "cloud.test", **request.headers}, content=request.body)
        )
        return reply.status_code, dict(reply.headers), [reply.content]

    session = boto3.Session("AKID", "secret", region_name="us-east-1")
    bare = answered_by(session.client("bedrock-runtime", endpoint_url="https://cloud.test"), answer)
    client = Keel(budget=3000, clock=InstantClock()).wrap(bare)
    body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 200, "messages": chat_history(15)})
    cloud.provider.faults = [None, Fault.cut(after_events=4) if stream else Fault.overloaded()]
    if stream:
        chunks = client.invoke_model_with_response_stream(modelId=PROFILE, body=body)["body"]
        text = "".join(json.loads(each["chunk"]["bytes"]).get("delta", {}).get("text", "") for each in chunks)
    else:
        text = json.load(client.invoke_model(modelId=PROFILE, body=body)["body"])["content"][0]["text"]
    assert text == cloud.provider.default_reply and cloud.provider.requests[1].tokens < 3000
    assert "The user counts words" in cloud.provider.requests[1].text and not cloud.provider.refused


def test_a_client_with_middleware_streams_too():
    cloud = Cloud("bedrock")
    cloud.provider.faults = [Fault.cut(after_events=3)]
    client = Keel(clock=InstantClock()).wrap(cloud.bare(middleware=[lambda request, send: send(request)]))
    assert ask(client, stream=True).content[0].text == "OK."


def test_another_models_body_on_bedrocks_route_passes_with_a_warning(caplog):
    stream = frame("event", "chunk", {"bytes": base64.b64encode(b'{"generation":"Hi"}').decode()})
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, content=stream)))
    with caplog.at_level(logging.WARNING):
        reply = (
            Keel()
            .http_client(http)
            .post("https://cloud.test/model/m/invoke-with-response-stream", json={"prompt": "x"})
        )
    assert reply.content == stream and "unprotected" in caplog.text


def test_the_proxy_serves_both_with_a_bearer_key(cloud):
    def answer(handler):
        body = handler.rfile.read(int(handler.headers.get("content-length", 0)))
        reply = cloud.answer(
            httpx2.Request(handler.command, f"http://c{handler.path}", headers=dict(handler.headers), content=body)
        )
        handler.send_response(reply.status_code)
        handler.send_header("content-type", reply.headers.get("content-type", "text/plain"))
        handler.send_header("content-length", str(len(reply.content)))
        handler.end_headers()
        handler.wfile.write(reply.content)

    cloud.provider.default_reply, cloud.provider.faults = SIXTY_WORDS, [Fault.cut(after_events=9)]
    with plain_server(answer) as upstream, in_thread(upstream, budget=2000) as url:
        if cloud.name == "bedrock":
            client = anthropic.AnthropicBedrock(aws_region="us-east-1", api_key="k", base_url=url)
        else:
            client = anthropic.AnthropicVertex(region="us", project_id="p", access_token="t", base_url=f"{url}/v1")
        with client:
            assert ask(client, chat_history(15), stream=True).content[0].text == SIXTY_WORDS
    assert [request.tokens < 2100 for request in cloud.provider.requests] == [True, True]


def invoking(answer):
    client = boto3.Session("AKID", "secret").client("bedrock-runtime", "us-east-1", endpoint_url="https://cloud.test")
    return answered_by(client, answer)


def test_invoke_model_sends_a_long_request_to_a_model_of_unknown_window():
    sent = []
    reply = {"type": "message", "content": [{"type": "text", "text": "OK."}], "stop_reason": "end_turn"}
    client = invoking(lambda request: sent.append(request.body) or (200, {}, [json.dumps(reply).encode()]))
    body = json.dumps({"anthropic_version": "v", "max_tokens": 9, "system": "word " * 9000, "messages": HELLO})
    assert json.load(Keel().wrap(client).invoke_model(modelId=PROFILE, body=body)["body"]) == reply
    assert sent == [body.encode()]


def test_the_errors_that_we_write_for_invoke_model_have_botocores_class_and_a_message():
    bare = invoking(lambda _: (200, {}, [frame("exception", "throttlingException", {"message": "Slow down."})]))
    client = Keel(window=2000, clock=InstantClock()).wrap(bare)
    body = {"anthropic_version": "v", "max_tokens": 9, "messages": HELLO}
    with pytest.raises(client.exceptions.ThrottlingException, match="Slow down"):
        client.invoke_model_with_response_stream(modelId=PROFILE, body=json.dumps(body))
    with pytest.raises(client.exceptions.ValidationException, match="cannot be cut"):
        client.invoke_model(modelId=PROFILE, body=json.dumps(body | {"system": "word " * 9000}))


def test_each_copy_of_a_wrapped_client_signs_with_the_credentials_that_it_has_now():
    signers = []

    def refuse(request):
        signers.append(re.search(r"Credential=(\w+)/\d+/([\w-]+)", request.headers["authorization"]).groups())
        return httpx2.Response(503, json={"message": "Try again."})

    http = httpx2.Client(transport=httpx2.MockTransport(refuse))
    bare = anthropic.AnthropicBedrock(aws_access_key="A", aws_secret_key="s", aws_region="us", http_client=http)
    wrapped = Keel(retry=Retry(attempts=2), clock=InstantClock()).wrap(bare)
    other = wrapped.with_options(aws_access_key="B").copy(aws_region="eu")
    wrapped.aws_access_key = "C"
    for client in (other, wrapped):
        with pytest.raises(anthropic.APIStatusError):
            client.messages.create(model="main", max_tokens=9, messages=HELLO)
    assert signers == [("B", "eu")] * 2 + [("C", "us")] * 2
