import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from contextkeel.testing import Fault, Provider, judge, sign_thinking

S, U, A = ({"role": role, "content": "Hi"} for role in ("system", "user", "assistant"))
THINKING = {"type": "thinking", "thinking": "Hm."}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
SEARCH = {"type": "tool_search_call", "execution": "client", "call_id": "s", "arguments": {}}
FOUND = {"type": "tool_search_output", "execution": "client", "call_id": "s", "tools": []}
HOSTED = {"execution": "server", "call_id": None}
URL = "http://provider.test/v1"


def calls(*ids, **fields):
    made = [{"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": made, **fields}


def tool(id):
    return {"role": "tool", "tool_call_id": id, "content": "5"}


def says(role, *blocks):
    return {"role": role, "content": list(blocks)}


def text(words="Hi", ttl=None):
    return {"type": "text", "text": words} | ({"cache_control": {"type": "ephemeral", "ttl": ttl}} if ttl else {})


def use(id):
    return {"type": "tool_use", "id": id, "name": "f", "input": {}}


def result(id):
    return {"type": "tool_result", "tool_use_id": id, "content": "5"}


def call(call_id, **fields):
    return {"type": "function_call", "call_id": call_id, "name": "f", "arguments": "{}", **fields}


def output(call_id):
    return {"type": "function_call_output", "call_id": call_id, "output": "5"}


def check(verdict, expected):
    assert (expected in verdict.problems[0]) if expected else verdict.problems == []


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([S, U, calls("a", "b"), tool("b"), tool("a"), calls("a"), tool("a")], None),
        ([U, calls("a", "b"), tool("a"), U], "did not have response messages: b"),
        ([U, calls("a")], "did not have response messages: a"),
        ([U, calls("a"), tool("a"), tool("a")], "must be a response"),
        ([U, {"role": "assistant", "content": None}, U], "expected a string"),
        ([], "at least one"),
        (["Hi"], "Malformed"),
    ],
)
def test_chat_histories(messages, expected):
    check(judge({"messages": messages}, "chat"), expected)


@pytest.mark.parametrize(
    ("rule", "messages", "expected"),
    [
        ({"single_system": True}, [S, U, S], "at the beginning"),
        ({"user_first": True}, [S, A, U], "'user' role"),
        ({"alternate": True}, [U, U], "must alternate"),
        ({"alternate": True}, [U, calls("a"), tool("a"), U], "after role 'tool'"),
        ({"developer_role": False}, [{"role": "developer", "content": "Hi"}, U], "not supported"),
        ({"require_reasoning_content": True}, [U, A, U], "reasoning_content"),
        ({"require_thought_signatures": True}, [U, calls("a"), tool("a")], "thought_signature"),
        ({"refuse_foreign_fields": True}, [U, calls("a", reasoning_content="Hm."), tool("a")], "not permitted"),
    ],
)
def test_chat_variants_refuse_what_openai_accepts(rule, messages, expected):
    body = {"messages": messages, "tools": [{"type": "function", "function": {"name": "f"}}]}
    check(judge(body), None)
    check(judge(body, **rule), expected)
    check(judge(body | {"messages": [S, U]}, **rule), None)


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([U, U, says("assistant", use("a"), use("b")), says("user", result("b")), says("user", result("a")), U], None),
        ([U, S, A, U, S], None),
        ([A, U], None),
        ([U, says("system") | {"output_config": {"effort": "low"}}, A, U], None),
        ([U, says("system"), A, U], "non-empty"),
        ([says("user", THINKING, text())], "only be in `assistant`"),
        ([says("user", use("a")), says("user", result("a"))], "unexpected `tool_use_id`"),
        ([U, says("assistant", {"type": "web_search_tool_result", "tool_use_id": "s"}), U], "web_search_tool_result"),
        ([U, says("system", {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "g"}})], "not found"),
        ([U, A, S, U], "Unexpected role"),
        ([U, says("assistant", use("a")), U], "without `tool_result`"),
        ([U, says("assistant", use("a")), says("user", text(), result("a"))], "must come first"),
        ([says("user", result("a"))], "unexpected `tool_use_id`"),
        ([says("user", text(" "))], "non-empty"),
        ([says("user", *[text(ttl="5m")] * 5)], "Found 5"),
        ([says("user", text(ttl="5m"), text(ttl="1h"))], "must not come after"),
        ([says("user", text(ttl="1h"), *[text(ttl="5m")] * 3)], None),
        ([U, A], "prefill"),
    ],
)
def test_anthropic_histories(messages, expected):
    check(judge({"messages": messages}, "anthropic"), expected)


def test_the_user_can_be_made_to_speak_first():
    check(judge({"messages": [A, U]}, "anthropic", user_first=True), "first message")


def test_empty_arrays_can_be_allowed():
    body = {"messages": [U, calls("a", content=[]), tool("a")]}
    check(judge(body, "chat"), "empty array")
    check(judge(body, "chat", empty_arrays=True), None)


def test_prefill_can_be_enabled():
    check(judge({"messages": [U, A]}, "anthropic", prefill=True), None)
    check(judge({"messages": [U, says("assistant", text("Hi "))]}, "anthropic", prefill=True), "trailing whitespace")
    check(judge({"messages": [U, A | {"partial": True}]}, "chat"), "prefill")


