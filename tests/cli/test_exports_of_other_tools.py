import copy
import csv
import json

import pytest
from cli import exports
from cli.commands import EXAMPLES, attempt, errand, figures, json_lines, refusal, run, save
from cli.exports import CALLS, EXPORTS, REQUEST, langfuse
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.load import dumpd
from langchain_core.messages import convert_to_messages, messages_to_dict

BILLED = [(call.input, call.cached, call.output) for call in CALLS]


def billed(found):
    turns = (turn for conversation in found["conversations"] for turn in conversation["turns"])
    return [(turn["input_tokens"], turn["cached_tokens"], turn["output_tokens"]) for turn in turns]


def held(found):
    return {source["label"]: source["tokens"] for source in found["sources"] if source["layer"] != "unlogged"}


@pytest.fixture
def inspect(tmp_path):
    return lambda content, *options: figures("inspect", save(tmp_path, content), *options)


@pytest.mark.parametrize("shape", EXPORTS)
def test_an_export_is_its_conversation_with_the_usage_that_was_logged(inspect, tmp_path, shape):
    plain, found = inspect(REQUEST), inspect(EXPORTS[shape]())
    (conversation,) = found["conversations"]
    assert (billed(found), found["faults"], found["warnings"]) == (BILLED, [], [])
    assert held(found) == pytest.approx(held(plain), abs=6)  # arguments may be spaced otherwise
    assert [turn["turn"] for turn in conversation["turns"] if turn["missed_cache"]] == [4]
    assert all(sum(turn["layers"].values()) == turn["input_tokens"] for turn in conversation["turns"])
    dollars = sum(2.5 * (sent - cached) + 1.25 * cached + 10 * output for sent, cached, output in BILLED) / 1e6
    assert found["totals"]["cost_cached"] == pytest.approx(dollars)
    assert figures("compare", tmp_path / "log.json")["turns"] == len(CALLS)
    assert len(run("fit", tmp_path / "log.json").out.splitlines()) == len(CALLS)


def test_a_table_from_langfuse_and_exports_that_overlap(tmp_path):
    rows = [
        {**row, "usage_details": json.dumps(row["usage_details"])} for row in map(exports.langfuse_in_storage, CALLS)
    ]
    with (tmp_path / "export.csv").open("w", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    assert billed(figures("inspect", tmp_path / "export.csv")) == BILLED
    save(tmp_path, json_lines(rows[2:]), "again.jsonl")
    save(tmp_path, json_lines([exports.WHOLE_TRACE]), "all-traces.jsonl")
    save(tmp_path, {"theme": "dark"}, "settings.json")
    found = figures("inspect", tmp_path)
    assert billed(found) == BILLED and "twice, and count once: 3" in found["warnings"][0]
    assert "settings.json" in run("inspect", tmp_path).out


@pytest.mark.parametrize("beside", [{"id": "o", "model": "m"}, {"traceId": "t"}, {"output": ""}, {}], ids=str)
def test_a_history_in_a_string_is_no_single_message(inspect, beside):
    messages = json.dumps(json.loads((EXAMPLES / "shop.json").read_bytes())["messages"])
    for encoded in (messages, json.dumps(messages)):
        assert inspect({**beside, "input": encoded})["totals"]["turns"] == 14


def test_a_finished_history_in_a_row_ends_with_no_further_turn(inspect):
    assert (
        inspect({"traceId": "t", "input": json.dumps(REQUEST["messages"]), "output": "Done."})["totals"]["turns"] == 5
    )


def test_a_true_request_that_quotes_a_conversation_is_pointed_out(inspect):
    found = inspect({"model": "m", "input": json.dumps(REQUEST["messages"])})
    assert found["totals"]["turns"] == 1 and "a conversation in JSON" in found["warnings"][0]


def test_without_its_calls_a_trace_or_a_graph_stands_for_them(inspect):
    assert inspect([exports.WHOLE_TRACE])["totals"]["turns"] == inspect([exports.ROOT_RUN])["totals"]["turns"] == 5


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "edit",
    [
        lambda call: [*call.messages[:2], *call.messages[2:][-4:]],
        lambda call: [{"role": "system", "content": f"It is {call.time}."}, *call.messages[1:]],
    ],
    ids=["trimmed", "with the time in its prompt"],
)
def test_a_history_that_was_edited_between_calls_counts_each_call_once(inspect, edit, order):
    assert sorted(billed(inspect([langfuse(call._replace(messages=edit(call))) for call in CALLS[::order]]))) == BILLED


