"""Build one conversation in any wire format."""

import random

from dialects import DIALECTS

from contextkeel.testing import judge, sign_thinking

FORMATS = ["chat", "anthropic", "responses"]  # those of the SDKs that share one interface
ALL_FORMATS = list(DIALECTS)
_WORDS = ["river", "lamp", "orbit", "cedar", "violet", "harbor", "maple", "quartz", "meadow", "copper", "falcon"]


def filler(words, seed=0):
    draw = random.Random(seed)
    return " ".join(draw.choice(_WORDS) + ("." if draw.random() < 0.1 else "") for _ in range(words))


class History:
    def __init__(self, format="chat", system="You are careful.", **fields):
        self.format, self.system, self.fields, self.items = format, system, fields, []
        self.dialect, self.names = DIALECTS[format], {}

    def user(self, text, **extra):
        self.items.append(self.dialect.user(text) | extra)
        self.newest_words = text
        return self

    def say(self, text, thinking=None):
        return self.call([], text, thinking)

    def call(self, calls, text="", thinking=None):
        """`calls` are (id, name, arguments)."""
        self.names |= {id: name for id, name, _ in calls}
        self.items += self.dialect.assistant(text, calls, thinking, len(self.items))
        return self

    def results(self, *pairs):
        if pairs:
            self.items += self.dialect.results([(id, self.names.get(id, "unknown"), text) for id, text in pairs])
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
        self.fields |= self.dialect.tools(names)
        return self

    @property
    def request(self):
        return self.dialect.request([self.system], self.items, {"model": "m", **self.fields})

    @property
    def signed(self):
        return sign_thinking(self.request) if self.format in ("anthropic", "converse") else self.request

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
        return self.dialect.parts(*texts)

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
        if role == "system" and self.dialect.system_role:
            self.items.append(self.dialect.user(text) | {"role": self.dialect.system_role})
        else:
            self.items[-1:] = self.dialect.with_reminder(self.items[-1], text)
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
        """A search finds a deferred tool, or the client adds it after a step. Most formats have neither."""
        if self.format not in ("anthropic", "responses"):
            return self.tool_step("Loaded.", "Loading.", thinking)
        id, name = f"call_{len(self.items)}", f"deferred_{len(self.loaded)}"
        (tool,) = History(self.format).with_tools(name).fields["tools"]
        if not by_search:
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
        self.loaded.append(name)
        return self

    def compact(self):
        """The provider's own compaction opens a reply. Most formats have none."""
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
        if self.format in ("anthropic", "converse"):
            answered = view | {"messages": [*view["messages"], self.items[start]]}
            self.items[start] = sign_thinking(answered)["messages"][-1]

    @property
    def opening(self):
        """The leading items that make up the system prompt."""
        if self.format != "responses":
            return self.dialect.request(self.prompts, [], {})[self.dialect.history_field]
        tools = {"type": "additional_tools", "role": "developer", "tools": self.fields["tools"]}
        prompts = [{"type": "message", "role": "developer", "content": self.parts(prompt)} for prompt in self.prompts]
        return [tools, *prompts] if len(prompts) > 2 else prompts

    @property
    def request(self):
        fields, items = {"model": "m", **self.fields}, [*self.opening, *self.items]
        if self.format not in ("anthropic", "responses"):
            return self.dialect.request(self.prompts, self.items, fields)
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
    return declared | loaded_tools([item for name, item in request.items() if name != "tools"])


def items_of(request):
    items = request.get("input") or request.get("contents")
    return items or [m for n, m in enumerate(request["messages"]) if n or m["role"] != "system"]


def text_of(value):
    """Every string in a request."""
    if isinstance(value, dict | list):
        return "\n".join(map(text_of, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else ""


def record_of(request):
    first = items_of(request)[0]
    content = first.get("parts") or first["content"]
    return content if isinstance(content, str) else content[-1]["text"]


def fit(keel, history, budget=None):
    """The view, once the simulated provider has accepted it."""
    view = keel.fit(history.signed, format=history.format).request
    verdict = judge(view, history.format, user_first=True, single_system=True, paired_calls=view != history.request)
    assert verdict.ok, verdict.problems
    assert verdict.tokens <= (budget or keel.settings.budget)
    return view
