"""Gemini's URLs, streams and refusals, for a client that is not Google's Python SDK."""

import json
import logging

import httpx2
import pytest
from cli.commands import attempt
from dialects import DIALECTS
from dialects.base import sse_events
from histories import History
from proxy.serving import in_thread
from recovery.talking import settle

from contextkeel import Fallback, Keel, Retry
from contextkeel.recovery import classify
from contextkeel.recovery.clock import InstantClock
from contextkeel.testing import Call, Fault, Provider, Reply

GEMINI = DIALECTS["gemini"]
MODELS = "/v1beta/models/gemini-3-pro"
WHOLE, EVENTS, LIST = (
    f"{MODELS}:{end}" for end in ("generateContent", "streamGenerateContent?alt=sse", "streamGenerateContent")
)
HELLO, STORY = {"contents": [GEMINI.user("When?")]}, "The tide turns at noon, and then we sail."
every_route = pytest.mark.parametrize("route", [WHOLE, EVENTS, LIST])


def connect(provider, base_url="http://provider.test", **settings):
    keel = Keel(**{"clock": InstantClock(), "summarizer": None, **settings})
    return keel.http_client(provider.http_client(base_url=base_url))


def parts_in(response):
    chunks = sse_events(response.content) or (body if isinstance(body := response.json(), list) else [body])
    return [part for chunk in chunks for part in chunk["candidates"][0]["content"]["parts"]]


def text_in(response):
    return "".join(part.get("text", "") for part in parts_in(response) if not part.get("thought"))


def long_task(**fields):
    history = History("gemini", **fields).with_tools("read").user("Begin.")
    for number in range(30):
        history.step("read", {"page": number}, f"Page {number} of the ledger. " * 20, thinking="Hm.")
    return GEMINI.on_the_wire(history.request)[1]


def chunk(*parts, **fields):
    return b"data: %b\r\n\r\n" % json.dumps({"candidates": [{"content": {"parts": parts}, **fields}]}).encode()


