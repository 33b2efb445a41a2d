"""Items and fields that OpenAI's SDK defines beyond messages, reasoning and function calls."""

import copy

import pytest
from histories import History, filler, record_of, text_of
from openai.types.responses import ResponseInputItemParam
from pydantic import TypeAdapter

from contextkeel import Keel, Shorten
from contextkeel.formats import FORMATS

FORMAT = FORMATS["responses"]
MCP = {"type": "mcp", "server_label": "shop", "server_url": "https://shop.example"}
PROGRAM = {"type": "program", "id": "p", "call_id": "p1", "code": "await f()", "fingerprint": "F" * 90}
BY_PROGRAM = {"caller": {"type": "program", "caller_id": "p1"}}


def begun(*items, **fields):
    history = History("responses", **fields).user("Go.")
    history.items += items
    return history


def view_of(history, budget=1200, **settings):
    return Keel(budget=budget, **settings).fit(history.request).request


def call(id, **fields):
    return {"type": "function_call", "call_id": id, "name": "f", "arguments": "{}", **fields}


def output(id, text="ok", **fields):
    return {"type": "function_call_output", "call_id": id, "output": text, **fields}


@pytest.mark.parametrize(
    "items",
    [
        [
            {"type": "local_shell_call", "id": "ls_1", "call_id": "c", "action": {"command": ["ls"]}},
            {"type": "local_shell_call_output", "id": "c", "output": "{}"},
        ],
        [PROGRAM, call("a", **BY_PROGRAM), output("a", **BY_PROGRAM)],
        [call("slow", **{"async": True}), {"role": "user", "content": "Meanwhile, a question."}],
    ],
    ids=["an output that has only an id", "a program that is still running", "a call that is still running"],
)
def test_a_valid_history_is_not_repaired(items):
    request = begun(*items).request
    assert Keel(budget=5000).fit(request).request is request


def test_a_running_call_gets_no_made_up_result_at_a_cut():
    history = begun().work(40)
    history.items.append(call("slow", **{"async": True}))
    assert view_of(history)["input"][-1] == history.items[-1]


@pytest.mark.parametrize(
    "fields",
    [
        {"type": "custom_tool_call", "name": "f", "input": ""},
        {"type": "local_shell_call"},
        {"type": "shell_call"},
        {"type": "apply_patch_call"},
        {"type": "tool_search_call", "execution": "client"},
        {"type": "video_read_call", "execution": "client"},
        {"type": "video_metadata_call", "execution": "client"},
        {"type": "mcp_approval_request"},
    ],
    ids=lambda fields: fields["type"],
)
def test_the_stand_in_for_a_missing_result_is_an_item_that_the_sdk_knows(fields):
    *_, stand_in, _ = view_of(begun({"id": "c", "call_id": "c", **fields}).user("Never mind."))["input"]
    assert stand_in["type"] != fields["type"]
    assert TypeAdapter(ResponseInputItemParam).validate_python(stand_in)["type"] == stand_in["type"]


def test_no_text_is_put_where_only_a_screenshot_or_a_list_of_tools_may_stand():
    tools = [{"type": "function", "name": "pay", "description": filler(300), "parameters": {}}]
    history = begun(
        {"type": "tool_search_call", "call_id": "s", "execution": "client", "arguments": {}},
        {"type": "tool_search_output", "call_id": "s", "execution": "client", "tools": tools},
        {"type": "computer_call", "id": "cu", "call_id": "c", "action": {"type": "screenshot"}},
    ).user("Never mind.")
    assert view_of(history, results={"tool_search_call": Shorten(max_tokens=50)})["input"] == history.items


@pytest.mark.parametrize(
    "item",
    [
        {"type": "function_call_output", "name": "alarm", "output": f"Order ZX-4471 is late. {filler(400)}"},
        {"type": "tool_search_output", "execution": "server", "tools": [{"name": "ZX-4471", "about": filler(400)}]},
    ],
    ids=lambda item: item["type"],
)
def test_an_output_without_a_call_id_is_counted_and_recorded(item):
    assert Keel().fit(begun(item).request).report.tokens_before > 400
    assert "ZX-4471" in text_of(view_of(begun(item).work(30)))


def test_configuration_updates_and_the_last_deadline_outlive_every_cut():
    updates = [
        {"type": "configuration_update", "tools": {"remove": [{"type": "function", "name": "wipe"}]}},
        {"type": "configuration_update", "reasoning": {"effort": "low"}},
    ]
    old, new = ({"type": "reasoning_deadline", "id": id, "deadline": id, "reason": "updated"} for id in "12")
    assert view_of(begun(old, *updates, new).work(40))["input"][:3] == [*updates, new]


