"""The many ways in which clients write a Gemini history."""

import json

import pytest
from cli.commands import attempt
from google.genai import types
from histories import History, filler, text_of

from contextkeel import InvalidRequest, Keel
from contextkeel.testing import judge

IMAGE = {"inlineData": {"mimeType": "image/png", "data": "A" * 4000}}


def user(*parts):
    return {"role": "user", "parts": [{"text": part} if isinstance(part, str) else part for part in parts]}


def model(*parts):
    return user(*parts) | {"role": "model"}


def call(name, **own):
    return {"functionCall": {"name": name, "args": own.pop("args", {}), **own}}


def result(name, response, **own):
    return {"functionResponse": {"name": name, "response": response, **own}}


def work(steps=30):
    return History("gemini").work(steps).items


def view_of(*contents, budget=2000, **fields):
    view = Keel(budget=budget).fit({"contents": list(contents), **fields}).request
    verdict = judge(view, user_first=True)
    assert verdict.ok and verdict.tokens <= budget, verdict
    return view


def record_after(*contents):
    """The record, once the contents are among the cut steps."""
    first = view_of(user("Begin."), *contents, model("Noted."), user("Go on."), *work())["contents"][0]
    assert first["parts"][-1]["text"].startswith("<record")
    return first["parts"][-1]["text"]


@pytest.mark.parametrize(
    ("call_ids", "result_ids"),
    [((None, None), (None, None)), (("1", "2"), (None, None)), ((None, None), ("x", "y")), (("1", "2"), ("2", "1"))],
)
def test_a_result_is_shown_with_its_own_call_whoever_has_ids(call_ids, result_ids):
    calls = [call(name, id=id) for name, id in zip(("price", "stock"), call_ids, strict=True)]
    results = [
        result("stock", {"output": "S-22"}, id=result_ids[0]),
        result("price", {"eur": "P-11"}, id=result_ids[1]),
    ]
    request = {"contents": [user("Begin."), model(*calls), user(*results)]}
    assert Keel(budget=2000).fit(request).request is request
    record = record_after(model(*calls), user(*results))
    assert (
        record.index("price")
        < record.index("eur")
        < record.index("P-11")
        < record.index("stock")
        < record.index("S-22")
    )


def test_the_chunks_of_a_streamed_chat_are_one_reply():
    chunks = [model("Your booking is BK-77"), model("3190, on the 4"), model("th of May."), model("")]
    assert "Your booking is BK-773190, on the 4th of May." in record_after(*chunks, user("Thanks."))


def test_code_that_google_ran_is_recorded_with_its_outcome():
    code = {"executableCode": {"language": "PYTHON", "code": "print(share(4471))"}}
    outcome = {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "ZeroDivisionError"}}
    record = record_after(model(code, outcome, {"text": "Private musing.", "thought": True}, "It failed."), user("Oh."))
    assert record.index("share(4471)") < record.index("ZeroDivisionError") and "Private musing" not in record


def test_the_sdks_objects_snake_case_and_missing_roles_are_read():
    contents = [types.Content(**message) for message in [{"parts": [{"text": "Begin task T-1."}, IMAGE]}, *work()]]
    fields = {
        "system_instruction": {"parts": {"text": filler(300)}},
        "tools": {"function_declarations": {"name": "read"}},
    }
    view = view_of(*contents, budget=3500, **fields)
    assert len(view["contents"]) < len(contents) and view | fields == view
    assert "Begin task T-1." in text_of(view) and "inline_data" in view["contents"][0]["parts"][0]
    assert "function_response" in view["contents"][-1]["parts"][0]


def test_the_kept_steps_keep_their_signatures_and_older_ones_take_no_room():
    signed = call("read") | {"thoughtSignature": "QUJD" * 1000}
    step = [model(signed), user(result("read", {"output": "Done."}))]
    in_one_turn = view_of(user("Begin."), *step * 8, model="gemini-3-pro", budget=3000)["contents"]
    assert len(in_one_turn) < 17 and in_one_turn[-2:] == step
    in_earlier_turns = [user("Begin."), *step * 8, model("Done."), user("Go on.")]
    assert view_of(*in_earlier_turns, budget=3000)["contents"] == in_earlier_turns


def test_a_cut_outlives_the_replacement_of_old_signatures():
    keel, steps = Keel(budget=2000), History("gemini").user("Begin.")
    for number in range(30):
        steps.step("read", {}, filler(60, number), thinking="Hm.")
    assert keel.fit(steps.request).report.new_cut
    replaced = json.loads(json.dumps(steps.request).replace("c2lnbmVk", "skip_thought_signature_validator"))
    assert not keel.fit(replaced).report.new_cut


@pytest.mark.parametrize("response", [{"result": filler(5000)}, {"error": filler(5000), "code": 3}])
def test_a_giant_result_is_shortened_and_stays_an_object(response):
    view = view_of(user("Begin."), model(call("read", id="7")), user(result("read", response, id="7")))
    sent = view["contents"][-1]["parts"][0]["functionResponse"]
    assert sent["id"] == "7" and list(sent["response"]) == list(response)[:1]


def test_media_that_gives_way_leaves_no_reference_behind():
    shots = [{"inlineData": IMAGE["inlineData"] | {"displayName": f"{n}.png"}} for n in range(6)]
    answer = result("look", {"first": {"$ref": "0.png"}}, parts=shots)
    sent = view_of(user("Begin."), model(call("look")), user(answer), budget=3000)["contents"][-1]["parts"][0]
    assert len(sent["functionResponse"].get("parts", ())) < 3
    assert "[image left out]" in sent["functionResponse"]["response"]["output"]


def test_what_follows_a_cache_is_cut_unless_it_answers_the_caches_calls():
    cached = {"cachedContent": "cachedContents/1"}
    assert view_of(user("Begin."), *work(), **cached).keys() == {"contents", "cachedContent"}
    request = {"contents": work()[1:], **cached}
    assert Keel(budget=2000).fit(request).request is request


@pytest.mark.parametrize(
    ("message", "cause"),
    [({"role": "system", "parts": []}, "role"), ({"content": "Hi"}, "no 'parts'"), ({"parts": ["Hi"]}, "objects")],
)
def test_what_cannot_be_read_is_named(message, cause):
    with pytest.raises(InvalidRequest, match=rf"contents\[0\].*{cause}"):
        Keel().fit({"contents": [message]})


@pytest.mark.parametrize("as_request", [True, False], ids=["a request", "a bare list"])
def test_the_command_line_reads_it(tmp_path, as_request):
    history, log = History("gemini").user("Begin.").work(30), tmp_path / "log.json"
    log.write_text(json.dumps(history.request if as_request else history.items))
    fitted, inspected = attempt("fit", log, "--budget", 1500), attempt("inspect", log)
    compared = attempt("compare", log, "--budget", 1500)
    assert (fitted.status, inspected.status, compared.status) == (0, 0, 0), fitted.err + inspected.err + compared.err
    assert "<record" in fitted.out and "functionResponse" in fitted.out
    assert "Turns: 31." in inspected.out and "read" in inspected.out and "record" in compared.out
