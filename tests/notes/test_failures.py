"""Whatever the summariser does, the agent's own request succeeds, and holds the values as excerpts."""

import json
import threading

import httpx2
import pytest
from histories import filler, record_of
from notes.scene import NOTES, Scene, output_cap

from contextkeel import Retry
from contextkeel.testing import Call, Fault, Reply

HALF = "The parcel goes by ferry and then"
FAULTS = {
    "rate limit": (Fault.rate_limit(retry_after=5), "rate_limit"),
    "quota": (Fault.quota(), "quota"),
    "timeout": (Fault.stall(), "timeout"),
    "pings": (Fault.stall(after_events=4, pings=True), "timeout"),
    "reset": (Fault.reset(), "connection"),
    "half a stream": (Fault.cut(after_events=6), "connection"),
    "error in the stream": (Fault.overloaded().inside_200(after_events=6), "overloaded"),
    "web page": (Fault(status=200, body="<html>Sign in</html>"), "connection"),
    "other JSON": (Fault(status=200, body={"ok": True}), None),
    "misshapen JSON": (Fault(status=200, body={"choices": [7], "content": 7, "output": [7]}), None),
    "misshapen events": (Fault(status=200, body='data: [1]\n\ndata: {"choices": 5}\n\ndata: [DONE]\n\n'), None),
    "not text": (Fault(status=200, body=bytes(range(256))), None),
    "redirect": (Fault(status=307, headers={"location": "/elsewhere"}, body=""), None),
    "bad request": (Fault(status=400, message="No."), "bad_request"),
}
BAD_REPLIES = {
    "length stop": (Reply(HALF, stop="length"), "cut_off"),
    "only reasoning": (Reply(reasoning=HALF), "empty"),
    "reasoning in tags": (f"<think>{HALF}", "empty"),
    "whitespace": (" \n ", "empty"),
    "tool call": (Reply(HALF, calls=[Call("read")]), "tool_call"),
    "tool call as text": (f'{HALF}\n<tool_call>{{"name": "read"}}</tool_call>', "tool_call"),
    "more than it was given": (f"{HALF} {filler(3300)}", "too_long"),
}


def test_a_failed_call_costs_only_the_notes(scene, subtests):
    scene.history.work(38)
    without_notes = scene.connect(summarizer=None).send().body
    for name, (fault, reason) in FAULTS.items():
        with subtests.test(name):
            scene.provider.requests.clear()
            scene.notes, scene.faults = [HALF], lambda request, fault=fault: fault
            assert scene.connect().send().body == without_notes
            assert len(scene.reasons) == 1 and reason in (None, *scene.reasons)
            assert len(scene.asked) <= 2 and not scene.talk.clock.pauses
    assert "W-20931" in record_of(without_notes)


@pytest.mark.parametrize("name", BAD_REPLIES)
def test_a_bad_reply_is_tried_once_more_and_then_the_earlier_notes_stay(scene, name):
    reply, reason = BAD_REPLIES[name]
    scene.provider.window = 50_000
    scene.notes = [NOTES, reply]
    scene.connect(notes={"window": 50_000}).work_until_cut()
    sent = scene.work_until_cut()
    assert NOTES in sent.text and "ferry" not in sent.text and len(scene.asked) == 3
    assert scene.reasons == [reason]
    assert reason == "tool_call" or output_cap(scene.asked[2]) > output_cap(scene.asked[1])


def test_a_model_that_reasons_past_its_cap_succeeds_on_the_retry(scene):
    scene.provider.window = 50_000
    scene.notes = lambda request: NOTES if output_cap(request) > 3000 else Reply(reasoning="Hm.", stop="length")
    scene.history.work(38)
    assert NOTES in scene.connect(window=None, budget=3000).send().text


def test_notes_that_are_too_long_are_asked_for_again_at_half_the_length(scene):
    prompts = []
    scene.connect(summarizer=lambda prompt: prompts.append(prompt) or (NOTES if prompts[1:] else filler(900)))
    assert NOTES in scene.work_until_cut().text and prompts[0] != prompts[1]


