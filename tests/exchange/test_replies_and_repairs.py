import json
import re

import httpx2
import pytest
from histories import History
from recovery.talking import SDK_ERRORS, SIXTY_WORDS, Talk, chat_history

from contextkeel import Retry
from contextkeel.testing import Call, Fault, Reply


def through(format, answer, timeout=600, **settings):
    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    return Talk(format, "https://provider.test", client_options={"http_client": http, "timeout": timeout}, **settings)


@pytest.mark.parametrize("retry", [Retry(), Retry(attempts=4), Retry(buffered=True)], ids=["default", "4", "buffered"])
def test_a_patient_clients_timeout_stands(provider, format, stream, retry):
    timeouts, simulator = [], provider.transport()

    def answer(request):
        timeouts.append(request.extensions["timeout"]["read"])
        return simulator.handle_request(request)

    provider.faults = [Fault.overloaded()]
    through(format, answer, 3600, retry=retry).ask(stream=stream)
    assert len(timeouts) == 2 and all(seconds > 3599 for seconds in timeouts)


@pytest.mark.parametrize(
    ("format", "reason"),
    [
        *(("chat", reason) for reason in ("model_length", "max_tokens", "MAX_TOKENS", "sensitive", "content_filter")),
        *(("anthropic", reason) for reason in ("model_context_window_exceeded", "refusal", "length", "sensitive")),
        ("responses", "content_filter"),
    ],
)
def test_a_call_in_an_interrupted_reply_is_withheld(provider, connect, reason, stream):
    provider.replies = [Reply("I will", calls=[Call("write", {"path": "a"})], stop=reason)]
    talk = connect()
    request = talk.request(tools=True, stream=stream)
    with talk.resource.with_streaming_response.create(**request) as response:
        assert '"write"' not in response.read().decode()
    assert provider.request_count == len(talk.events_of("call_dropped")) == 1


@pytest.mark.parametrize(("stream", "nothing"), [(False, ""), (False, "\n\n"), (True, ""), (True, "\n\n")])
def test_an_empty_answer_to_a_question_is_retried(provider, connect, stream, nothing):
    provider.replies = [Reply(nothing), "Here."]
    assert connect().ask(stream=stream).text.strip() == "Here."


def test_an_answer_that_stays_empty_is_reported(provider, connect, stream):
    provider.default_reply = Reply("")
    with pytest.raises(SDK_ERRORS, match="no text"):
        connect().ask(stream=stream)
    assert provider.request_count == 3


@pytest.mark.parametrize(
    ("format", "option"),
    [
        ("chat", {"stop": ["\n"]}),
        ("chat", {"tool_choice": "none"}),
        ("anthropic", {"stop_sequences": ["A"]}),
        ("anthropic", {"tool_choice": {"type": "none"}}),
        ("responses", {"tool_choice": "none"}),
    ],
)
def test_an_empty_answer_that_the_request_brought_about_passes(provider, connect, stream, option):
    provider.default_reply = Reply("")
    assert connect().ask(tools=True, stream=stream, **option).text == ""
    assert provider.request_count == 1


def test_an_empty_turn_after_a_result_passes(provider, connect, format, stream):
    provider.default_reply = Reply("")
    assert connect().ask(History(format).user("Go.").work(1).items, stream=stream).text == ""
    assert provider.request_count == 1


@pytest.mark.parametrize("format", ["chat", "responses"])
@pytest.mark.parametrize("status", [400, 422, 500])
@pytest.mark.parametrize("arguments", ['{"a": 1 "b": 2}', '{"a": "x', "", "{'a': 1}", '{"a": 1}{"a": 1}'])
def test_an_old_call_with_broken_arguments_is_mended_in_the_view(provider, connect, format, status, arguments):
    def refuse(request):
        for item in request.body.get("messages") or request.body["input"]:
            for call in [call["function"] for call in item.get("tool_calls", ())] or [item]:
                try:
                    json.loads(call.get("arguments", "{}"))
                except ValueError as error:
                    return Fault(status=status, message=f"Could not parse: {error}")
        return None

    provider.faults, talk = refuse, connect()
    history = History(format).user("Go.").step("write", arguments, "Bad arguments.")
    assert talk.ask(history.items).text == talk.ask(history.work(1).items).text == "OK."
    assert provider.request_count == 3


@pytest.mark.parametrize("cap", [8000, None])
def test_an_affordable_output_cap_is_met_for_this_request_alone(provider, connect, stream, cap):
    message = "Add credits, or lower max_tokens. You asked for 8000 tokens, but can only afford 150."
    provider.faults, talk = [Fault(status=402, message=message)], connect()
    talk.ask(cap=cap, stream=stream)
    talk.ask(cap=cap, stream=stream)
    assert re.search(rb'tokens": ?150\b', provider.requests[1].raw)
    assert provider.requests[2].raw == provider.requests[0].raw


@pytest.mark.parametrize("format", ["chat"])
@pytest.mark.parametrize("what", ["messages", "images"])
def test_a_limit_on_a_count_is_met_and_remembered(provider, connect, what, stream):
    def refuse(request):
        if what == "images":
            count = request.raw.count(b"data:image")
            return (
                Fault(status=400, message="At most 4 image(s) may be provided in one request.") if count > 4 else None
            )
        count = len(request.body["messages"])
        message = f"Invalid 'messages': array too long. Expected an array with maximum length 20, but got {count}."
        return Fault(status=400, message=message) if count > 20 else None

    provider.faults, talk, history = refuse, connect(window=200_000), []
    for turn in range(25):
        image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,AAA{turn}"}}
        history.append({"role": "user", "content": [{"type": "text", "text": f"Look at {turn}."}, image]})
        history += talk.ask(history, stream=stream).messages
        assert f"AAA{turn}".encode() in provider.requests[-1].raw
    assert sum(bool(request.fault) for request in provider.requests) == 1


@pytest.mark.parametrize("part", [0, 1])
def test_a_joined_response_has_its_text_and_chains_to_the_call_that_finished_it(provider, part):
    simulator, ids, chained = provider.transport(), [], []

    def answer(request):
        if previous := json.loads(request.read()).get("previous_response_id"):
            chained.append(previous)
            return httpx2.Response(404)
        body = simulator.handle_request(request).read()
        ids.append(re.search(rb'"(resp_\w+)"', body)[1].decode())
        body = re.sub(rb'"content_index": ?0', b'"content_index":%d' % part, body)
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=body)

    provider.default_reply, provider.faults = SIXTY_WORDS, [Fault.cut(after_events=12)]
    talk = through("responses", answer)
    first, *_, last = talk.resource.create(**talk.request(stream=True, store=True))
    assert last.response.output_text == SIXTY_WORDS
    assert first.response.id == last.response.id == ids[0] != ids[1]
    for previous in (last.response.id, "resp_other"):
        with pytest.raises(SDK_ERRORS):
            talk.ask(previous_response_id=previous)
    assert chained == [ids[1], "resp_other"]


def test_a_repair_that_did_not_help_leaves_later_requests_alone(provider, connect):
    talk, history = connect(), chat_history(3)
    provider.faults = [Fault(status=400, message="Each tool_use must have a corresponding tool_result.")] * 2
    with pytest.raises(SDK_ERRORS):
        talk.ask(history, system="Be brief.")
    provider.faults = []
    talk.ask(history, system="Be brief.")
    assert provider.requests[-1].raw == provider.requests[0].raw and not talk.events_of("cut")
