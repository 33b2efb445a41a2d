"""Every request comes back byte for byte, from a folder that holds each message once."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest
from histories import History, filler
from hypothesis import given, settings
from hypothesis import strategies as st
from proxy.serving import Process
from recovery.talking import Talk, chat_history
from traces.scenes import as_a_new_process, ask, noise, poster, sent_in, size_of, traced, turns_in

from contextkeel import CannotFit, Fallback, Notes, StoreError
from contextkeel.testing import Call, Fault, Reply
from contextkeel.traces import read_trace

SPELLINGS = {
    "compact": lambda request: json.dumps(request, separators=(",", ":"), ensure_ascii=False).encode(),
    "escaped": lambda request: json.dumps(request).replace("/", "\\/").encode(),
    "indented": lambda request: json.dumps(request, indent="\t").replace("\n", "\r\n").encode() + b"\n",
    "utf-16": lambda request: json.dumps(request, ensure_ascii=False).encode("utf-16"),
}


@pytest.mark.parametrize("is_async", [False, True])
def test_notes_recalls_retries_and_fallbacks_are_all_there(tmp_path, stack, provider, format, is_async):
    def reply(request):
        if "Sum up." in request.text:
            return "The user asks many things, and none of them is settled so far."
        return (
            "Done."
            if "look for it" in request.text
            else Reply("I look for it.", calls=[Call("recall", {"query": "ask1x3"})])
        )

    def fault(request):
        if "Sum up." not in request.text:
            return Fault.quota() if request.model == "main" else next(outages, None)
        return None

    provider.replies, provider.faults, outages = reply, fault, iter([Fault.overloaded()])
    options = {"budget": 2500, "summarizer": "same", "fallbacks": [Fallback("spare")], "trace": tmp_path}
    options["notes"] = Notes(prompt="Sum up.")
    talk = Talk(format, stack.enter_context(provider.serve()), is_async=is_async, **options)
    stack.callback(talk.close)
    talk.ask(chat_history(14), tools=True, stream=True)
    talk.settle()

    (turn,) = turns_in(tmp_path)
    assert {(call.body, call.status) for call in turn.calls} == {(each.raw, each.status) for each in provider.requests}
    assert len(turn.calls) == len(provider.requests)
    assert json.loads(turn.body) == talk.request(chat_history(14), tools=True, stream=True)
    assert (turn.format, turn.model, turn.status) == (format, "main", 200)
    assert sorted(map(str, turn.events)) == sorted(map(str, talk.events))
    assert {"cut", "notes", "recall", "retry", "fallback"} <= {event.kind for event in turn.events}
    assert {call.purpose for call in turn.calls} >= {"notes", "reply"}


def test_notes_that_follow_the_reply_belong_to_its_turn(tmp_path, stack, provider):
    talk = Talk("chat", stack.enter_context(provider.serve()), window=6000, summarizer="same", trace=tmp_path)
    stack.callback(talk.close)
    for rounds in range(8, 18):
        talk.ask(chat_history(rounds))
        talk.settle()
    assert sorted(sent_in(tmp_path)) == sorted(request.raw for request in provider.requests)
    assert ["reply", "notes"] in [[call.purpose for call in turn.calls][:2] for turn in turns_in(tmp_path)]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_long_run_takes_little_more_room_than_its_last_request(tmp_path, provider, spelling):
    post, history, came = poster(traced(tmp_path, budget=12_000), provider), History().user("请读/写。"), []
    for step in range(40):
        history.system = f"It is {step} past noon. {filler(600)}"
        history.step("read", {"step": step}, f"第{step}页\n{noise(1000, step)}")
        *older, newest = history.request["messages"]
        marked = {
            **newest,
            "content": [{"type": "text", "text": newest["content"], "cache_control": {"type": "ephemeral"}}],
        }
        came.append(SPELLINGS[spelling]({**history.request, "messages": [*older, marked]}))
        post(came[-1])
    (conversation,) = read_trace(tmp_path)
    assert [turn.body for turn in conversation.turns] == came
    assert sent_in(tmp_path) == [request.raw for request in provider.requests]
    assert size_of(tmp_path) <= 3 * len(came[-1])


def test_a_process_for_each_turn_stores_no_message_again(tmp_path):
    history = History().user("Go.")
    for step in range(100):
        history.step("read", {}, noise(400, step))
    growth = []
    for step in range(3):
        keel = traced(tmp_path)
        as_a_new_process(tmp_path)
        keel.fit(history.step("read", {}, noise(400, -step)).request)
        growth.append(len(turns_in(tmp_path)) and size_of(tmp_path) - sum(growth))
    assert growth[0] > 20_000 and max(growth[1:]) < 1000


PARTS = [
    b'"',
    b"\\",
    b'"},{"',
    b"\\n",
    b" ",
    b"\xff",
    b"\xffKT\xfe",
    b"x" * 70,
    *(noise(900, n).encode() for n in range(4)),
]


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 3), st.lists(st.sampled_from(PARTS))), min_size=1))
def test_any_edits_of_any_bytes_come_back(tmp_path_factory, edits):
    folder, parts, came = tmp_path_factory.mktemp("trace"), [], []
    client = traced(folder).http_client(httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(400))))
    for place, removed, added in edits:
        parts[place : place + removed] = added
        came.append(b"".join(parts))
        client.post("https://provider.test/v1/chat/completions", content=came[-1] or b" ")
    assert [turn.body for turn in turns_in(folder)] == sent_in(folder) == [body or b" " for body in came]


def test_fit_keeps_what_it_was_given_and_what_it_gave(tmp_path, format):
    keel, history = traced(tmp_path, budget=1500), History(format).user("Go.").work(40)
    fitted = keel.fit(history.request, format=format)
    with pytest.raises(CannotFit):
        keel.fit(History(format, system=filler(3000)).user("Go on.").request, format=format)
    fit, unfit = turns_in(tmp_path)
    assert (json.loads(fit.body), json.loads(fit.view.body)) == (history.request, fitted.request)
    assert "cut" in [event.kind for event in fit.events] and unfit.view is None


def test_conversations_that_open_alike_are_told_apart(tmp_path):
    keel, histories = (
        traced(tmp_path),
        [History(system=f"You {job}.").user("Hello") for job in ("write", "write", "check")],
    )
    for turn in range(5):
        for number, history in enumerate(histories):
            keel.fit(history.request)
            history.say(f"I am {number}.").user(f"Question {turn}").chatter(turn // 3)
    conversations = read_trace(tmp_path)
    assert [len(each.turns) for each in conversations] == [5, 5, 5]
    for each in conversations:
        assert len({json.loads(turn.body)["messages"][2]["content"] for turn in each.turns[1:]}) == 1
        assert len({json.loads(turn.body)["messages"][0]["content"] for turn in each.turns}) == 1


def test_the_workers_of_a_proxy_share_a_folder(tmp_path, provider):
    def converse(number):
        history, came = History().user(f"Task {number}"), []
        for step in range(12):
            came.append(json.dumps(history.step("read", {}, noise(1500, (number, step))).request).encode())
            httpx2.post(f"{proxy.url}/v1/chat/completions", content=came[-1], verify=False).raise_for_status()
        return came

    options = "--trace", tmp_path, "--workers", 2, "--budget", 5000, "--no-summary", "--store", "memory"
    with provider.serve() as url, Process(url, *options) as proxy, ThreadPoolExecutor(4) as pool:
        came = list(pool.map(converse, range(4)))
    assert sorted([turn.body for turn in each.turns] for each in read_trace(tmp_path)) == came
    assert sorted(sent_in(tmp_path)) == sorted(request.raw for request in provider.requests)
    assert size_of(tmp_path) <= 3 * sum(len(bodies[-1]) for bodies in came)


def test_format_1_keeps_opening_and_takes_more(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "trace")
    (conversation,) = read_trace(folder)
    first, second = conversation.turns
    assert (conversation.tenant, first.model, first.url) == ("acme", "m", "https://provider.test/v1/chat/completions")
    assert first.body == b'{"model": "m", "messages": [{"role": "user", "content": "\\u4f60\\u597d"}]}'
    assert [(call.purpose, call.status) for call in second.calls] == [("reply", 503), ("reply", 200)]
    assert [event.kind for event in second.events] == ["cut", "retry", "usage"]
    assert len(json.loads(second.body)["messages"]) == 41 and b"<record>" in second.view.body
    with (keel := traced(folder)).scope(tenant="acme"):
        keel.fit(ask("Another matter."))
    assert len(read_trace(folder)) == 2


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / f"{'0' * 32}-000001.v2.trace").touch()
    with pytest.raises(StoreError, match=r"format 2.*Upgrade"):
        read_trace(tmp_path)
