"""What only Converse has, through `fit` with the arguments that boto3 takes."""

import base64
import copy
import json

import pytest
from cli.commands import figures, run
from dialects.converse import in_front_of
from histories import History, filler, text_of

from contextkeel import Keel
from contextkeel.testing import Provider, judge

CACHE_POINT = {"cachePoint": {"type": "default"}}
IMAGE = {"image": {"format": "png", "source": {"bytes": b"\x89PNG\xff" * 50}}}
REPORT = {"document": {"format": "pdf", "name": "Report", "source": {"bytes": b"%PDF\xff" * 50}}}
GUARDRAIL = {"guardrailIdentifier": "abc123", "guardrailVersion": "1"}


def guarded(text):
    return {"guardContent": {"text": {"text": text}}}


def blocks_in(request):
    return [block for message in request["messages"] for block in message["content"]]


def view_of(request, keel=None):
    """A cut view that boto3 takes, and the strictest of Bedrock's models."""
    before, provider = copy.deepcopy(request), Provider(user_first=True, alternate=True)
    fitted = (keel or Keel(budget=6000)).fit(request)
    in_front_of(provider).converse(**fitted.request)
    assert fitted.report.cut and request == before
    return fitted.request


@pytest.mark.parametrize("odd", ["", "\ud83d"])
def test_attachments_go_with_the_request_and_bytes_stay_bytes(odd):
    history = History("converse").user([IMAGE, REPORT, {"text": f"Compare these.{odd}"}]).work(80)
    assert blocks_in(view_of(history.request))[:2] == [IMAGE, REPORT]


def test_white_space_between_a_document_and_a_cache_point_stays():
    asked = [{"text": "Read this."}, REPORT, {"text": "\n"}, CACHE_POINT]
    assert (
        blocks_in(view_of(History("converse").user("Start.").chatter(120).say("So.").user(asked).request))[-4:] == asked
    )


def test_a_document_of_plain_text_counts_by_its_size():
    def tokens(data):
        document = {"document": {"format": "txt", "name": "Log", "source": {"bytes": data}}}
        return Keel().fit(History("converse").user([document, {"text": "Why?"}]).request).tokens

    data = filler(20_000).encode()
    assert tokens(data) == tokens(base64.b64encode(data).decode()) > 20_000


def test_a_cache_point_that_moves_makes_no_new_cut_and_one_that_is_cut_marks_the_record():
    keel, history, views = Keel(budget=6000), History("converse").user([{"text": "Start."}, CACHE_POINT]).work(80), []
    for _ in range(3):
        request = copy.deepcopy(history.work(1).request)
        request["messages"][-1]["content"].append(CACHE_POINT)
        views.append(view_of(request, keel))
    assert views[0]["messages"][0] == views[-1]["messages"][0] and views[0]["messages"][0]["content"][1] == CACHE_POINT
    assert blocks_in(views[-1]).count(CACHE_POINT) == 2


def test_what_a_guardrail_was_shown_stays_under_it_in_the_record():
    history = History("converse", guardrailConfig=GUARDRAIL).user([guarded("My card is 4111-1111.")]).work(80)
    blocks = blocks_in(view_of(history.say("Done.").user([guarded("Thanks.")]).request))
    assert [next(iter(block)) for block in blocks if "4111-1111" in text_of(block)] == ["guardContent"]
    assert blocks[-1] == guarded("Thanks.")


def test_a_guarded_record_can_have_a_document():
    history = History("converse", guardrailConfig=GUARDRAIL).user([{"text": "See this."}, REPORT, guarded("Why?")])
    assert REPORT in blocks_in(view_of(history.work(80).request))


def test_a_guardrails_mark_that_moves_makes_no_new_cut():
    keel, history = Keel(budget=3000), History("converse", guardrailConfig=GUARDRAIL).user("Hello.").chatter(60)
    reports = []
    for turn in range(3):
        messages = [*history.say("Yes.").items, {"role": "user", "content": [guarded(f"Question {turn}?")]}]
        reports.append(keel.fit(history.request | {"messages": messages}).report)
        history.user(f"Question {turn}?")
    assert [report.new_cut for report in reports] == [True, False, False]


