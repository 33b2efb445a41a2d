"""Streams that the simulated provider does not produce, read by the official SDKs' own accumulators."""

import json

import anthropic
import httpx2
import pytest
from recovery.talking import Talk

from contextkeel import classify
from contextkeel.recovery.clock import InstantClock
from contextkeel.testing import Call, Provider, Reply

CALL = {"type": "tool_use", "id": "t", "name": "write", "input": {}}
TEXT = {"type": "text", "text": ""}
BOUNDARY = {"type": "fallback", "from": {"model": "main"}, "to": {"model": "spare"}}


def serving(*streams, on_event=lambda: None):
    """A client whose calls get these lists of events in turn."""
    waiting = list(streams)

    def body(events):
        for event in events:
            on_event()
            yield f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()

    def answer(request):
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=body(waiting.pop(0)))

    return {"http_client": httpx2.Client(transport=httpx2.MockTransport(answer))}


def block(index, content, *deltas, **closing):
    yield {"type": "content_block_start", "index": index, "content_block": content}
    yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop", "index": index, **closing}


def arguments(text):
    return {"type": "input_json_delta", "partial_json": text}


def words(index, text):
    return block(index, TEXT, {"type": "text_delta", "text": text})


def message(*events, reason="end_turn", usage=(), **delta):
    start = {"id": "m", "type": "message", "role": "assistant", "model": "main", "content": []}
    return [
        {"type": "message_start", "message": {**start, "usage": {"input_tokens": 10, "output_tokens": 0}}},
        *events,
        {
            "type": "message_delta",
            "delta": {"stop_reason": reason, **delta},
            "usage": {"output_tokens": 5, **dict(usage)},
        },
        {"type": "message_stop"},
    ]


def final_message(events, clock=None, on_event=lambda: None):
    options = serving(events, on_event=on_event)
    talk = Talk("anthropic", "http://provider.test", client_options=options, clock=clock or InstantClock())
    with talk.client.beta.messages.stream(**talk.request()) as stream:
        return stream.get_final_message(), talk


@pytest.mark.parametrize("reason", ["refusal", "server_timeout", "schema_enforcement_failed"])
def test_half_a_call_under_an_early_stop_is_dropped_and_not_asked_for_again(reason):
    reply, _ = final_message(message(*words(0, "Writing."), *block(1, CALL, arguments('{"pa')), reason=reason))
    assert (reply.stop_reason, [each.type for each in reply.content]) == (reason, ["text"])


@pytest.mark.parametrize("stream", [False, True])
def test_half_a_call_that_a_content_filter_ended_is_dropped_and_not_asked_for_again(stream):
    provider = Provider(replies=[Reply("Writing.", calls=[Call("write", '{"pa')], stop="content_filter")])
    talk = Talk("chat", "http://provider.test", client_options={"http_client": provider.http_client()})
    assert (talk.ask(stream=stream).calls, len(provider.requests)) == ([], 1)


def test_blocks_after_a_dropped_call_leave_no_gap_in_the_numbers():
    reply, _ = final_message(message(*block(0, CALL, arguments("{}")), *words(1, "And then"), reason="max_tokens"))
    assert [each.text for each in reply.content] == ["And then"]


def test_a_call_that_the_provider_withdraws_for_another_model_is_no_fault():
    withdrawn = block(0, CALL, arguments('{"pa'), incomplete=True)
    reply, _ = final_message(message(*withdrawn, *block(0, BOUNDARY), *words(1, "Done.")))
    assert [each.type for each in reply.content] == ["fallback", "text"]


def test_a_turn_that_a_token_resumes_is_delivered_as_it_is():
    details = {"type": "max_tokens", "resumption": {"type": "available", "token": "r"}}
    calls = [*block(0, CALL, arguments("{}")), *block(1, {**CALL, "id": "u"}, arguments('{"pa'), incomplete=True)]
    reply, _ = final_message(message(*calls, reason="max_tokens", stop_details=details))
    assert ([each.id for each in reply.content], reply.incomplete_content[0].partial_json) == (["t"], '{"pa')


def test_long_thinking_that_is_withheld_is_not_taken_for_a_stall():
    clock, pulse = InstantClock(), {"type": "thinking_delta", "thinking": "", "estimated_tokens": 50}
    thinking = block(0, {"type": "thinking", "thinking": "", "signature": ""}, *[pulse] * 30)
    reply, _ = final_message(message(*thinking, *words(1, "Done.")), clock, lambda: clock.advance(60))
    assert reply.content[1].text == "Done."


def test_usage_includes_the_providers_own_compaction():
    iterations = [
        {"type": "compaction", "input_tokens": 900, "output_tokens": 70},
        {"type": "message", "input_tokens": 10},
    ]
    _, talk = final_message(message(*words(0, "Done."), usage={"iterations": iterations}))
    assert [(data["input_tokens"], data["output_tokens"]) for data in talk.events_of("usage")] == [(910, 75)]


def test_an_error_inside_a_stream_keeps_its_meaning():
    error = {"type": "error", "error": {"type": "not_found_error", "message": "Sorry."}}
    with pytest.raises(anthropic.NotFoundError):
        final_message([error])


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("billing_error", "quota"),
        ("bio_policy", "content_filter"),
        ("misalignment_policy_violation", "content_filter"),
        ("data_residency_mismatch", "bad_request"),
        ("image_too_large", "bad_request"),
        ("image_file_not_found", "bad_request"),
        ("failed_to_download_image", "bad_request"),
    ],
)
def test_codes_that_a_retry_cannot_mend_are_known_inside_a_200(code, kind):
    assert classify(200, {}, {"response": {"error": {"code": code, "message": "Sorry."}}}).kind == kind


@pytest.mark.parametrize(
    "item",
    [
        {"type": "tool_search_call", "id": "s", "call_id": "s", "execution": "client", "arguments": {}},
        {"type": "mcp_approval_request", "id": "a", "name": "pay", "server_label": "shop", "arguments": "{}"},
    ],
    ids=lambda item: item["type"],
)
def test_whatever_the_client_must_answer_is_held_back_so_that_a_break_is_retried_unseen(item):
    response = {"id": "r", "object": "response", "output": []}
    begun = [{"type": "response.created", "response": response}]
    begun += [{"type": f"response.output_item.{step}", "output_index": 0, "item": item} for step in ("added", "done")]
    whole = [*begun, {"type": "response.completed", "response": {**response, "status": "completed", "output": [item]}}]
    talk = Talk("responses", "http://provider.test", client_options=serving(begun, whole))
    assert [event.type for event in talk.resource.create(**talk.request(), stream=True)] == [e["type"] for e in whole]
