import copy
import json

import pytest
from histories import FORMATS, History, filler, fit, items_of, record_of, text_of

from contextkeel import Keel
from contextkeel.testing import judge, sign_thinking

THINKING = {"thinking": {"type": "enabled", "budget_tokens": 50}}


@pytest.mark.parametrize("format", FORMATS)
def test_the_format_is_recognised(format):
    history, keel = History(format).user("Go.").work(30), Keel(budget=900)
    assert keel.fit(history.request).request == fit(keel, history)


def test_thinking_signed_on_each_view_stays_valid_through_many_cuts():
    keel, history, cuts = Keel(budget=1500), History("anthropic", **THINKING).user("Go."), 0
    for turn in range(80):
        fitted = keel.fit(history.request)
        verdict = judge(fitted.request, "anthropic")
        assert verdict.ok, verdict.problems
        cuts += fitted.report.new_cut
        if turn % 9 == 8:
            history.say("Done.", filler(20, turn)).user("More.")
        else:
            history.step("read", {"n": turn}, result := filler(40, turn), filler(20, turn))
        signed = sign_thinking({**fitted.request, "messages": [*fitted.request["messages"], history.items[-2]]})
        history.items[-2] = signed["messages"][-1]
        assert result in text_of(Keel(budget=1500).fit(history.request).request) or turn % 9 == 8
    assert cuts >= 5


def test_an_open_tool_round_becomes_text_at_a_cut():
    history = History("anthropic", **THINKING).user("Go.").chatter(30)
    history.step("pay", {"invoice": 7}, '{"paid": true}', thinking="private thoughts")
    history.items[-2]["content"].insert(1, {"type": "redacted_thinking", "data": "xx"})
    view = fit(Keel(budget=900), history)
    assert len(view["messages"]) == 1 and 'call pay(invoice=7) → {"paid": true}' in record_of(view)
    assert "private" not in text_of(view)


def test_cache_marks_keep_their_lifetimes_and_do_not_disturb_a_cut():
    hour, minutes = {"type": "ephemeral", "ttl": "1h"}, {"type": "ephemeral"}
    keel, history, cuts = Keel(budget=2500), History("anthropic").with_tools("read"), 0
    history.fields["tools"][0]["cache_control"] = hour
    history.system = [{"type": "text", "text": "Be careful.", "cache_control": hour}]
    history.user([{"type": "text", "text": "Go.", "cache_control": hour}])
    for _ in range(60):
        request = copy.deepcopy(history.chatter(1).request)
        last = request["messages"][-1]
        last["content"] = [{"type": "text", "text": last["content"], "cache_control": minutes}]
        fitted = keel.fit(request)
        cuts += fitted.report.new_cut
        sent = json.dumps(fitted.request)
        assert judge(fitted.request, "anthropic").ok and (sent.count("cache_control"), sent.count("1h")) == (4, 3)
    assert 1 <= cuts <= 4


def test_a_call_cut_from_its_reasoning_loses_the_id_that_ties_them():
    history = History("responses").user("Go.").call([("a", "f", {}), ("b", "g", {})], thinking="sealed")
    second = history.items.pop()
    history.results(("a", filler(900))).items.append(second)
    view = items_of(fit(Keel(budget=600), history.results(("b", "ok"))))
    assert view[1] == {key: value for key, value in second.items() if key != "id"}


def test_the_last_compaction_item_outlives_every_cut():
    history = History("responses").user("Go.")
    for name in ("old", "new"):
        history.items.append({"type": "compaction", "id": name, "encrypted_content": "x" * 60})
        history.user("More.").work(10)
    assert [item["id"] for item in items_of(Keel(budget=700).fit(history.request).request) if "id" in item] == ["new"]


def test_string_input_and_history_on_the_server_are_left_alone():
    on_server = History("responses", previous_response_id="resp_1").results(("c", filler(900))).request
    for request in ({"model": "m", "input": "Hi."}, on_server):
        assert Keel(budget=200).fit(request).request is request


def test_a_later_developer_message_still_counts_after_a_cut():
    history = History().user("Go.").say("Ok.")
    history.items.append({"role": "developer", "content": "Answer in French."})
    record = record_of(Keel(budget=900).fit(history.user("Go on.").work(30).request).request)
    assert "\nsystem: Answer in French." in record and "user: and system: lines still apply" in record


def test_the_image_of_the_current_request_goes_with_the_record():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    history = History("anthropic").user([image, {"type": "text", "text": "Copy this."}]).work(60)
    view = fit(Keel(budget=3000), history)
    assert view["messages"][0]["content"][0] == image and "user: Copy this. [image]" in record_of(view)


def test_a_tool_that_the_provider_ran_is_in_the_record():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "tides"}}
    found = [{"type": "web_search_result", "url": "https://tides.example/9", "encrypted_content": "SEALED" * 99}]
    history = History("anthropic").user("Go.").say("Found.")
    history.items[-1]["content"][:0] = [
        search,
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": found},
    ]
    record = record_of(fit(Keel(budget=900), history.user("More.").work(20)))
    assert "web_search(query=tides)" in record and "tides.example/9" in record and "SEALED" not in record
