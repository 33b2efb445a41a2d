"""From the first cut on, the model can recall, and the client never knows."""

import json

import pytest
from histories import History, filler
from recovery.talking import SDK_ERRORS, tool_result

from contextkeel import Fallback
from contextkeel.testing import Call, Fault, Reply

pytestmark = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
SECRET = "the river lamp opens with maple"
LOOK = Call("recall", {"query": "river lamp opens"})
WRITE = Call("write", {"path": "a.txt"})
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "cap": 2000}


def long_history(format):
    history = History(format).user("Read it all.")
    for page in range(60):
        riddles = [f"the {filler(3, page * 40 + line)} shuts with {filler(1, line)}" for line in range(40)]
        riddles[20] = SECRET if page == 9 else riddles[20]
        history.step("write", {}, "\n".join(riddles))
    return history.say("Done.").user("How do I get in?").items


def offered(request):
    return [tool.get("function", tool)["name"] for tool in request.body.get("tools", ())]


def history_of(request):
    return request.body.get("messages") or request.body["input"]


@pytest.mark.parametrize("before", ["", "Let me look."])
@pytest.mark.parametrize("reasoning", [None, "Hm."])
def test_the_client_gets_one_reply_and_later_views_extend_the_recall(
    provider, connect, format, stream, before, reasoning
):
    provider.replies = [
        Reply(before, calls=[LOOK], reasoning=reasoning),
        Reply("Say heron.", calls=[WRITE], reasoning=reasoning),
        Reply("Done.", reasoning=reasoning),
    ]
    talk, history = connect(budget=3000), long_history(format)
    options = {"tools": True, "stream": stream, **(THINKING if reasoning and format == "anthropic" else {})}
    heard = talk.ask(history, **options)
    first, second = provider.requests
    assert SECRET not in first.text and SECRET in second.text and offered(first) == ["write", "recall"]
    assert heard.text.replace("\n", "") == f"{before}Say heron." and [arguments for _, arguments in heard.calls] == [
        {"path": "a.txt"}
    ]
    assert "recall" not in json.dumps(heard.messages) and (not stream or "".join(talk.deltas) == heard.text)
    assert len(talk.events_of("usage")) == 2

    assert (
        talk.ask([*history, *heard.messages, tool_result(format, heard.calls[0][0], "ok")], **options).text == "Done."
    )
    assert history_of(provider.requests[2])[: len(history_of(second))] == history_of(second)
    assert not provider.refused and max(request.tokens for request in provider.requests) <= 3000


@pytest.mark.parametrize(
    "calls", [[LOOK, WRITE], [WRITE, LOOK], [WRITE, LOOK, WRITE]], ids=["first", "last", "between"]
)
def test_a_recall_beside_the_clients_calls_is_answered_with_their_results(provider, connect, format, stream, calls):
    provider.replies = [Reply("Both.", calls=calls), "Done."]
    talk, history = connect(budget=3000), long_history(format)
    heard = talk.ask(history, tools=True, stream=stream)
    assert [arguments for _, arguments in heard.calls] == [{"path": "a.txt"}] * (len(calls) - 1)
    results = [tool_result(format, id, "ok") for id, _ in heard.calls]
    talk.ask([*history, *heard.messages, *results], tools=True, stream=stream)
    assert len(provider.requests) == 2 and SECRET in provider.requests[1].text and not provider.refused


def test_losing_the_store_costs_one_cut(provider, connect, format, stream):
    provider.replies = [Reply("Wait.", calls=[LOOK], reasoning="Hm."), Reply(calls=[WRITE], reasoning="So."), "Done."]
    options = {"tools": True, "stream": stream, **(THINKING if format == "anthropic" else {})}
    history = long_history(format)
    heard, later = connect(budget=3000).ask(history, **options), connect(budget=3000)
    later.ask([*history, *heard.messages, tool_result(format, heard.calls[0][0], "ok")], **options)
    assert len(later.events_of("cut")) == 1 and not provider.refused


def test_another_process_extends_the_recall_too(provider, connect, format, stream, tmp_path):
    provider.replies, history = ["Hi.", LOOK, "Heron.", "Done."], long_history(format)
    first, second = (connect(budget=3000, store=tmp_path / "shared.db") for _ in range(2))
    history += [*second.ask(history, tools=True).messages, {"role": "user", "content": "Well?"}]
    history += [*first.ask(history, tools=True, stream=stream).messages, {"role": "user", "content": "Thanks."}]
    second.ask(history, tools=True)
    assert SECRET in provider.requests[-1].text


@pytest.mark.parametrize(
    "fault",
    [Fault.overloaded(), Fault.cut(after_bytes=10), Fault.cut(after_events=8)],
    ids=["refused", "early", "late"],
)
def test_a_break_in_the_second_call_is_mended(provider, connect, format, stream, fault):
    answer = " ".join(f"word{n}" for n in range(30))
    provider.replies = lambda request: answer if SECRET in request.text else Reply("Wait. ", calls=[LOOK])
    provider.faults = [None, fault]
    assert connect(budget=3000).ask(long_history(format), tools=True, stream=stream).text == f"Wait. {answer}"


def test_a_fallback_takes_over_after_a_recall(provider, connect, format, stream):
    provider.replies = lambda request: "Heron." if SECRET in request.text else LOOK
    provider.faults = lambda request: Fault.overloaded() if request.model == "main" and SECRET in request.text else None
    talk = connect(budget=3000, fallbacks=[Fallback("spare")])
    assert talk.ask(long_history(format), tools=True, stream=stream).text == "Heron."


def test_rounds_are_bounded(provider, connect, format, stream):
    provider.replies = lambda request: LOOK if "recall" in offered(request) else "I give up."
    talk = connect(budget=3000)
    assert talk.ask(long_history(format), tools=True, stream=stream).text == "I give up."
    assert len(provider.requests) <= 8 and max(request.tokens for request in provider.requests) <= 3000
    provider.replies = lambda request: LOOK
    with pytest.raises(SDK_ERRORS, match="kept calling recall"):
        talk.ask(long_history(format), tools=True, stream=stream)


def test_a_tool_of_the_same_name_is_left_to_the_client(provider, connect, format, stream):
    talk = connect(budget=3000)
    tools = json.loads(json.dumps(talk.request(tools=True)["tools"]).replace("write", "recall"))
    provider.replies = [Call("recall_earlier", {"query": "river lamp opens"}), Call("recall", {"path": "x"})]
    heard = talk.ask(long_history(format), tools=tools, stream=stream)
    assert SECRET in provider.requests[1].text and [arguments for _, arguments in heard.calls] == [{"path": "x"}]


UNSAFE = {
    "chat": [
        {"tool_choice": "none"},
        {"tool_choice": {"type": "function", "function": {"name": "write"}}},
        {"n": 2},
        {"response_format": {"type": "json_object"}},
    ],
    "anthropic": [{"tool_choice": {"type": "tool", "name": "write"}}, {"extra_body": {"container": "c1"}}],
    "responses": [
        {"tool_choice": {"type": "function", "name": "write"}},
        {"text": {"format": {"type": "json_object"}}},
    ],
}


def test_it_is_not_offered_before_a_cut_when_turned_off_or_where_it_is_unsafe(provider, connect, format, stream):
    provider.default_reply = "{}"
    connect(budget=3000).ask(tools=True, stream=stream)
    connect(budget=3000, recall=False).ask(long_history(format), tools=True, stream=stream)
    for fields in UNSAFE[format]:
        connect(budget=3000).ask(long_history(format), tools=True, **fields)
    assert all(offered(request) == ["write"] and "recall" not in request.text for request in provider.requests)