def test_a_repeated_call_was_paid_for_and_a_failed_one_was_not(inspect):
    again = langfuse(CALLS[2]._replace(number=9))
    failed = {**again, "id": "x", "level": "ERROR", "output": None, "usageDetails": {}}
    found = inspect([*map(langfuse, CALLS), again, failed])
    assert sorted(billed(found)) == sorted([*BILLED, BILLED[2]]) and "Calls that failed" in found["warnings"][0]


def test_turns_that_were_not_logged_are_said_to_be_estimates(inspect):
    found = inspect(list(map(langfuse, CALLS[2:])))
    assert (
        billed(found)[2:] == BILLED[2:] and "estimated from the history in a later request: 2" in found["warnings"][0]
    )


def test_where_a_log_has_only_times_a_pause_empties_the_cache(inspect, tmp_path):
    def rows(pause):
        return [
            {**langfuse(call), "usageDetails": None, "startTime": call.at + pause * (call.number > 1)} for call in CALLS
        ]

    costs = []
    for pause, misses in ((200, [1]), (400, [1, 3])):
        assert [n for n, (_, cached, _) in enumerate(billed(inspect(rows(pause))), 1) if not cached] == misses
        costs.append([row["cost"] for row in figures("compare", tmp_path / "log.json")["strategies"]])
    assert all(paused > steady for steady, paused in zip(*costs, strict=True))


def test_anthropics_cache_is_counted_apart_and_an_hour_long_write_costs_double(inspect):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 300, "output_tokens": 7}
    usage["cache_creation"] = {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 200}
    request = {"system": "Be brief.", "messages": [{"role": "user", "content": "Hi"}]}
    response = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "Hello"}], "usage": usage}
    totals = inspect({"request": request, "response": response}, "--price", "3,15,0.3,3.75")["totals"]
    assert totals["input_tokens"] == 1210
    assert totals["cost_cached"] == pytest.approx((10 * 3 + 900 * 0.3 + 100 * 3.75 + 200 * 6 + 7 * 15) / 1e6)


UNCOUNTABLE = {
    "CAPTURE_MESSAGE_CONTENT": lambda: exports.console(exports.about_span),
    "clipped": lambda: exports.console(exports.current_attributes, max_attribute_length=30),
    "Give the batch's input file": exports.lines(exports.batch_result),
    "without their messages": lambda: [
        {**exports.litellm(CALLS[0]), "messages": [{"role": "user", "content": "redacted-by-litellm"}]}
    ],
    "whole number of tokens": lambda: [{**langfuse(CALLS[0]), "usageDetails": {"input": "2,000"}}],
    "not in ISO 8601": lambda: [{**langfuse(CALLS[0]), "startTime": "01/02/2026"}],
}


@pytest.mark.parametrize("cause", UNCOUNTABLE)
def test_what_cannot_be_counted_is_refused_with_its_cause(tmp_path, cause):
    assert cause in refusal("inspect", save(tmp_path, UNCOUNTABLE[cause]()))


def test_spans_that_lost_messages_to_the_sdks_limit_are_not_counted(inspect):
    long = CALLS[-1]._replace(messages=errand(steps=30).items)
    found = inspect(exports.console(lambda call: exports.indexed_attributes(long if call.number == 2 else call)))
    assert billed(found)[3:] == BILLED[3:] and found["totals"]["turns"] == 5
    assert "OTEL_ATTRIBUTE_COUNT_LIMIT: 1" in found["warnings"][0]


def test_a_fitted_batch_is_a_batch(tmp_path):
    row = {**exports.batch_request(CALLS[0]), "body": errand().request}
    fitted = json.loads(run("fit", save(tmp_path, json_lines([row])), "--budget", 800).out)
    assert fitted == row | {"body": json.loads(run("fit", save(tmp_path, row["body"]), "--budget", 800).out)}


LANGCHAIN = {
    "dumpd": lambda messages: list(map(dumpd, messages)),
    "messages_to_dict": messages_to_dict,
    "model_dump": lambda messages: [message.model_dump() for message in messages],
    "lines": lambda messages: json_lines(messages_to_dict(messages)),
    "a graph's state": lambda messages: {"messages": [message.model_dump() for message in messages]},
}