@pytest.mark.parametrize(
    "reply",
    [
        "OK.",
        "收到。",
        "I'm sorry, but I can't help with that.",
        "抱歉，我无法完成。",
        Reply(HALF, stop="content_filter"),
        None,
    ],
    ids=["ok", "ok-zh", "refusal", "refusal-zh", "filtered", "echo"],
)
def test_a_reply_that_is_not_notes_does_not_replace_the_summary(scene, reply):
    scene.connect(strategy="summary").work_until_cut()
    scene.notes = lambda request: reply or request.text[-250:]
    assert NOTES in scene.work_until_cut().text and len(scene.reasons) == 1


@pytest.mark.parametrize("earlier_notes", [False, True])
def test_the_summary_strategy_falls_back_on_excerpts(scene, earlier_notes):
    scene.connect(strategy="summary")
    if earlier_notes:
        scene.work_until_cut()
    scene.faults = lambda request: Fault.overloaded()
    scene.history.step("read", {}, "The locker is LK-40412.").work(12, words=250)
    assert "LK-40412" in record_of(scene.send().body)


@pytest.mark.parametrize("outcome", [None, 7, RuntimeError("secret text")], ids=repr)
def test_a_function_that_raises_or_gives_no_text(scene, outcome):
    def summarize(prompt):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    assert "W-20931" in scene.connect(summarizer=summarize).work_until_cut().text
    assert scene.reasons == ["RuntimeError" if isinstance(outcome, Exception) else "not_text"]


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("fault", [Fault.stall(), Fault.stall(after_events=4, pings=True)], ids=["silent", "pings"])
def test_a_model_that_never_answers_is_left_at_the_deadline(scene, fault, is_async):
    scene.is_async, scene.faults = is_async, [fault]
    scene.history.work(38)
    assert "W-20931" in scene.connect(socket=True, notes={"timeout_s": 0.1}).send().text
    assert scene.reasons == ["timeout"]


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_function_that_never_returns_is_left_at_the_deadline(scene, is_async):
    scene.is_async, released = is_async, threading.Event()
    scene.stack.callback(released.set)
    scene.connect(summarizer=lambda prompt: released.wait() and NOTES, notes={"timeout_s": 0.05}).work_until_cut()
    assert scene.reasons == ["timeout"]


def through(scene, change):
    """A client for a gateway that passes each streamed body through `change`."""
    upstream = scene.provider.transport()

    def forward(request):
        response = upstream.handle_request(request)
        streams = "event-stream" in response.headers["content-type"]
        return httpx2.Response(200, headers=response.headers, content=change(response.read())) if streams else response

    return httpx2.Client(transport=httpx2.MockTransport(forward))


@pytest.mark.parametrize(("timeout_s", "reasons"), [(600, []), (30, ["timeout"])])
def test_a_slow_stream_outlasts_the_idle_limit_but_not_the_deadline(scene, timeout_s, reasons):
    def slowly(body):
        for event in body.split(b"\n\n"):
            scene.talk.clock.advance(5)
            yield event + b"\n\n"

    retry = Retry(first_token_s=10, stall_s=10)
    scene.connect(http_client=through(scene, slowly), retry=retry, notes={"timeout_s": timeout_s})
    assert (NOTES in scene.work_until_cut().text) == (not reasons) and scene.reasons == reasons


def test_a_stream_that_ignores_the_cap_is_left(scene):
    def endlessly(body):
        opening, _, rest = body.partition(b"violet")
        yield opening + b"violet" + rest.partition(b"\n\n")[0] + b"\n\n"
        while True:
            yield next(event + b"\n\n" for event in body.split(b"\n\n") if b"lamp" in event) * 100

    scene.connect(http_client=through(scene, endlessly)).work_until_cut()
    assert scene.reasons == ["cut_off"]