def test_thinking_is_bound_to_its_text_and_prefix():
    history = [U, A, U, says("assistant", THINKING, use("a")), says("user", result("a"))]
    body = sign_thinking({"system": "Rules", "thinking": {"type": "enabled"}, "messages": history})
    *_, step, answer = messages = body["messages"]
    check(judge(body), None)
    check(
        judge(body | {"system": [text("Rules", "1h")], "messages": [says("user", text(ttl="5m")), *messages[1:]]}), None
    )
    edited = says("assistant", step["content"][0] | {"thinking": "Ha."}, use("a"))
    for change in (
        {"system": "Other rules"},
        {"tools": [{"name": "f", "input_schema": {}}]},
        {"messages": messages[2:]},
        {"messages": [U, A, U, edited, answer]},
    ):
        check(judge(body | change), "Invalid `signature`")
        check(judge(body | change, check_signatures=False), None)
    stripped = [U, says("assistant", use("a")), answer]
    check(judge(body | {"messages": stripped}), "must start with a thinking block")
    check(judge(body | {"messages": [*stripped, A, U]}), None)


@pytest.mark.parametrize(
    ("items", "fields", "expected"),
    [
        ([U, REASONING, call("a", id="fc_1"), call("b", id="fc_2"), output("a"), output("b")], {}, None),
        ([U, call("a"), output("a")], {}, None),
        ([U, call("a", id="fc_1"), output("a")], {}, None),
        ([U, call("a", id="fc_sim1r_0"), output("a")], {}, "required 'reasoning' item"),
        ([U, SEARCH, FOUND], {}, None),
        ([U, SEARCH, U], {}, "No tool output"),
        ([U, FOUND], {}, "No tool call"),
        ([U, REASONING, SEARCH | HOSTED, FOUND | HOSTED, call("a", id="fc_sim1r_0"), output("a")], {}, None),
        ([U, REASONING, U], {}, "required following item"),
        ([U, call("a")], {}, "No tool output"),
        ([U, output("a")], {}, "No tool call"),
        ([output("a")], {"conversation": "conv_1"}, None),
        ([U], {"previous_response_id": "resp_elsewhere"}, "not found"),
        ([U, REASONING, A, U], {"store": False}, "not persisted"),
        ([U, says("assistant", {"type": "input_text", "text": "Hi"})], {}, "not supported for this role"),
    ],
)
def test_responses_histories(items, fields, expected):
    check(judge({"input": items, **fields}), expected)


def test_what_is_counted():
    def tokens(*messages, **rules):
        return judge({"messages": messages}, "chat", **rules).tokens

    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 100_000}}
    assert [tokens(U), tokens(calls("a")), tokens(says("user", image)), tokens(U, token_ratio=1.5)] == [4, 5, 768, 6]
    assert tokens({"role": "user", "content": "\ud83d <|endoftext|>"}) > 4
    assert judge({"messages": [U], "tools": [{"type": "function", "function": {"name": "f"}}]}).tokens > 10


def test_the_output_cap_counts_against_the_window():
    check(judge({"messages": [U], "max_tokens": 6}, window=10), None)
    check(judge({"messages": [U], "max_tokens": 7}, window=10), "(4 in the messages, 7 in the completion)")
    check(judge({"messages": [U], "max_tokens": 7}, "anthropic", window=10), "4 + 7 > 10")
    check(judge({"messages": [U], "max_tokens": 7}, window=10, cap_counts=False), None)


@pytest.mark.parametrize(
    ("options", "status", "expected"),
    [
        ({"window": 5}, 400, "context_length_exceeded"),
        ({"window": 5, "overflow": "vague"}, 400, '"Bad request."'),
        ({"window": 5, "overflow": "超出 {limit}：{used}"}, 400, "超出 5：12"),
        ({"window": 5, "overflow": lambda limit, used: Fault(status=500, body=f"{used}/{limit}")}, 500, "12/5"),
        ({"window": 5, "overflow": lambda *_: Fault(status=400, message="Full").inside_200()}, 200, "Full"),
        ({"max_bytes": 50}, 413, "request_too_large"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_size_refusals(options, status, expected, stream):
    provider = Provider(**options)
    body = {"model": "m", "messages": [S, U, U], "stream": stream}
    response = provider.http_client().post(f"{URL}/chat/completions", json=body)
    assert (response.status_code, len(provider.refused)) == (status, 1)
    assert expected in response.text


def test_silent_truncation_reports_only_what_was_kept():
    provider = Provider(window=10, truncate_silently=True)
    response = provider.http_client().post(f"{URL}/chat/completions", json={"model": "m", "messages": [S, U, A, U]})
    assert (response.json()["usage"]["prompt_tokens"], provider.requests[0].tokens) == (8, 16)


NAMES = st.sampled_from(["role", "content", "type", "id", "text", "tool_calls", "call_id", "cache_control", "thinking"])
WORDS = st.sampled_from(["user", "assistant", "text", "thinking", "tool_result", "reasoning", "", 7, None, True])
JUNK = st.recursive(WORDS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4))
FIELDS = st.sampled_from(["messages", "input", "system", "tools", "thinking", "reasoning", "stream", "stream_options"])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(["chat/completions", "messages", "responses"]), st.dictionaries(FIELDS, JUNK, max_size=3))
@example("responses", {"reasoning": "high"})
@example("chat/completions", {"stream": True, "stream_options": 7})
def test_any_json_gets_a_reply_or_a_refusal(path, junk):
    body = {"model": "m", "max_tokens": 9, "input" if path == "responses" else "messages": [U]} | junk
    provider = Provider()
    status = provider.http_client().post(f"{URL}/{path}", json=body).status_code
    assert status in ((400, 404) if provider.refused else (200,))
