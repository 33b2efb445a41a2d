"""Blocks and fields that Anthropic's SDK defines beyond text, thinking and plain calls."""

import json

import pytest
from histories import History, filler, fit, record_of, text_of

from contextkeel import Keel, Shorten
from contextkeel.formats import FORMATS

FORMAT = FORMATS["anthropic"]
ADDED = {
    "type": "tool_addition",
    "tool": {"type": "tool_definition", "definition": {"name": "pay", "input_schema": {}}},
}
REMOVED = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "wipe"}}


def begun(**fields):
    return History("anthropic", **fields).user("Go.")


def add(history, role, *blocks, **fields):
    history.items.append({"role": role, **({"content": list(blocks)} if blocks else {}), **fields})
    return history


def view_of(history, budget=1200, **settings):
    return Keel(budget=budget, **settings).fit(history.request).request


def test_a_thread_on_the_server_is_neither_repaired_nor_cut_nor_calibrated_on():
    request = History("anthropic", thread={"type": "continue", "previous_message_id": "msg_1"})
    request = request.results(("toolu_1", filler(900))).request
    assert Keel(budget=200).fit(request).request is request
    assert not FORMAT.usage_is_comparable(request)


@pytest.mark.parametrize("fields", [{"thread": {"type": "create"}}, {"resumption": {"type": "enabled"}}])
def test_a_reply_that_the_client_will_go_on_from_by_its_id_or_token_is_not_joined(fields):
    assert FORMAT.can_be_joined(begun().request)
    assert not FORMAT.can_be_joined(begun(**fields).request)


def test_a_call_for_notes_opens_no_thread_spends_no_token_and_asks_for_no_compaction():
    fields = {
        "thread": {"type": "create"},
        "compaction": {"type": "summarize"},
        "resumption": {"type": "enabled", "token": "t"},
        "fallback_credit_token": "t",
    }
    history = begun(**fields)
    assert not fields.keys() & FORMAT.notes_request(history.request, history.items, 100).keys()


def test_later_results_of_a_running_call_go_out_as_they_are():
    history = begun(tools=[{"type": "wait_20261101", "name": "wait"}]).call([("a", "build", {})])
    add(history, "user", {"type": "tool_result", "tool_use_id": "a", "status": "running"})
    request = history.call([("w", "wait", {})]).results(("w", "ready"), ("a", "built")).request
    assert Keel(budget=5000).fit(request).request is request


def test_added_and_removed_tools_outlive_every_cut_in_a_legal_place():
    history, keel, last = add(begun(), "system", ADDED).work(2), Keel(budget=1200), []
    add(history, "system", {"type": "text", "text": "No more wiping."}, REMOVED)
    for turn in range(40):
        fit(keel, history.say("Done.").user(filler(40, turn)) if turn % 3 else history.work(1))
        fitted = keel.fit(history.request)
        sent = fitted.request["messages"]
        assert [b for m in sent if m["role"] == "system" for b in m["content"] if "tool" in b] == [ADDED, REMOVED]
        assert sent[: len(last)] == last or sent[0] != last[0]
        last = sent
    assert fitted.report.cut


def test_the_tool_changes_of_a_compaction_block_stand_for_those_before_it():
    history = add(begun(), "system", ADDED)
    add(history, "assistant", {"type": "compaction", "content": "So far so good.", "tool_changes": [ADDED, REMOVED]})
    messages = view_of(history.user("More.").work(40))["messages"]
    assert messages[1] == history.items[2] and not any(message["role"] == "system" for message in messages)


def test_a_tool_that_the_provider_runs_counts_when_it_was_added_later():
    runs_code = {"type": "tool_definition", "definition": {"type": "code_execution_20260120", "name": "code_execution"}}
    assert not FORMAT.acts_on_server(add(begun(), "system", ADDED).request)
    assert FORMAT.acts_on_server(add(begun(), "system", {"type": "tool_addition", "tool": runs_code}).request)


def test_a_system_message_that_only_sets_the_effort_stays_in_the_newest_steps():
    history = add(begun().work(40), "system", output_config={"effort": "low"})
    assert view_of(history)["messages"][-1] == history.items[-1]


