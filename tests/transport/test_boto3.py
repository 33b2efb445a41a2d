"""A wrapped boto3 client of Bedrock, over real sockets unless a test says otherwise."""

import base64
import hashlib
import hmac
import json
import logging
import re
import socket
from urllib.parse import quote

import boto3
import botocore.exceptions
import pytest
from botocore.config import Config
from dialects.converse import ACCESS_KEY, SECRET_KEY, SESSION_TOKEN, answered_by, bedrock, in_front_of
from histories import History, filler
from recovery.talking import SIXTY_WORDS, settle

from contextkeel import Fallback, Keel, Pin, Retry, SettingsError
from contextkeel.recovery.clock import InstantClock
from contextkeel.testing import Call, Fault, Provider, Reply

CLAUDE, NOVA = "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "us.amazon.nova-pro-v1:0"
ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc123"
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def keel(**settings):
    return Keel(**{"summarizer": None, "clock": InstantClock(), **settings})


def question(model=CLAUDE, steps=0, **fields):
    history = History("converse", modelId=model, **fields).user("Read the pages of order A-1734.")
    return history.work(steps).request


def ask(client, request, stream=False):
    """The reply's blocks, and why it stopped. A stream must be well formed."""
    if not stream:
        reply = client.converse(**request)
        return reply["output"]["message"]["content"], reply["stopReason"]
    start, *events, stop, metadata = client.converse_stream(**request)["stream"]
    assert "messageStart" in start and "metadata" in metadata
    blocks, closed = [], 0
    for event in events:
        ((name, body),) = event.items()
        assert body["contentBlockIndex"] == closed
        closed += name == "contentBlockStop"
        if name != "contentBlockStop" and len(blocks) == closed:
            blocks.append({"toolUse": {**body["start"]["toolUse"], "input": ""}} if "start" in body else {})
        if "toolUse" in (delta := body.get("delta", {})):
            blocks[-1]["toolUse"]["input"] += delta["toolUse"]["input"]
        elif "text" in delta:
            blocks[-1]["text"] = blocks[-1].get("text", "") + delta["text"]
        for field, piece in delta.get("reasoningContent", {}).items():
            thought = blocks[-1].setdefault("reasoningContent", {"reasoningText": {}})["reasoningText"]
            thought[field] = thought.get(field, "") + piece
    for call in (block["toolUse"] for block in blocks if "toolUse" in block):
        call["input"] = json.loads(call["input"])
    return blocks, stop["messageStop"]["stopReason"]