def test_a_server_that_answers_a_stream_with_a_plain_body(scene):
    scene.connect()
    whole = scene.talk.resource.with_raw_response.create(**scene.talk.request("Take down the minutes."))
    scene.faults = [Fault(status=200, body=whole.http_response.content)]
    assert NOTES in scene.work_until_cut().text


@pytest.mark.parametrize("field", ["stream", "stream_options", "tool_choice", "tools"])
def test_a_server_that_refuses_a_field_still_gives_notes(scene, field):
    refusal = Fault(status=400, message=f"Unsupported parameter: '{field}'.")
    scene.faults = lambda request: refusal if field in request.body else None
    assert NOTES in scene.connect().work_until_cut().text


def test_a_template_that_demands_alternating_roles_still_reads_its_cache(stack):
    scene = Scene("chat", stack)
    scene.provider.alternate = True
    assert NOTES in scene.connect().work_until_cut().text and scene.asked[-1].cached_tokens > 2000


def test_a_server_that_knows_only_the_older_name_of_the_cap(stack):
    scene = Scene("chat", stack)
    refusal = Fault(status=400, message="Unknown parameter: max_completion_tokens")
    scene.faults = lambda request: refusal if "max_completion_tokens" in request.body else None
    assert NOTES in scene.connect().work_until_cut().text


@pytest.mark.parametrize("repeated", [str, "Certainly! {}".format, lambda text: text[:60]], ids=["all", "more", "part"])
def test_the_assistants_own_message_is_not_notes(scene, repeated):
    said = "I have read the page on lamps, and will now go on to read the one about the ferries to the north."
    scene.connect().work_until_cut()
    scene.notes = [repeated(said)]
    while not scene.reasons:
        scene.history.say(said).user(filler(200, len(scene.history.items)))
        scene.send()
    assert scene.reasons == ["not_notes"] and NOTES in scene.work_until_cut().text


def test_a_strict_server_that_answers_with_a_list_refuses_each_thing_once(stack):
    scene, refusals = Scene("chat", stack), []
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    deltas = [[thinking], [thinking, {"type": "text", "text": NOTES[:9]}], NOTES[9:]]
    chunks = [{"choices": [{"index": 0, "delta": {"content": delta}}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {"content": ""}, "finish_reason": "stop"}]})
    stream = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"

    def strictly(request):
        for field in {"stream_options", "max_completion_tokens"} & request.body.keys():
            refusals.append(field)
            detail = {"type": "extra_forbidden", "loc": ["body", field], "msg": "Extra inputs are not permitted"}
            return Fault(status=422, body={"object": "error", "message": {"detail": [detail]}})
        if [message["role"] for message in request.body["messages"][-2:]] == ["tool", "user"]:
            refusals.append("role")
            return Fault(status=400, message="Unexpected role 'user' after role 'tool'")
        return Fault(status=200, headers={"content-type": "text/event-stream"}, body=stream)

    scene.faults = strictly
    scene.connect()
    assert all(NOTES in scene.work_until_cut().text for _ in range(3))
    assert sorted(refusals) == ["max_completion_tokens", "role", "stream_options"] and len(scene.asked) == 6
    assert scene.asked[-1].stream


@pytest.mark.parametrize("limit", ["timeout", "deadline"])
def test_a_history_that_arrives_too_long_waits_less_than_its_client(scene, limit):
    released = threading.Event()
    scene.stack.callback(released.set)
    scene.notes = lambda request: released.wait() and NOTES
    scene.history.work(38)
    scene.connect(socket=True, retry=Retry(deadline_s=1) if limit == "deadline" else None)
    if limit == "timeout":
        scene.talk.client = scene.talk.keel.wrap(scene.talk.bare.with_options(timeout=1))
    assert NOTES not in scene.send(settles=False).text
    threading.Timer(0.8, released.set).start()  # the call for notes outlasts the client's timeout
    scene.talk.settle()
    assert NOTES in scene.send().text and len(scene.asked) == 1
