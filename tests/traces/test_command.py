"""`contextkeel trace`, and the other commands on a trace."""

import json

import pytest
from cli.commands import attempt, figures, refusal, run
from dialects import DIALECTS
from histories import ALL_FORMATS, History, filler
from openai import OpenAI
from traces.scenes import ask, poster, sent_in, traced

from contextkeel import Keel, Shorten
from contextkeel.recovery.clock import InstantClock
from contextkeel.testing import Call, Fault, Provider, Reply

ADDRESS = '上海市"白驼山"路 7/9 号 🏠'


def converse(send, format="chat", steps=16, result=None):
    """The address comes in the second turn, as JSON with escapes inside a result."""
    history = History(format).with_tools("find", "read").user("Send the parcel.")
    send(history.request)
    send(history.step("find", {"who": "欧阳"}, result or json.dumps({"address": ADDRESS})).request)
    for _ in range(steps):
        send(history.work(1).request)


def story(folder, text):
    (found,) = figures("trace", folder, "--why", text)["why"]["conversations"]
    return found


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_why_names_the_turn_at_which_a_text_left_and_the_cause(tmp_path, provider, format):
    def send(request):
        path, body = DIALECTS[format].on_the_wire(request)
        post(body, f"https://provider.test{path}").raise_for_status()

    post = poster(traced(tmp_path, budget=900, strategy="truncate"), provider)
    converse(send, format)
    requests = [request for request in provider.requests if request.raw]  # without look-ups of the window
    assert list(filter(None, sent_in(tmp_path))) == [request.raw for request in requests]
    assert [each["model"] for each in figures("inspect", tmp_path)["conversations"]] == ["m"]
    views = [request.text for request in requests]
    left = next(number for number, view in enumerate(views, 1) if number > 2 and "address" not in view)
    found = story(tmp_path, ADDRESS)
    assert [(step["turn"], step["places"]) for step in found["steps"]] == [(2, ["messages"]), (left, [])]
    assert (found["left_at"], found["in_history"]) == (left, True)
    said = run("trace", tmp_path, "--why", "白驼山").out
    assert (
        f"left the view at turn {left}" in said
        and "(result of find) was taken out" in said
        and "the budget was 900" in said
    )
    assert story(tmp_path, '{ "who":  "\\u6b27\\u9633" }')["left_at"] == left


def test_why_tells_the_record_from_the_notes_and_from_what_never_came(tmp_path):
    notes = "包裹要寄出，地址已经查到了。The parcel is yet to be sent."
    converse(traced(tmp_path, budget=1200, summarizer=lambda prompt: notes).fit)
    assert story(tmp_path, "Send the parcel.")["places"] == ["record"]
    assert "in the notes" in story(tmp_path, "地址已经查到")["verdict"]
    assert story(tmp_path, "You are careful")["places"] == ["prompt"]
    assert "It never came" in run("trace", tmp_path, "--why", "桃花岛").out


def test_why_tells_a_cut_by_rounds_from_one_by_tokens(tmp_path):
    keel, history = Keel(max_rounds=4, strategy="truncate", trace=tmp_path), History().user("Locker W-20931.")
    for _ in range(6):
        keel.fit(history.chatter(1).request)
    assert "more rounds than max_rounds" in " ".join(run("trace", tmp_path, "--why", "W-20931").out.split())


def test_why_leads_with_the_gap_where_a_text_came_back(tmp_path):
    keel, history = Keel(max_rounds=4, strategy="truncate", trace=tmp_path), History().user("Locker W-20931.")
    for _ in range(6):
        keel.fit(history.chatter(1).request)
    keel.fit(history.say("Which?").user("W-20931, I said.").request)
    told = story(tmp_path, "W-20931")
    assert told["left_at"] == 4 and "missing from the view in turns 4 to 6" in told["verdict"]


def test_compare_does_not_bill_the_full_history_for_the_cuts_in_a_trace(tmp_path):
    costs = []
    for budget in (1500, 100_000):
        client = Keel(budget=budget, summarizer=None, trace=tmp_path / str(budget)).wrap(
            OpenAI(api_key="k", http_client=Provider().http_client())
        )
        converse(lambda request, client=client: client.chat.completions.create(**request), steps=40)
        costs.append(figures("compare", tmp_path / str(budget), "--budget", 1500)["strategies"][0]["cost"])
    assert costs[0] == pytest.approx(costs[1])