@pytest.mark.parametrize("form", LANGCHAIN)
def test_langchains_messages(inspect, form):
    messages = convert_to_messages(REQUEST["messages"])
    for call in CALLS:
        messages[len(call.messages)].usage_metadata = exports.usage_metadata(call)
    found = inspect(LANGCHAIN[form](messages))
    assert (billed(found), found["faults"]) == (BILLED, [])
    assert held(found) == pytest.approx(held(inspect(REQUEST["messages"])), abs=8)


def said(speaker, value):
    return {"from": speaker, "value": value}


FIND = json.dumps({"name": "find", "arguments": {"order": "A-1"}})
STEPS = {
    "LLaMA-Factory": [
        said("function_call", f"[{FIND}, {FIND}]"),
        said("observation", "paid"),
        said("observation", "sent"),
    ],
    "Hermes": [
        said("gpt", f"<tool_call>\n{FIND}\n</tool_call>" * 2),
        said("tool", "<tool_response>paid</tool_response>\n<tool_response>sent</tool_response>"),
    ],
}


@pytest.mark.parametrize("dialect", STEPS)
def test_sharegpt(inspect, dialect):
    row = {
        "conversations": [said("human", "Where?"), *STEPS[dialect], said("gpt", "On its way.")],
        "system": "Be brief.",
    }
    found = inspect([row | {"tools": json.dumps([{"name": "find", "parameters": {}}])}, row])
    assert (found["totals"]["conversations"], found["totals"]["turns"], found["faults"]) == (2, 4, [])
    assert set(held(found)) == {"system prompt", "tool schemas", "user", "assistant", "results of find"}
    assert {result["preview"] for result in found["largest_results"]} == {"paid", "sent"}


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places(item)


ROWS = [
    exports.langfuse_from_langchain,
    exports.langsmith_from_langchain,
    exports.litellm,
    exports.otlp,
    exports.batch_request,
]
SAMPLES = [[row(call) for call in CALLS[:2]] for row in ROWS]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.data())
def test_a_field_of_the_wrong_type_never_gives_a_traceback(tmp_path_factory, data):
    rows = copy.deepcopy(data.draw(st.sampled_from(SAMPLES)))
    found = list(places(rows))
    holder, key = found[data.draw(st.integers(0, len(found) - 1))]
    holder[key] = data.draw(st.sampled_from([None, "", "x", 7, True, [], [7], [[]], {}, {"x": []}]))
    assert attempt("inspect", save(tmp_path_factory.getbasetemp(), rows), "--json").status in (0, 1)


ASKED = {"model": "gpt-4.1", "messages": [{"role": "user", "content": "Hi"}]}
ANSWERED = {"request": ASKED, "response": {"usage": {"prompt_tokens": 9}}}
GENERATION = {"id": "1", "traceId": "t", "type": "GENERATION", "model": "m", "input": ASKED, "usage": {"input": 9}}
NOT_COUNTED = {
    "status in the response": ("failed", ANSWERED, {"request": ASKED, "response": {"status_code": 429, "body": "No"}}),
    "status in the row": ("failed", ANSWERED, {"request": ASKED, "status": 500}),
    "error in the row": ("failed", ANSWERED, {"request": ASKED, "response": None, "error": "Timeout"}),
    "status in a batch": (
        "failed",
        *({"custom_id": id, "body": ASKED} for id in "ab"),
        {"custom_id": "a", "response": {"status_code": 500, "body": {"message": "No"}}},
    ),
    "another call_type": ("call_type", *({**ASKED, "call_type": kind} for kind in ("acompletion", "converse"))),
    "a span with usage": ("not marked", GENERATION, {**GENERATION, "id": "2", "type": "SPAN"}),
}


@pytest.mark.parametrize("case", NOT_COUNTED)
def test_a_call_that_is_not_counted_is_pointed_out(inspect, case):
    cause, *rows = NOT_COUNTED[case]
    found = inspect(json_lines(rows))
    assert found["totals"]["turns"] == 1 and [cause in warning for warning in found["warnings"]] == [True]


def test_a_span_that_sums_up_its_calls_is_no_cause_for_a_warning(inspect):
    found = inspect(
        json_lines([{**GENERATION, "id": "2", "type": "AGENT"}, {**GENERATION, "parentObservationId": "2"}])
    )
    assert (found["totals"]["turns"], found["warnings"]) == (1, [])