def test_a_system_message_that_was_meant_for_one_turn_is_not_kept_in_force():
    history = add(begun(), "system", {"type": "text", "text": "Answer in French."}, clear_at="next_user_message")
    assert "French" not in text_of(view_of(history.work(40)))


def test_an_open_round_with_thinking_is_known_behind_a_system_message():
    history = begun(thinking={"type": "enabled", "budget_tokens": 50}).chatter(30)
    add(history.step("pay", {}, "paid", thinking="hm"), "system", {"type": "text", "text": "Be brief."})
    fit(Keel(budget=900), history)
    assert "thinking" not in FORMAT.adapted(history.request, ["foreign_reasoning"])


def test_search_results_are_shortened_and_recorded_as_text():
    text = [{"type": "text", "text": f"Part ZX-4471 ships on Friday. {filler(600)}"}]
    found = [{"type": "search_result", "source": "https://kb.example/7", "title": "Shipping", "content": text}]
    history = begun().step("search", {}, found)
    shortened = text_of(view_of(history, 5000, results={"search": Shorten(max_tokens=100)}))
    assert "ZX-4471" in shortened and len(shortened) < 1000
    record = record_of(view_of(history.work(30)))
    assert "ZX-4471" in record and "kb.example/7" in record


def test_shortening_a_result_keeps_its_other_blocks():
    others = [{"type": "tool_reference", "tool_name": "pay"}, {"type": "browser_state", "tabs": []}]
    history = begun().step("find", {}, [{"type": "text", "text": filler(3000)}, *others])
    text, *kept = view_of(history)["messages"][-1]["content"][0]["content"]
    assert kept == others and len(text["text"]) < 8000


def test_a_giant_unknown_block_in_a_result_does_not_stop_a_cut():
    fit(
        Keel(budget=900),
        begun().step("find", {}, [{"type": "text", "text": "Hi."}, {"type": "new", "x": filler(3000)}]),
    )


def test_deferred_tools_take_only_the_room_of_one_search():
    tools = [
        {"name": f"t{n}", "description": filler(100), "input_schema": {}, "defer_loading": True} for n in range(99)
    ]
    request = begun(tools=tools).request
    assert 500 < Keel(budget=1000).fit(request).report.tokens_after < 1000


def test_a_fetched_pdf_is_not_counted_or_quoted_as_text():
    pdf = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "Qx7/" * 50_000}}
    page = {"type": "web_fetch_result", "url": "https://a.example/r.pdf", "content": pdf}
    call = {"type": "server_tool_use", "id": "s", "name": "web_fetch", "input": {}}
    history = add(begun(), "assistant", call, {"type": "web_fetch_tool_result", "tool_use_id": "s", "content": page})
    assert not Keel(budget=5000).fit(history.user("Thanks.").request).report.cut
    assert "Qx7/" not in text_of(view_of(history.work(30)))


def test_citations_of_documents_that_were_cut_are_not_sent():
    citation = {"type": "char_location", "document_index": 0, "cited_text": "x", "start_char_index": 0}
    history = add(begun().chatter(30), "assistant", {"type": "text", "text": "It says x.", "citations": [citation]})
    assert view_of(history.user("Why?"))["messages"][-2]["content"] == [{"type": "text", "text": "It says x."}]


def test_code_that_the_provider_runs_stays_with_the_calls_that_it_made():
    history = begun().work(12)
    caller = {"caller": {"type": "code_execution_20260120", "tool_id": "code"}}
    add(history, "assistant", {"type": "server_tool_use", "id": "code", "name": "code_execution", "input": {}})
    for number in range(4):
        add(history, "assistant", {"type": "tool_use", "id": f"t{number}", "name": "f", "input": {}, **caller})
        history.results((f"t{number}", filler(40, number)))
    result = {"type": "code_execution_result", "stdout": "4", "stderr": "", "return_code": 0, "content": []}
    add(history, "assistant", {"type": "code_execution_tool_result", "tool_use_id": "code", "content": result})
    history.user("And?")
    for budget in range(400, 1400, 50):
        sent = json.dumps(view_of(history, budget))
        assert ('"server_tool_use"' in sent) == ('"tool_id"' in sent) == ('"code_execution_tool_result",' in sent)