def test_why_finds_the_arrival_of_a_text_that_no_view_held(tmp_path):
    keel = traced(tmp_path, results={"find": Shorten(fields=["city"])})
    converse(keel.fit, result=json.dumps({"city": "上海", "address": ADDRESS}))
    found = story(tmp_path, ADDRESS)
    (step,) = found["steps"]
    assert (step["turn"], found["left_at"]) == (2, None) and "never in a view" in found["verdict"]
    assert "`results`" in step["explanation"] and "shortened" in step["explanation"]


def test_why_blames_the_client_for_what_it_dropped_itself(tmp_path):
    keel, history = traced(tmp_path), History(system="The code is 4711.").user("Hello")
    for turn in range(1, 7):
        history.system = history.system if turn < 4 else "There is no code."
        keel.fit(history.chatter(1).request)
    found = story(tmp_path, "4711")
    assert found["left_at"] == 4 and "client no longer sent it" in found["steps"][-1]["explanation"]


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """A trace with a retry in turn 3, a refusal that leads to a cut, and a recall in the last turn."""
    folder, provider = tmp_path_factory.mktemp("trace"), Provider(window=1300, faults=[None, None, Fault.overloaded()])
    provider.replies = lambda request: (
        Reply(calls=[Call("recall", {"query": "address"})]) if request.text.rstrip().endswith("Where to?") else "Yes."
    )
    post, came = poster(traced(folder, strategy="truncate", clock=InstantClock()), provider), []
    converse(lambda request: came.append(request) or post(request))
    came.append({**came[-1], "messages": [*came[-1]["messages"], *History().say("Done.").user("Where to?").items]})
    post(came[-1])
    return folder, came, [request for request in provider.requests if request.route == "reply"]


def test_the_list_agrees_with_what_the_provider_saw(troubled):
    folder, came, requests = troubled
    found, answered = figures("trace", folder, "--price", "1,0"), [each for each in requests if each.status == 200]
    (conversation,) = found["conversations"]
    assert [turn["retries"] for turn in conversation["turns"]] == [0, 0, 1, *[0] * (len(came) - 3)]
    assert conversation["turns"][-1]["recalls"] == found["totals"]["recalls"] == 1 <= found["totals"]["cuts"]
    assert found["totals"]["cost"] == pytest.approx(sum(each.tokens for each in answered) / 1e6)
    assert "retry (overloaded)" in " ".join(run("trace", folder).out.split())
    assert "503" in run("trace", folder, "--turn", 3).out
    steps = story(folder, "白驼山")["steps"]
    assert [step["places"] for step in steps] == [["messages"], [], ["recall"]]
    assert "the provider could not take the request" in steps[1]["explanation"]


def test_raw_prints_the_very_bytes(troubled):
    folder, came, requests = troubled
    assert run("trace", folder, "--turn", 2, "--raw", "in").out == json.dumps(came[1])
    assert [run("trace", folder, "--raw", which).out.encode() for which in ("1", "out")] == [
        r.raw for r in requests[-2:]
    ]


def test_inspect_and_compare_read_a_trace(troubled):
    folder, came, requests = troubled
    (conversation,) = figures("inspect", folder)["conversations"]
    assert [turn["messages"] for turn in conversation["turns"]] == [len(request["messages"]) for request in came]
    assert conversation["turns"][-1]["input_tokens"] == requests[-1].tokens
    assert figures("compare", folder, "--budget", 900)["turns"] == len(came)


def test_text_from_a_trace_cannot_drive_the_terminal(tmp_path, provider):
    keel, hostile = traced(tmp_path), "\x1b[2J[bold]\ud800"
    with keel.scope(tenant=hostile):
        poster(keel, provider)({**ask(f"{hostile} needle {filler(5)}"), "model": hostile})
        poster(keel, provider)(b"needle, and no JSON")
    for words in (
        [],
        ["--why", "needle"],
        ["--conversation", 1, "--turn", 1],
        ["--json", "--html", tmp_path / "a.html"],
    ):
        said = run("trace", tmp_path, *words).out
        assert "\x1b" not in said and "[bold]" in said


def test_mistakes_are_named(tmp_path):
    assert "no folder" in refusal("trace", tmp_path / "typo")
    assert attempt("trace", tmp_path).out.startswith("No conversations")
    for text in ("One", "Two"):
        traced(tmp_path).fit(ask(text))
    assert "--conversation" in refusal("trace", tmp_path, "--raw", "in")
    assert "no conversation 3" in refusal("trace", tmp_path, "--conversation", 3)
    assert "1 to 1, not 2" in refusal("trace", tmp_path, "--conversation", 1, "--turn", 2)
    assert "one of: in, out, 1" in refusal("trace", tmp_path, "--conversation", 1, "--raw", "2")
    assert "needs the text" in refusal("trace", tmp_path, "--why", " ")
