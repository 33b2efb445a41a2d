"""Build one conversation in any of the three wire formats."""

import json
import random

from contextkeel.testing import judge, sign_thinking

FORMATS = ["chat", "anthropic", "responses"]
_WORDS = ["river", "lamp", "orbit", "cedar", "violet", "harbor", "maple", "quartz", "meadow", "copper", "falcon"]


def filler(words, seed=0):
    draw = random.Random(seed)
    return " ".join(draw.choice(_WORDS) + ("." if draw.random() < 0.1 else "") for _ in range(words))


class History:
    def __init__(self, format="chat", system="You are careful.", **fields):
        self.format, self.system, self.fields, self.items = format, system, fields, []

    def user(self, text, **extra):
        self.items.append({"role": "user", "content": text, **extra})
        return self

    def say(self, text, thinking=None):
        return self.call([], text, thinking)

    def call(self, calls, text="", thinking=None):
        """`calls` are (id, name, arguments)."""
        as_text = [(id, name, a if isinstance(a, str) else json.dumps(a)) for id, name, a in calls]
        if self.format == "chat":
            message = {"role": "assistant", "content": text or None}
            if calls:
                message["tool_calls"] = [
                    {"id": id, "type": "function", "function": {"name": n, "arguments": a}} for id, n, a in as_text
                ]
            self.items.append({**message, "reasoning_content": thinking} if thinking else message)
        elif self.format == "anthropic":
            blocks = [{"type": "thinking", "thinking": thinking, "signature": ""}] if thinking else []
            blocks += [{"type": "text", "text": text}] if text else []
            for id, name, a in calls:
                blocks.append({"type": "tool_use", "id": id, "name": name, "input": a if type(a) is dict else {"a": a}})
            self.items.append({"role": "assistant", "content": blocks})
        else:
            at = len(self.items)
            if thinking:
                self.items.append(
                    {"type": "reasoning", "id": f"rs_sim{at}r_0", "summary": [], "encrypted_content": thinking}
                )
            if text:
                self.items.append({"role": "assistant", "content": text})
            for n, (id, name, a) in enumerate(as_text):
                tie = {"id": f"fc_sim{at}r_{n}"} if thinking else {}
                self.items.append({"type": "function_call", "call_id": id, "name": name, "arguments": a, **tie})
        return self

    def results(self, *pairs):
        if self.format == "chat":
            self.items += [{"role": "tool", "tool_call_id": id, "content": text} for id, text in pairs]
        elif self.format == "responses":
            self.items += [{"type": "function_call_output", "call_id": id, "output": text} for id, text in pairs]
        elif pairs:
            self.user([{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in pairs])
        return self

    def step(self, name, arguments, result, thinking=None):
        id = f"call_{len(self.items)}"
        return self.call([(id, name, arguments)], thinking=thinking).results((id, result))

    def work(self, steps, words=60):
        for _ in range(steps):
            self.step("read", {"page": len(self.items)}, filler(words, len(self.items)))
        return self

    def chatter(self, turns, words=30):
        for _ in range(turns):
            self.say(filler(words, len(self.items))).user(filler(words, len(self.items)))
        return self

    def with_tools(self, *names):
        schema = {"type": "object", "properties": {}}
        forms = {
            "chat": lambda name: {"type": "function", "function": {"name": name, "parameters": schema}},
            "anthropic": lambda name: {"name": name, "input_schema": schema},
            "responses": lambda name: {"type": "function", "name": name, "parameters": schema},
        }
        self.fields["tools"] = [forms[self.format](name) for name in names]
        return self

    @property
    def request(self):
        fields = {"model": "m", **self.fields}
        if self.format == "chat":
            return {"messages": [{"role": "system", "content": self.system}, *self.items], **fields}
        if self.format == "responses":
            return {"instructions": self.system, "input": list(self.items), **fields}
        return {"system": self.system, "max_tokens": 100, "messages": list(self.items), **fields}

    @property
    def signed(self):
        return sign_thinking(self.request) if self.format == "anthropic" else self.request

    def send(self, client, **extra):
        endpoint = {"chat": lambda: client.chat.completions, "anthropic": lambda: client.messages}
        return endpoint.get(self.format, lambda: client.responses)().create(**self.request, **extra)


def items_of(request):
    return request.get("input") or [m for n, m in enumerate(request["messages"]) if n or m["role"] != "system"]


def text_of(value):
    """Every string in a request."""
    if isinstance(value, dict | list):
        return "\n".join(map(text_of, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else ""


def record_of(request):
    content = items_of(request)[0]["content"]
    return content if isinstance(content, str) else content[-1]["text"]


def fit(keel, history, budget=None):
    """The view, once the simulated provider has accepted it."""
    view = keel.fit(history.signed, format=history.format).request
    verdict = judge(view, history.format, user_first=True, single_system=True)
    assert verdict.ok, verdict.problems
    assert verdict.tokens <= (budget or keel.settings.budget)
    return view