def test_a_program_stays_with_the_calls_that_it_made():
    history = begun().work(12)
    history.items.append(PROGRAM)
    for id in "abcd":
        history.items += call(id, **BY_PROGRAM), output(id, filler(40), **BY_PROGRAM)
    history.items.append({"type": "program_output", "id": "po", "call_id": "p1", "result": "4", "status": "completed"})
    history.user("And?")
    for budget in range(400, 1400, 50):
        view = view_of(history, budget)
        assert sum(item in history.items[-11:-1] for item in view["input"]) in (0, 10)
        assert PROGRAM["fingerprint"] not in record_of(view)


def test_a_reply_stays_whole_around_a_tool_that_the_provider_ran():
    reply = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x" * 900},
        {"type": "clock_call", "id": "cc", "call_id": "c"},
        {"type": "clock_call_output", "id": "co", "call_id": "c", "output": "12:00"},
        {"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": "Noon."}]},
    ]
    history = begun().work(12)
    history.items += reply
    history.user("And?")
    for budget in range(400, 1400, 50):
        assert sum(item in reply for item in view_of(history, budget)["input"]) in (0, 4)


def test_video_frames_are_not_counted_or_quoted_as_text():
    frames = [{"image_url": "data:image/png;base64," + "Qx7/" * 50_000, "timestamp_seconds": 0}]
    history = begun(
        {"type": "video_read_call", "id": "v", "call_id": "v", "execution": "client"},
        {"type": "video_read_call_output", "call_id": "v", "execution": "client", "output": {"frames": frames}},
    )
    assert not Keel(budget=5000).fit(history.request).report.cut
    assert "Qx7/" not in text_of(view_of(history.work(30)))


def test_a_breakpoint_that_moves_from_output_to_output_does_not_disturb_a_cut():
    keel, history, cuts = Keel(budget=1500), begun(), 0
    for _ in range(40):
        request = copy.deepcopy(history.work(1).request)
        for item in request["input"][-5::2]:
            if "output" in item:
                mark = {"prompt_cache_breakpoint": {"mode": "explicit"}}
                item["output"] = [{"type": "input_text", "text": item["output"], **mark}]
        cuts += keel.fit(request).report.new_cut
    steady, history = Keel(budget=1500), begun()
    assert cuts == sum(steady.fit(history.work(1).request).report.new_cut for _ in range(40)) > 1


@pytest.mark.parametrize(
    "history",
    [
        begun({"type": "additional_tools", "role": "developer", "tools": [MCP]}),
        begun({"type": "configuration_update", "tools": {"add": [{"definition": MCP}]}}),
        begun({"type": "tool_search_output", "execution": "server", "tools": [MCP]}),
        begun(prompt={"id": "pmpt_1"}),
    ],
)
def test_tools_that_the_provider_runs_count_wherever_they_may_be_defined(history):
    assert FORMAT.acts_on_server(history.request)


def test_the_listing_of_a_servers_tools_and_added_functions_change_nothing():
    function = {"type": "function", "name": "f", "parameters": {}}
    assert not FORMAT.acts_on_server(begun({"type": "additional_tools", "tools": [function]}).request)


def test_a_format_that_was_set_in_the_history_rules_out_asking_the_model_to_go_on():
    to_json, to_text = (
        {"type": "configuration_update", "text": {"format": {"type": t}}} for t in ("json_schema", "text")
    )
    assert not FORMAT.wants_free_text(begun(to_json).request)
    assert FORMAT.wants_free_text(begun(to_json, to_text).request)


def test_a_call_for_notes_does_not_merely_warm_the_cache():
    history = begun(prompt_cache_options={"prewarm": True, "ttl": "12h"}, background_options={}, multi_agent={})
    notes = FORMAT.notes_request(history.request, history.items, 100)
    assert notes["prompt_cache_options"] == {"ttl": "12h"}
    assert not {"background_options", "multi_agent"} & notes.keys()


def test_custom_legacy_and_namespaced_tools_have_names():
    chat = {"tools": [{"type": "custom", "custom": {"name": "sql"}}], "functions": [{"name": "old"}]}
    assert FORMATS["chat"].tool_names(chat) == ["sql", "old"]
    namespace = {"type": "namespace", "name": "crm", "tools": [{"type": "function", "name": "find"}]}
    assert FORMAT.tool_names({"tools": [namespace]}) == ["crm", "find"]