@every_route
def test_a_good_reply_is_untouched_and_a_broken_one_is_asked_for_again(route):
    provider = Provider(default_reply=STORY)
    bare = Provider(default_reply=STORY).http_client().post(f"http://provider.test{route}", json=HELLO)
    assert connect(provider).post(route, json=HELLO).content == bare.content
    provider.faults = [Fault.cut(after_bytes=len(bare.content) // 2, by="close"), Fault.overloaded().inside_200()]
    assert text_in(connect(provider).post(route, json=HELLO)) == STORY and provider.request_count == 4


@pytest.mark.parametrize("ending", [[], [{"error": {"code": 503, "message": "Overloaded", "status": "UNAVAILABLE"}}]])
def test_a_list_of_chunks_without_a_finish_reason_is_not_whole(ending):
    half = [{"candidates": [{"content": {"parts": [{"text": "Your API key is invalid, so"}]}}]}, *ending]
    provider = Provider(default_reply=STORY, faults=[Fault(status=200, body=half)])
    assert text_in(connect(provider).post(LIST, json=HELLO)) == STORY


@every_route
def test_notes_and_recall_go_unseen_by_the_client(route):
    def reply(request):
        if "with the notes alone" in request.text:
            return "The ledger is being read."
        return steps.pop(0)

    steps = [Reply("Let me look.", calls=[Call("recall", {"query": "Page 2"})]), Reply("Found.", calls=[Call("read")])]
    provider, config = Provider(replies=reply), {"max_output_tokens": 50, "stop_sequences": ["END"]}
    response = connect(provider, budget=2500, summarizer="same").post(route, json=long_task(generation_config=config))
    settle()
    assert text_in(response) == "Let me look.\n\nFound." and not provider.refused
    assert [part["functionCall"]["name"] for part in parts_in(response) if "functionCall" in part] == ["read"]
    notes, *_, last = provider.requests
    assert notes.stream and "END" not in notes.raw.decode() and notes.model == "gemini-3-pro"
    assert "The ledger is being read." in last.text and f"{last.path}?{last.query}".rstrip("?") == route


def test_notes_can_run_none_of_googles_tools():
    request, provider = long_task(), Provider(default_reply="The ledger is being read.")
    request["tools"].append({"googleSearch": {}})
    connect(provider, budget=2500, summarizer="same").post(WHOLE, json=request)
    settle()
    notes, *_, last = provider.requests
    assert b"googleSearch" in last.raw and b"googleSearch" not in notes.raw and not provider.refused


@pytest.mark.parametrize(
    "body",
    [
        chunk({"text": "At noon."}, finishReason="STOP") + b'data: {"usageMetadata": {"promptTokenCount": 5}}\r\n\r\n',
        chunk({"text": "At"}, finishReason="STOP") + chunk({"text": " noon."}, finishReason="STOP"),
        chunk({"text": "At"})
        + b": a gateway's comment\r\n\r\n"
        + chunk({"text": " noon."}, finishReason="STOP").rstrip(),
        chunk({"functionCall": {"name": "read", "willContinue": True}})
        + chunk({"functionCall": {"partialArgs": [{"jsonPath": "$.q", "stringValue": "a"}], "willContinue": True}})
        + chunk({"functionCall": {}}, finishReason="STOP"),
        b'data: {"promptFeedback": {"blockReason": "SAFETY"}}\r\n\r\n',
    ],
    ids=["usage last", "a reason in each chunk", "no last blank line", "arguments in pieces", "blocked prompt"],
)
def test_a_stream_arrives_whole_however_it_ends(body):
    provider = Provider(faults=[Fault(status=200, body=body)])
    got = connect(provider).post(EVENTS, json=HELLO).content
    assert sse_events(got) == sse_events(body) and b"comment" not in got and provider.request_count == 1


@pytest.mark.parametrize("after", [b"\n", b"\n\n"])
def test_an_error_in_plain_json_breaks_a_stream(after):
    error = json.dumps({"error": {"code": 503, "message": "Overloaded", "status": "UNAVAILABLE"}}, indent=2).encode()
    provider = Provider(
        default_reply=STORY, faults=[Fault(status=200, body=chunk({"text": "The tide"}) + error + after)]
    )
    response = connect(provider).post(EVENTS, json=HELLO)
    assert text_in(response) == STORY and b"Overloaded" not in response.content


@pytest.mark.parametrize("second_thought", ["I check the almanac first.", "Something else comes to mind."])
def test_a_stream_with_thoughts_and_calls_survives_a_break_at_each_event(second_thought):
    calls = [Call("sail", {"at": 12}), Call("sail", {"at": 13})]
    provider = Provider(default_reply=Reply(STORY, calls=calls, reasoning=second_thought))
    for events in range(18):
        provider.replies = [Reply(STORY, calls=calls, reasoning="I check the almanac first.")]
        provider.faults = [Fault.cut(after_events=events)]
        response = connect(provider).post(EVENTS, json=HELLO)
        made = [part for part in parts_in(response) if "functionCall" in part]
        assert text_in(response) == STORY and response.content.count(b"finishReason") == 1
        assert [part["functionCall"]["args"]["at"] for part in made] == [12, 13] and made[0]["thoughtSignature"]
    assert not provider.refused


def test_a_key_in_the_query_is_not_traced(tmp_path):
    connect(Provider(faults=[Fault.reset()]), trace=tmp_path).post(f"{EVENTS}&key=secret", json=HELLO)
    settle()
    shown = attempt("trace", tmp_path, "--html", tmp_path / "page.html")
    assert "Turns: 1" in shown.out and "secret" not in shown.out + (tmp_path / "page.html").read_text()


def test_a_failed_stream_ends_in_an_error_event_and_in_what_no_older_sdk_can_read():
    provider = Provider(default_reply=STORY, faults=lambda request: Fault.cut(after_events=2))
    *_, event, left_over = connect(provider, retry=Retry(attempts=2)).post(EVENTS, json=HELLO).text.split("\n\n")
    assert json.loads(event.removeprefix("data: "))["error"]["code"] >= 500 and left_over.startswith("error: ")


@every_route
def test_a_malformed_call_is_asked_for_again(route):
    provider = Provider(replies=[Call("read", '{"page": '), Call("read", {"page": 1})])
    assert parts_in(connect(provider).post(route, json=HELLO))[0]["functionCall"]["args"] == {"page": 1}


def test_a_history_that_gemini_refuses_is_mended():
    history = (
        History("gemini").user("Begin.").call([("1", "a", {}), ("2", "b", {})]).results(("1", "x")).results(("2", "y"))
    )
    provider = Provider()
    assert connect(provider).post(WHOLE, json=GEMINI.on_the_wire(history.request)[1]).status_code == 200
    assert [request.refused[:25] for request in provider.refused] == [
        "Please ensure that the nu",
        "Function call is missing ",
    ]


def test_an_overflow_teaches_the_window():
    provider = Provider(window=2500)
    client = connect(provider)
    assert [client.post(route, json=long_task()).status_code for route in (EVENTS, WHOLE)] == [200, 200]
    assert len(provider.refused) == 1


@pytest.mark.parametrize(
    ("fault", "kind", "wait_s"),
    [(Fault.rate_limit(7), "rate_limit", 7), (Fault.quota(), "quota", None), (Fault.auth(), "auth", None)],
)
def test_googles_errors_are_told_apart_by_their_details(fault, kind, wait_s):
    response = Provider(faults=[fault]).http_client().post(f"http://provider.test{WHOLE}", json=HELLO)
    failure = classify(response.status_code, {}, response.content)
    assert (failure.kind, failure.retry_after) == (kind, wait_s)


def test_vertex_states_the_output_cap_as_an_open_range():
    said = "It has a maxOutputTokens value of 90000 but the supported range is from 1 (inclusive) to 8193 (exclusive)."
    assert classify(400, {}, {"error": {"message": said}}).max_output == 8192


def test_spent_credits_are_no_rate_limit():
    assert classify(429, {}, {"error": {"message": "Your prepayment credits are depleted."}}).kind == "quota"


VERTEX = "https://r1-aiplatform.googleapis.com/v1/projects/p/locations/r1"
STUDIO = "https://generativelanguage.googleapis.com"


@pytest.mark.parametrize(
    ("primary", "base_url", "expected"),
    [
        (f"{STUDIO}/v1/models/a", None, f"{STUDIO}/v1/models/b"),
        (f"{STUDIO}/v1beta/tunedModels/a", None, f"{STUDIO}/v1beta/models/b"),
        (f"{STUDIO}/v1/models/a", "https://gateway.test/google", "https://gateway.test/google/v1/models/b"),
        (f"{STUDIO}/v1/models/a", VERTEX, f"{VERTEX}/publishers/google/models/b"),
        (f"{VERTEX}/endpoints/1", None, f"{VERTEX}/publishers/google/models/b"),
        (f"{VERTEX}/publishers/google/models/a", STUDIO, f"{STUDIO}/v1beta/models/b"),
    ],
)
def test_a_fallback_is_addressed_rightly_and_gets_only_its_own_key(primary, base_url, expected, caplog):
    def answer(request):
        sent.append(request)
        return httpx2.Response(404, json={"error": {"code": 404, "message": "It is not found.", "status": "NOT_FOUND"}})

    caplog.set_level(logging.DEBUG, "contextkeel")
    sent, events = [], []
    keel = Keel(fallbacks=[Fallback("models/b", base_url=base_url, api_key="spare")], on_event=events.append)
    client = keel.http_client(httpx2.Client(transport=httpx2.MockTransport(answer)))
    client.post(f"{primary}:streamGenerateContent?key=secret&alt=sse", json=HELLO, headers={"x-goog-api-key": "secret"})
    assert (
        str(sent[1].url) == f"{expected}:streamGenerateContent?alt=sse" and sent[1].headers["x-goog-api-key"] == "spare"
    )
    ours = [record.getMessage() for record in caplog.records if record.name == "contextkeel"]
    assert ours and "secret" not in f"{sent[1].headers.raw} {events} {ours}"


@pytest.mark.parametrize("version", ["", "/v1beta"])
def test_the_proxy_serves_each_route(version):
    provider = Provider(api_key="made-up", default_reply=STORY, window=2500)
    with provider.serve() as upstream, in_thread(upstream + version) as url, httpx2.Client(base_url=url) as client:
        for route in (WHOLE, EVENTS, LIST):
            provider.faults = [Fault.cut(after_events=3, by="close")]
            response = client.post(route + ("&" if "?" in route else "?") + "key=made-up", json=long_task())
            assert text_in(response) == STORY and provider.requests[-1].path == route.partition("?")[0]
        assert client.post(f"{MODELS}:countTokens?key=made-up", json=HELLO).json() == {"totalTokens": 5}
        assert client.post(WHOLE, json=HELLO).json()["error"]["status"] == "INVALID_ARGUMENT"


def test_an_unspecified_finish_reason_does_not_end_a_stream():
    half = chunk({"text": "The tide turns "}, finishReason="FINISH_REASON_UNSPECIFIED")
    streams = [half, half + chunk({"text": "at noon."}, finishReason="STOP")]
    upstream = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, content=streams.pop(0))))
    response = Keel(clock=InstantClock()).http_client(upstream).post(f"http://provider.test{EVENTS}", json=HELLO)
    assert text_in(response) == "The tide turns at noon."