def is_well_signed(request):
    """By AWS's description of Signature Version 4, with no code of botocore's."""
    pattern = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    key_id, scope, names, signature = re.fullmatch(pattern, request.headers["authorization"]).groups()
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    lines = [
        request.method,
        quote(request.path),
        request.query,
        headers,
        names,
        hashlib.sha256(request.raw).hexdigest(),
    ]
    digest, key = hashlib.sha256("\n".join(lines).encode()).hexdigest(), f"AWS4{SECRET_KEY}".encode()
    for part in [*scope.split("/"), "\n".join(["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, digest])]:
        key = hmac.digest(key, part.encode(), "sha256")
    return (key_id, signature) == (ACCESS_KEY, key.hex()) and "/us-east-1/bedrock/" in scope


@pytest.fixture
def provider():
    return Provider(user_first=True, alternate=True)


@pytest.fixture
def bare(stack, provider):
    client = bedrock(stack.enter_context(provider.serve()))
    stack.callback(client.close)
    return client


@both_ways
def test_a_request_within_budget_goes_out_as_boto3_sends_it(bare, provider, stream):
    wrapped, request = keel().wrap(bare), question(ARN, steps=30)
    assert type(wrapped) is type(bare) and wrapped is not bare
    assert ask(wrapped, request, stream) == ask(bare, request, stream) == ([{"text": "OK."}], "end_turn")
    ours, theirs = provider.requests
    assert (ours.path, ours.raw, ours.headers.keys()) == (theirs.path, theirs.raw, theirs.headers.keys())


@both_ways
def test_views_notes_and_retries_are_each_signed_anew(bare, provider, stream):
    provider.window, provider.faults = 3000, [None, None, Fault.overloaded()]
    provider.default_reply = "Order A-1734 is being read, and is not done yet."
    request = question(ARN, steps=60)
    assert ask(keel(summarizer="same").wrap(bare), request, stream)[1] == "end_turn"
    settle()
    assert any("with the notes alone" in sent.text for sent in provider.requests)
    assert len({sent.raw for sent in provider.requests}) > 2 and {sent.model for sent in provider.requests} == {ARN}
    assert all(map(is_well_signed, provider.requests))
    provider.requests[-1].raw += b" "
    assert not is_well_signed(provider.requests[-1])
    with pytest.raises(bare.exceptions.ValidationException, match="too long"):
        ask(bare, request, stream)


@pytest.mark.parametrize("steps", [1, 80])
def test_a_marked_message_is_pinned_though_botocore_knows_no_such_field(bare, provider, steps):
    history, rule = History("converse").user("Start."), filler(300, 7)
    history.items.append(Pin.mark(history.dialect.assistant(rule, [], None, 1)[0]))
    ask(keel(budget=2500).wrap(bare), history.user("Go on.").work(steps).request)
    (sent,) = provider.requests
    assert rule in sent.text and b"keel_pin" not in sent.raw and is_well_signed(sent)


def test_a_bearer_key_goes_with_a_changed_request(provider, monkeypatch):
    """botocore sends such a key over HTTPS only, so a handler stands in for the network."""
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "made-up-key")
    provider.api_key = "made-up-key"
    client = boto3.Session().client("bedrock-runtime", "us-east-1", endpoint_url="https://127.0.0.1:1")
    ask(keel(budget=1500).wrap(in_front_of(provider, client)), question(steps=40))
    assert [sent.tokens < 1500 for sent in provider.requests] == [True]


def test_notes_are_written_for_a_role_that_may_not_stream(bare, provider):
    denied = Fault(status=403, message="User: x is not authorized to perform: bedrock:InvokeModelWithResponseStream")
    provider.faults, events = lambda sent: denied if sent.stream else None, []
    provider.default_reply = "Order A-1734 is being read, and is not done yet."
    ask(keel(budget=3000, summarizer="same", on_event=events.append).wrap(bare), question(steps=60))
    settle()
    assert "notes" in [event.kind for event in events]


@both_ways
@pytest.mark.parametrize(
    ("fault", "name", "calls"),
    [
        (Fault.rate_limit(), "ThrottlingException", 3),
        (Fault.overloaded(), "ServiceUnavailableException", 3),
        (Fault.rate_limit().inside_200(), "ThrottlingException", 3),
        (Fault.auth(), "AccessDeniedException", 1),
        (Fault(status=400, message="The provided model identifier is invalid."), "ValidationException", 1),
    ],
)
def test_errors_are_botocores_own_and_its_retries_are_not_added_to_ours(bare, provider, stream, fault, name, calls):
    provider.faults = lambda _: fault
    twice_wrapped = keel(retry=Retry(attempts=3)).wrap(keel().wrap(bare))
    with pytest.raises(getattr(bare.exceptions, name), match=fault.message):
        ask(twice_wrapped, question(), stream)
    assert provider.request_count == calls


def test_a_request_that_cannot_fit_is_a_validation_error(bare, provider):
    provider.window, request = 500, question() | {"system": [{"text": filler(2000)}]}
    with pytest.raises(bare.exceptions.ValidationException, match="Input is too long for requested model"):
        ask(keel().wrap(bare), request)
    with pytest.raises(bare.exceptions.ValidationException, match="cannot be cut"):
        ask(keel(window=500).wrap(bare), request)


def test_a_failing_network_gives_botocores_errors(bare, provider):
    with socket.socket() as unused, pytest.raises(botocore.exceptions.EndpointConnectionError):
        unused.bind(("127.0.0.1", 0))
        ask(keel().wrap(bedrock(f"http://127.0.0.1:{unused.getsockname()[1]}")), question())
    provider.faults = lambda _: Fault.cut(after_bytes=10)
    with pytest.raises(botocore.exceptions.ConnectionClosedError):
        ask(keel().wrap(bare), question(), stream=True)


@pytest.mark.parametrize("by", ["eof", "close", "exception"])
def test_a_stream_that_breaks_at_any_event_arrives_once(bare, provider, by):
    provider.default_reply = Reply(
        "The tide turns at noon.", calls=[Call("read", {"page": 1}, id="c")], reasoning="Hm, so."
    )
    client = keel().wrap(bare)
    whole = ask(client, question(), stream=True)
    for events in range(16):
        throttled = Fault.rate_limit().inside_200(events)
        provider.faults = [throttled if by == "exception" else Fault.cut(after_events=events, by=by)]
        blocks, reason = ask(client, question(), stream=True)
        assert (blocks[1:], reason) == (whole[0][1:], whole[1])
        assert blocks[0]["reasoningContent"]["reasoningText"]["text"] == "Hm, so."


def test_a_stream_that_stalls_is_continued(bare, provider):
    provider.default_reply, provider.faults = SIXTY_WORDS, [Fault.stall(after_events=9)]
    client = Keel(retry=Retry(stall_s=1)).wrap(bare)
    assert ask(client, question(), stream=True)[0] == [{"text": SIXTY_WORDS}]


def test_a_stream_that_cannot_be_continued_raises_after_its_text(bare, provider):
    provider.default_reply, heard = SIXTY_WORDS, []
    provider.faults = lambda sent: Fault.cut(after_events=4) if sent.number == 1 else Fault.rate_limit()
    with pytest.raises(botocore.exceptions.EventStreamError, match="incomplete"):
        heard.extend(keel().wrap(bare).converse_stream(**question())["stream"])
    assert [next(iter(event)) for event in heard] == ["messageStart", *["contentBlockDelta"] * 3]


def test_a_corrupt_frame_is_a_broken_stream(provider):
    provider.default_reply = SIXTY_WORDS
    good = provider.http_client().post("http://provider.test/model/m/converse-stream", json=question()).content
    bodies = [good.replace(b"word7", b"wordX"), good]
    client = keel().wrap(answered_by(bedrock(), lambda _: (200, {}, [bodies.pop(0)])))
    assert ask(client, question(), stream=True)[0] == [{"text": SIXTY_WORDS}] and not bodies


def test_a_stream_that_is_left_gives_its_connection_back(stack, provider):
    provider.default_reply = SIXTY_WORDS
    bare = bedrock(stack.enter_context(provider.serve()), config=Config(max_pool_connections=1))
    client = keel().wrap(bare)
    stream = client.converse_stream(**question())["stream"]
    next(iter(stream))
    stream.close()
    pool = bare._endpoint.http_session._manager.connection_from_url(bare.meta.endpoint_url)
    assert pool.pool.full()


@both_ways
def test_recall_is_answered_unseen_by_the_client(bare, provider, stream):
    thinking = {"additionalModelRequestFields": {"thinking": {"type": "enabled", "budget_tokens": 1024}}}
    history = History("converse", modelId=CLAUDE, **thinking).user("Start.").work(60).say("Done.").user("Again.")
    provider.replies = [
        Reply("Let me look.", calls=[Call("recall", {"query": "river"})]),
        Reply("Found.", calls=[Call("recall", {"query": "lamp"}), Call("read", {"page": 9}, id="mine")]),
    ]
    client = keel(budget=3000).wrap(bare)
    blocks, reason = ask(client, history.request, stream)
    assert [block["text"] for block in blocks if "text" in block] == ["Let me look.", "Found."] and reason == "tool_use"
    assert [block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block] == ["mine"]
    history.items.append({"role": "assistant", "content": blocks})
    ask(client, history.results(("mine", "Page nine.")).request, stream)
    assert provider.request_count == 3 and not provider.refused


@both_ways
def test_a_fallback_of_another_maker_is_signed_for_and_gets_a_history_that_it_can_read(bare, provider, stream):
    history = History("converse", modelId=CLAUDE, additionalModelRequestFields={"top_k": 5}).user("Start.")
    history.step("read", {}, "No such page.", thinking="I will read.")
    history.items[-1]["content"][0]["toolResult"]["status"] = "error"
    history.items[-1]["content"].append({"cachePoint": {"type": "default"}})
    provider.faults = lambda sent: Fault.overloaded() if sent.model == CLAUDE else None
    ask(keel(fallbacks=[Fallback(NOVA)]).wrap(bare), history.signed, stream)
    last = provider.requests[-1]
    assert last.model == NOVA and is_well_signed(last) and "failed" in last.text
    assert not re.search(rb"reasoningContent|cachePoint|top_k|status", last.raw)


@both_ways
@pytest.mark.parametrize("key", [None, "spare-key"])
def test_nothing_signed_or_secret_goes_to_another_host(stack, bare, provider, stream, key):
    provider.faults, spare = lambda _: Fault.overloaded(), Provider()
    for event in ("before-sign", "before-send"):
        bare.meta.events.register(event, lambda request, **_: request.headers.__setitem__("x-gateway-key", "hidden"))
    fallback = Fallback(CLAUDE, base_url=stack.enter_context(spare.serve()), api_key=key)
    ask(keel(fallbacks=[fallback]).wrap(bare), question(), stream)
    (sent,) = spare.requests
    assert sent.headers.get("authorization") == (key and f"Bearer {key}") and sent.stream == stream
    assert not re.search(f"{ACCESS_KEY}|{SESSION_TOKEN}|hidden|x-amz", str(sent.headers))


def test_a_model_that_wants_results_alone_gets_them_so(bare, provider):
    def refuse_mixed(sent):
        kinds = [{next(iter(block)) for block in message["content"]} for message in sent.body["messages"]]
        words = "messages.2.content: Conversation blocks and tool result blocks cannot be provided in the same turn."
        return Fault(status=400, message=words) if {"toolResult", "text"} in kinds else None

    provider.faults, client = refuse_mixed, keel().wrap(bare)
    request = History("converse", modelId="meta.llama").user("Start.").work(1).user("Stop there.").request
    for _ in range(2):
        ask(client, request)
    assert [sent.status for sent in provider.requests][-3:] == [400, 200, 200]


@both_ways
def test_a_durable_run_reasons_calls_a_tool_and_shows_the_model_its_files(bare, provider, stream, tmp_path):
    def scan(page: int) -> list:
        return [f"Page {page}.", b"\x89PNG\r\n\x1a\n\xff", b"%PDF-\xff"]

    provider.replies = [Reply(calls=[Call("scan", {"page": 1}), Call("scan", {"page": 2})]), "Both are blank."]
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    task = {"model": CLAUDE, "system": "Be brief.", "prompt": "Scan.", "additionalModelRequestFields": thinking}
    with keel(store=tmp_path / "runs.db").run("scanning", tools=[scan]) as run:
        list(run.stream(bare, **task)) if stream else run.complete(bare, **task)
        assert run.answer == "Both are blank."
    assert [sent.stream for sent in provider.requests] == [stream] * 2 and not provider.refused
    assert provider.requests[-1].raw.count(base64.b64encode(b"%PDF-\xff")) == 2


def test_other_operations_keep_botocores_retries_and_invoke_model_warns_once(caplog):
    statuses = [500, 200, 200, 200]
    retrying = bedrock(config=Config(retries={"mode": "legacy", "max_attempts": 1}))
    client = keel().wrap(answered_by(retrying, lambda _: (statuses.pop(0), {}, [b'{"inputTokens": 7}'])))
    with caplog.at_level(logging.WARNING, "contextkeel"):
        assert client.count_tokens(modelId=CLAUDE, input={"converse": {}})["inputTokens"] == 7
        assert not caplog.messages
        for _ in range(2):
            client.invoke_model(modelId=CLAUDE, body=b"{}")
    assert ["invoke_model" in message for message in caplog.messages] == [True] and not statuses


def test_other_clients_are_refused_with_the_reason():
    with pytest.raises(SettingsError, match="'bedrock-runtime', not that for 'sts'"):
        keel().wrap(bedrock(service="sts"))
    client = bedrock()
    client.__class__ = type("AioClient", (type(client),), {"__aenter__": None})  # as aiobotocore makes them
    with pytest.raises(SettingsError, match="aiobotocore"):
        keel().wrap(client)


@both_ways
def test_a_handler_that_reroutes_requests_does_so_once_for_each_attempt(provider, stream):
    urls = []

    def reroute(request, **_):
        request.url = request.url.replace("/model/", "/gateway/model/") + "/call"

    def arrive(request, **_):
        urls.append(request.url)
        request.url = request.url.replace("/gateway", "").removesuffix("/call")

    bare, provider.faults = in_front_of(provider), [Fault.overloaded()]
    bare.meta.events.register("before-sign", reroute)
    bare.meta.events.register_first("before-send", arrive)
    assert ask(keel().wrap(bare), question(), stream)[0] == [{"text": "OK."}]
    assert urls == [urls[0]] * 2 and urls[0].count("/gateway") == 1
