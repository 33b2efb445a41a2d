"""ShareGPT, with tools as LLaMA-Factory writes them (`function_call`, `observation`) and as Hermes does (in tags)."""

import re
from typing import Any

from contextkeel.errors import InvalidRequest
from contextkeel.formats.parts import objects, string
from contextkeel.jsonio import Json
from contextkeel.report.readers.fields import decoded, mapping
from contextkeel.report.readers.langchain import chat_call

HISTORY_FIELDS = ("conversations", "conversation", "items")
_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "assistant", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "tool", "function", "function_response", "tool_response"), "tool"),
    "system": "system",
}
_CALL, _RESULT = (
    re.compile(rf"<{tag}>((?:(?!<{tag}>).)*?)</{tag}>", re.DOTALL) for tag in ("tool_call", "tool_response")
)


def is_message(value: object) -> bool:
    return isinstance(value, dict) and "from" in value and "value" in value


def as_chat(turns: list[Any]) -> list[Json]:
    """Calls have no ids here, so results answer them in order."""
    messages, waiting = list[Json](), list[str]()
    for number, turn in enumerate(turns):
        if not is_message(turn):
            raise InvalidRequest(f"ShareGPT's message {number} needs 'from' and 'value'.")
        speaker, said = string(turn["from"]).strip().lower(), string(turn["value"])
        role = _ROLES.get(speaker, speaker)
        if role == "tool" and waiting:
            results = _RESULT.findall(said) or [said]
            for result in [*results[: len(waiting) - 1], "\n".join(results[len(waiting) - 1 :])][: len(results)]:
                messages.append({"role": "tool", "tool_call_id": waiting.pop(0), "content": result})
            continue
        if messages and messages[-1]["role"] == "tool":  # one observation may answer several calls
            messages += ({"role": "tool", "tool_call_id": id, "content": ""} for id in waiting)
        if not (speaker == "function_call" and messages and messages[-1]["role"] == "assistant"):
            messages.append({"role": "user" if role == "tool" else role, "content": ""})
            waiting = []
        said, calls = _without_calls(said, speaker) if role == "assistant" else (said, [])
        messages[-1]["content"] += said
        for place, call in enumerate(calls):
            waiting.append(id := f"call_{number}_{place}")
            messages[-1].setdefault("tool_calls", []).append(chat_call(id, call.get("name"), call.get("arguments")))
    return messages


def _without_calls(said: str, speaker: str) -> tuple[str, list[Json]]:
    if (tagged := list(map(mapping, _CALL.findall(said)))) and all(tagged):
        return _CALL.sub("", said).strip(), tagged
    if speaker != "function_call":
        return said, []
    return "", objects(decoded(said)) or [mapping(said) or {"name": speaker, "arguments": said}]
