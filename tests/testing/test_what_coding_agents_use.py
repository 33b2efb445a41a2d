import anthropic
import openai
import pytest

from contextkeel.testing import Call, Provider, Reply, judge

ASK = {"role": "user", "content": "Mend the build."}
LOOKUP = {"name": "lookup", "description": "Finds an order. " * 100, "input_schema": {"type": "object"}}
SEARCH = {"name": "search", "input_schema": {"type": "object"}}


def respond(provider, items, streamed):
    client = openai.OpenAI(api_key="k", http_client=provider.http_client(), _strict_response_validation=True)
    if not streamed:
        return client.responses.create(model="m", input=items)
    *_, last = client.responses.create(model="m", input=items, stream=True)
    return last.response


def converse(provider, messages, **fields):
    client = anthropic.Anthropic(api_key="k", http_client=provider.http_client())
    options = {"model": "m", "max_tokens": 900, "thinking": {"type": "adaptive"}}
    with client.beta.messages.stream(messages=messages, **options, **fields) as stream:
        return {"role": "assistant", "content": stream.get_final_message().content}


@pytest.mark.parametrize("streamed", [False, True])
def test_custom_calls_searches_and_namespaces(streamed):
    calls = [
        Call("patch", "+ one line", kind="custom", id="a"),
        Call("search", {"query": "orders"}, kind="tool_search", id="b"),
        Call("lookup", namespace="shop", id="c"),
    ]
    provider = Provider(replies=[Reply("On it.", reasoning="Hm.", calls=calls, compaction="So far.")])
    output = respond(provider, [ASK], streamed).output
    assert [item.type for item in output[:3]] == ["compaction", "reasoning", "message"]
    custom, search, function = output[3:]
    assert (custom.input, search.arguments, function.namespace) == ("+ one line", {"query": "orders"}, "shop")

    results = [
        {"type": "custom_tool_call_output", "call_id": "a", "output": "Done."},
        {"type": "tool_search_output", "call_id": "b", "execution": "client", "tools": [LOOKUP]},
        {"type": "function_call_output", "call_id": "c", "output": "Shipped."},
    ]
    assert respond(provider, [ASK, *output, *results], streamed).usage.input_tokens > 400


def test_a_deferred_tool_counts_once_loaded_and_leaves_thinking_valid():
    provider = Provider(replies=[Reply("Searching.", calls=[Call("search", id="a")])])
    reply = converse(provider, [ASK], tools=[SEARCH])
    tools = [SEARCH, LOOKUP | {"defer_loading": True}]
    for found in ("Nothing.", [{"type": "tool_reference", "tool_name": "lookup"}]):
        result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": found}]}
        converse(provider, [ASK, reply, result], tools=tools)
    _, unloaded, loaded = provider.requests
    assert unloaded.tokens < 100 < 400 < loaded.tokens
    assert "Invalid `signature`" in judge(loaded.body | {"tools": [SEARCH, LOOKUP]}).problems[0]


def test_what_stands_before_a_compaction_is_not_read():
    provider = Provider(replies=[Reply("Going on.", compaction="The build is half mended.")])
    old = {"role": "user", "content": "An old log. " * 500}
    reply = converse(provider, [old])
    converse(provider, [old, reply, ASK])
    converse(provider, [reply, ASK])
    first, kept, dropped = provider.requests
    assert kept.tokens == dropped.tokens < 50 < first.tokens
    assert "half mended" in kept.text and "old log" not in kept.text

    failed = {"role": "assistant", "content": [{"type": "compaction", "content": None}]}
    assert judge({"messages": [old, failed, ASK]}, "anthropic").tokens > first.tokens
