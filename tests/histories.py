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


class AgentHistory(History):
    """The shapes that coding agents send, in our own words."""

    def __init__(self, format, leading=0):
        super().__init__(format)
        self.with_tools("read", "search")
        self.prompts = [self.system, *(f"House rule {n}: {filler(20, n)}" for n in range(leading))]
        self.loaded, self.summary = [], None

    def parts(self, *texts):
        return [{"type": "input_text" if self.format == "responses" else "text", "text": text} for text in texts]

    def ask(self, task, guidance=None, place="block"):
        """`place` puts the guidance in a "block" beside the task, a "message" before it, or an "acknowledged" one."""
        if not guidance:
            return self.user(task)
        setting = f"<setting>Folder /srv/app, turn {len(self.items)}.</setting>"
        if place == "block":
            return self.user(self.parts(guidance, setting, task))
        if place == "message":
            return self.user(self.parts(guidance, setting)).user(self.parts(task))
        return self.user(guidance).say("Understood.").user(task)

    def remind(self, text, role):
        last = self.items[-1]
        if role == "system":
            self.items.append({"role": "developer" if self.format == "responses" else "system", "content": text})
        elif self.format == "anthropic":
            blocks = self.parts(last["content"]) if isinstance(last["content"], str) else last["content"]
            self.items[-1] = last | {"content": [*blocks, *self.parts(text)]}
        else:
            self.user(text)
        return self

    def set_effort(self):
        if self.format == "anthropic":
            self.items.append({"role": "system", "content": [], "output_config": {"effort": "low"}})
        return self

    def tool_step(self, result, text="", thinking=None, custom=False):
        id = f"call_{len(self.items)}"
        if not (custom and self.format == "responses"):
            return self.call([(id, "read", {"path": f"src/{id}.py"})], text, thinking).results((id, result))
        self.say(text, thinking)
        self.items.append({"type": "custom_tool_call", "call_id": id, "name": "run", "input": f"show({id})"})
        self.items.append({"type": "custom_tool_call_output", "call_id": id, "output": self.parts("Done.", result)})
        return self

    def load_tool(self, by_search, thinking=None):
        """A search finds a deferred tool, or the client adds it after a step. Chat has neither."""
        id, name = f"call_{len(self.items)}", f"deferred_{len(self.loaded)}"
        (tool,) = History(self.format).with_tools(name).fields["tools"]
        if self.format == "chat" or not by_search:
            self.tool_step("Loaded.", "Loading.", thinking)
        if self.format == "anthropic":
            self.fields["tools"] = [*self.fields["tools"], tool | {"defer_loading": True}]
            if by_search:
                self.call([(id, "search", {"query": "orders"})], "Searching.", thinking)
                self.results((id, [{"type": "tool_reference", "tool_name": name}])).remind("Loaded.", "user")
            else:
                self.remind([{"type": "tool_addition", "tool": {"type": "tool_reference", "name": name}}], "system")
        elif self.format == "responses" and by_search:
            search = {"call_id": id, "execution": "client"}
            self.say("Searching.", thinking)
            self.items.append({"type": "tool_search_call", "arguments": {"query": "orders"}, **search})
            self.items.append({"type": "tool_search_output", "tools": [tool], **search})
        elif self.format == "responses":
            self.items.append({"type": "additional_tools", "role": "developer", "tools": [tool]})
        if self.format != "chat":
            self.loaded.append(name)
        return self

    def compact(self):
        """The provider's own compaction opens a reply. Chat has none."""
        summary = f"Summary of {len(self.items)} items."
        if self.format == "anthropic":
            block = {"type": "compaction", "content": summary}
            self.items.append({"role": "assistant", "content": [block, *self.parts("Done so far.")]})
            self.loaded, self.summary = [], summary
            return self
        if self.format == "responses":
            self.items.append({"type": "compaction", "id": f"cmp_{len(self.items)}", "encrypted_content": summary})
            self.summary = summary
        return self.say("Done so far.")

    def sign_since(self, start, view):
        """Sign the reply at `start` as a provider would have that answered `view`."""
        if self.format == "anthropic":
            answered = view | {"messages": [*view["messages"], self.items[start]]}
            self.items[start] = sign_thinking(answered)["messages"][-1]

    @property
    def opening(self):
        """The leading items that make up the system prompt."""
        if self.format == "chat":
            return [{"role": "system", "content": prompt} for prompt in self.prompts]
        if self.format == "anthropic":
            return []
        tools = {"type": "additional_tools", "role": "developer", "tools": self.fields["tools"]}
        prompts = [{"type": "message", "role": "developer", "content": self.parts(prompt)} for prompt in self.prompts]
        return [tools, *prompts] if len(prompts) > 2 else prompts

    @property
    def request(self):
        fields, items = {"model": "m", **self.fields}, [*self.opening, *self.items]
        if self.format == "chat":
            return {"messages": items, **fields}
        if self.format == "responses":
            return {"input": items, "store": False, **fields}
        if (last := items[-1])["content"]:  # the cache mark moves with the newest block
            *blocks, newest = self.parts(last["content"]) if isinstance(last["content"], str) else last["content"]
            items[-1] = last | {"content": [*blocks, newest | {"cache_control": {"type": "ephemeral"}}]}
        return {"system": self.parts(*self.prompts), "max_tokens": 100, "messages": items, **fields}


def loaded_tools(value):
    """The names of the tools that a history loads."""
    if isinstance(value, list):
        return {name for item in value for name in loaded_tools(item)}
    if not isinstance(value, dict):
        return set()
    if value.get("type") == "tool_reference":
        return {value.get("tool_name") or value["name"]}
    if value.get("type") in ("tool_search_output", "additional_tools"):
        return {tool["name"] for tool in value["tools"]}
    return loaded_tools(list(value.values()))


def usable_tools(request):
    declared = {tool.get("name") for tool in request.get("tools", ()) if not tool.get("defer_loading")}
    return declared | loaded_tools(request.get("input") or request["messages"])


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
