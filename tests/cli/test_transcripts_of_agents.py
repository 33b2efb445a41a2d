"""Forms that the long runs in tests/clients do not leave behind. The rows have the fields that the real ones have."""

import json

import pytest
from cli.commands import figures, json_lines, run, save


def sizes(found):
    return [[turn["input_tokens"] for turn in each["turns"]] for each in found["conversations"]]


def row(kind, uuid, parent, **more):
    return {"type": kind, "uuid": uuid, "parentUuid": parent, "isSidechain": False, "sessionId": "s", **more}


def user(uuid, parent, content, **more):
    return row("user", uuid, parent, message={"role": "user", "content": content}, **more)


def result(uuid, parent, call):
    return user(uuid, parent, [{"type": "tool_result", "tool_use_id": call, "content": f"Output of {call}."}])


def block(uuid, parent, size, call=None, output=9, model="claude-sonnet-4-5", **more):
    """The blocks of one reply have one size."""
    content = {"type": "tool_use", "id": call, "name": "Bash", "input": {}} if call else {"type": "text", "text": uuid}
    usage = {"input_tokens": size // 10, "cache_read_input_tokens": size - size // 10, "output_tokens": output}
    message = {"id": f"msg_{size}", "role": "assistant", "model": model, "content": [content], "usage": usage}
    return row("assistant", uuid, parent, message=message, timestamp="2026-05-01T10:00:00.000Z", **more)


SESSION = [
    {"type": "file-history-snapshot", "messageId": "u1", "snapshot": {}},
    user("u1", None, "Look at both."),
    block("a1", "u1", 1000, output=1),
    block("a2", "a1", 1000, "c1", output=1),
    block("a3", "a2", 1000, "c2", output=40),
    result("r1", "a2", "c1"),
    result("r2", "a3", "c2"),
    block("a4", "r2", 1200),
]


def test_the_rows_of_one_reply_are_one_turn_and_parallel_results_are_no_branches(tmp_path):
    in_turn = [*SESSION[:4], result("r1", "a2", "c1"), block("a3", "r1", 1000, "c2", output=40), *SESSION[6:]]
    for rows in (SESSION, in_turn):
        found = figures("inspect", path := save(tmp_path, json_lines([*rows, user("u2", "a4", "/exit")])))
        assert (sizes(found), found["totals"]["output_tokens"], found["faults"]) == ([[1000, 1200]], 49, [])
        assert [len(message["content"]) for message in json.loads(run("fit", path).out)["messages"]] == [1, 3, 2, 1, 1]
    unlogged = next(source for source in found["sources"] if source["layer"] == "unlogged")
    assert unlogged["share"] > 0.9 and unlogged["label"] == "billed, but not in the log"


def test_replies_with_one_id_and_different_requests_stay_apart(tmp_path):
    rows = [{**each, "message": {**each["message"], "id": "msg"}} for each in SESSION[1:]]
    assert sizes(figures("inspect", save(tmp_path, json_lines(rows)))) == [[1000, 1200]]


def test_branches_sub_agents_and_compactions_count_each_reply_once(tmp_path):
    kept = {"preservedSegment": {"headUuid": "a6", "anchorUuid": "u4", "tailUuid": "a6"}}
    rows = [
        *(*SESSION, user("u2", "a4", "Delete it."), block("a5", "u2", 1300)),
        *(user("s1", None, "Search.", isSidechain=True), block("s2", "s1", 500, isSidechain=True)),
        *(user("u3", "a4", "No, keep it."), block("a6", "u3", 1400)),
        row("system", "b", None, subtype="compact_boundary", compactMetadata=kept),
        *(user("u4", "b", "A summary.", isCompactSummary=True), user("u5", "u4", "Go on.")),
        *(block("e", "u5", 0, model="<synthetic>", isApiErrorMessage=True), block("a7", "e", 700)),
    ]
    found = figures("inspect", path := save(tmp_path, json_lines(rows)))
    assert sizes(found) == [[1300], [500], [1000, 1200, 1400], [700]] and found["unit"] == "USD"
    kinds = [each["name"].partition(" (")[2] for each in found["conversations"]]
    assert kinds == ["a branch)", "a sub-agent)", "", "after a compaction)"] and "Compactions" in found["warnings"][0]
    last = json.loads(run("fit", path).out.splitlines()[-1])["messages"]
    assert [message["content"][0]["text"] for message in last] == ["A summary.", "a6", "Go on.", "a7"]
    assert figures("compare", path)["turns"] == 6


def test_a_folder_counts_a_resumed_sessions_copy_once_and_survives_a_torn_line(tmp_path):
    (project := tmp_path / "project").mkdir()
    save(project, json_lines(SESSION), "first.jsonl")
    resumed = json_lines([*SESSION, user("u2", "a4", "More."), block("a5", "u2", 1500)])
    save(project, resumed + '{"type": "assis', "second.jsonl")
    save(project, json_lines([{"type": "summary", "summary": "A title", "leafUuid": "a4"}]), "titles.jsonl")
    found = figures("inspect", tmp_path)
    assert sizes(found) == [[1000, 1200], [1500]] and "last line is cut off" in found["warnings"][0]


def event(kind, **payload):
    return {"timestamp": "2026-05-01T10:00:00.000Z", "type": kind, "payload": payload}


def says(role, text):
    kind = "input_text" if role == "user" else "output_text"
    return event("response_item", type="message", role=role, content=[{"type": kind, "text": text}])


def step(call):
    asked = event("response_item", type="function_call", name="shell", arguments="{}", call_id=call)
    return asked, event("response_item", type="function_call_output", call_id=call, output="ok")


def count(size):
    usage = {"input_tokens": size, "cached_input_tokens": size // 2, "output_tokens": 5}
    info = {"last_token_usage": usage, "total_token_usage": {"total_tokens": 3 * size}}
    return event("event_msg", type="token_count", info=info)


def opening(**about):
    meta = event("session_meta", base_instructions={"text": "You are an agent."}, **about)
    return [
        meta,
        event("turn_context", model="gpt-5"),
        says("user", "Go."),
        event("event_msg", type="token_count", info=None),
    ]


(CALL_1, OUTPUT_1), (CALL_2, OUTPUT_2), DONE = step("c1"), step("c2"), says("assistant", "Done.")
ORDERS = {
    "usage after the results": [CALL_1, CALL_2, OUTPUT_1, OUTPUT_2, count(100), count(100), DONE, count(200)],
    "usage before the results": [CALL_1, CALL_2, count(100), OUTPUT_1, OUTPUT_2, count(100), DONE, count(200)],
    "usage before the reply": [count(100), CALL_1, OUTPUT_1, CALL_2, OUTPUT_2, count(200), DONE],
}


@pytest.mark.parametrize("order", ORDERS)
def test_codex_has_a_turn_for_each_reply_wherever_its_usage_stands(tmp_path, order):
    found = figures("inspect", save(tmp_path, json_lines([*opening(id="one"), *ORDERS[order]])))
    assert (sizes(found), found["faults"], found["conversations"][0]["model"]) == ([[100, 200]], [], "gpt-5")
    assert [turn["messages"] for turn in found["conversations"][0]["turns"]] == [1, 5]
    assert "system" in {source["layer"] for source in found["sources"]}


def test_codex_compacts_rolls_back_and_forks(tmp_path):
    first = [DONE, count(100), says("user", "Wrong."), DONE, count(200)]
    rollback = [event("event_msg", type="thread_rolled_back", num_turns=1), says("user", "Right."), DONE, count(300)]
    compacted = event("compacted", message="", replacement_history=[says("user", "A summary.")["payload"]])
    save(
        tmp_path, json_lines([*opening(id="one"), *first, *rollback, count(400), compacted, DONE, count(50)]), "1.jsonl"
    )
    fork = [*opening(id="two", forked_from_id="one"), *first, says("user", "Else."), DONE, count(500)]
    save(tmp_path, json_lines(fork), "2.jsonl")
    found = figures("inspect", tmp_path)
    assert sizes(found) == [[100, 200], [300, 400], [50], [500]]
    assert [[turn["messages"] for turn in each["turns"]] for each in found["conversations"]] == [
        [1, 3],
        [3, 4],
        [1],
        [5],
    ]
