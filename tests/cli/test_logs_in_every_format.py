"""The formats that the other tests of the commands do not cover."""

import json

import pytest
from cli.commands import figures, json_lines, run, save
from histories import filler

SCHEMA = {"type": "object", "properties": {"to": {"type": "string"}}}
STEPS = [
    ("find", {"to": "me"}, "The payment is card_7731, and the parcel was delivered."),
    *(("read", {"to": f"page {page}"}, filler(70 + page)) for page in range(14)),
    ("refund", {"to": "card_7731"}, "ok"),
]
NAMES = "find", "read", "refund"


def gemini():
    history = [{"role": "user", "parts": [{"text": "Refund me."}]}]
    for name, arguments, result in STEPS:
        history.append({"role": "model", "parts": [{"functionCall": {"name": name, "args": arguments}}]})
        history.append(
            {"role": "user", "parts": [{"functionResponse": {"name": name, "response": {"output": result}}}]}
        )
    tools = [{"functionDeclarations": [{"name": name, "parameters": SCHEMA} for name in NAMES]}]
    reply = {"candidates": [{"content": {"role": "model", "parts": [{"text": "Done."}]}, "finishReason": "STOP"}]}
    reply["usageMetadata"] = {"promptTokenCount": 3000, "candidatesTokenCount": 2, "thoughtsTokenCount": 5}
    return {"systemInstruction": {"parts": [{"text": "Be brief."}]}, "tools": tools}, "contents", history, reply


def converse():
    history = [{"role": "user", "content": [{"text": "Refund me."}]}]
    for n, (name, arguments, result) in enumerate(STEPS):
        history.append(
            {"role": "assistant", "content": [{"toolUse": {"toolUseId": f"t{n}", "name": name, "input": arguments}}]}
        )
        history.append(
            {"role": "user", "content": [{"toolResult": {"toolUseId": f"t{n}", "content": [{"text": result}]}}]}
        )
    tools = {"tools": [{"toolSpec": {"name": name, "inputSchema": {"json": SCHEMA}}} for name in NAMES]}
    reply = {"output": {"message": {"role": "assistant", "content": [{"text": "Done."}]}}, "stopReason": "end_turn"}
    reply["usage"] = {"inputTokens": 1000, "cacheReadInputTokens": 2000, "outputTokens": 7}
    return {"system": [{"text": "Be brief."}], "toolConfig": tools}, "messages", history, reply


def ollama():
    history = [{"role": "user", "content": "Refund me."}]
    for name, arguments, result in STEPS:
        history.append({"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": arguments}}]})
        history.append({"role": "tool", "tool_name": name, "content": result})
    tools = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in NAMES]
    reply = {
        "message": {"role": "assistant", "content": "Done."},
        "done": True,
        "prompt_eval_count": 3000,
        "eval_count": 7,
    }
    return {"model": "m", "tools": tools}, "messages", history, reply


@pytest.mark.parametrize("format", [gemini, converse, ollama])
def test_each_command_reads_a_log_in_it(tmp_path, format):
    setting, field, history, reply = format()
    *earlier, request = ({**setting, field: history[:stop]} for stop in range(1, len(history) + 1, 2))
    answered = {"request": request, "response": reply}
    for content in (history, json_lines(history), json_lines([*earlier, request]), request, answered):
        found = figures("inspect", save(tmp_path, content))
        (conversation,) = found["conversations"]
        assert (conversation["format"], len(conversation["turns"]), found["faults"]) == (format.__name__, 17, [])
        assert {source["tool"] for source in found["sources"]} == {None, *NAMES}
    assert (conversation["turns"][-1]["input_tokens"], conversation["turns"][-1]["output_tokens"]) == (3000, 7)

    view = json.loads(run("fit", path := save(tmp_path, request), "--budget", 900).out)
    assert view.keys() == request.keys() and len(view[field]) < len(history)
    lost = {row["strategy"]: row["lost_values"] for row in figures("compare", path, "--budget", 1100)["strategies"]}
    assert (lost["truncate"], lost["record"]) == (1, 0)