def test_tools_that_were_added_or_removed_stay_so():
    change = {"toolRemoval": {"tool": {"name": "read"}}}
    history = History("converse").user("Start.").work(2)
    history.items.append({"role": "system", "content": [change]})
    assert view_of(history.work(80).request)["messages"][1] == {"role": "system", "content": [change]}


def test_a_giant_result_of_json_is_shortened_and_keeps_its_status_and_image():
    rows = {"json": {"rows": [{"id": f"K{n}", "note": filler(9, n)} for n in range(3000)]}}
    history = History("converse").user("Start.").call([("c", "read", {})])
    history.user([{"toolResult": {"toolUseId": "c", "content": [rows, IMAGE], "status": "error"}}])
    result = blocks_in(view_of(history.request))[-1]["toolResult"]
    assert "K0" in result["content"][0]["text"] and (result["content"][1], result["status"]) == (IMAGE, "error")


def test_a_hosted_tools_call_needs_no_answer_and_its_outcome_is_in_the_record():
    call = {"toolUse": {"toolUseId": "h", "name": "nova_code_interpreter", "input": {}, "type": "server_tool_use"}}
    outcome = {"toolResult": {"toolUseId": "h", "content": [{"json": {"stdOut": "7006652"}}]}}
    history = History("converse").with_tools("read").user("Multiply.")
    history.items.append({"role": "assistant", "content": [call, outcome, {"text": "There."}]})
    request = history.user("Go on.").request
    assert Keel().fit(request).request is request
    assert "7006652" in text_of(view_of(history.work(80).request))


def test_signed_reasoning_does_not_outlive_what_it_was_signed_with():
    history = History("converse", additionalModelRequestFields={"thinking": {"type": "enabled", "budget_tokens": 1024}})
    history.user("Start.")
    for page in range(80):
        history.step("read", {"page": page}, filler(90, page), thinking="On to the next.")
    assert judge(history.signed).ok and not judge(history.request).ok
    assert "reasoningContent" not in json.dumps(view_of(history.signed))


@pytest.mark.parametrize("as_request", [True, False])
def test_logs_are_recognised(tmp_path, as_request):
    history = History("converse", modelId="us.anthropic.claude-sonnet-4-5-20250929-v1:0").user("Start.").user("Now.")
    (log := tmp_path / "log.json").write_text(
        json.dumps(history.work(60).request if as_request else history.work(60).items)
    )
    (found,) = figures("inspect", log)["conversations"]
    assert (found["format"], found["window"]) == ("converse", 200_000 if as_request else None)
    assert "record" in run("compare", log, "--budget", 3000).out
    assert ("$" in run("inspect", log).out) == as_request


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda request: request.pop("toolConfig"), "toolConfig field must be defined"),
        (lambda request: request["messages"].pop(0), "must start with a user message"),
        (lambda request: request["messages"].pop(1), "must alternate"),
        (lambda request: request["messages"][2].update(content=[{"text": "Well?"}]), "Expected toolResult blocks"),
        (lambda request: request["messages"][1].update(content=[{"text": "Hm."}]), "exceeds the number of toolUse"),
        (lambda request: request["messages"][2]["content"].insert(0, {"text": "First."}), "must come first"),
        (lambda request: request["messages"][0].update(content=[{"text": " "}]), "is blank"),
        (lambda request: request["messages"][0].update(content="Start."), "not a list"),
        (lambda request: request["messages"][0].update(content=[{"type": "text", "text": "Hi."}]), "must set one of"),
        (lambda request: request["messages"][0].update(content=[REPORT]), "text block must be included"),
        (lambda request: request["messages"][0]["content"].extend([REPORT, REPORT]), "duplicate document names"),
        (lambda request: request["messages"][0]["content"].extend([{"text": "x"}, CACHE_POINT] * 5), "maximum of 4"),
    ],
)
def test_the_simulated_provider_refuses(change, words):
    request = History("converse").user("Start.").work(1).request
    assert judge(request, user_first=True, alternate=True).ok
    change(request)
    assert words in judge(request, "converse", user_first=True, alternate=True).problems[0]
