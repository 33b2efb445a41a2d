"""One way to talk through the official SDKs, whatever the format, sync or async."""

import asyncio
import json
import threading
from dataclasses import dataclass, field

import anthropic
import httpx2
import openai

from contextkeel import Keel
from contextkeel.effects import BACKGROUND
from contextkeel.recovery.clock import InstantClock

FORMATS = ("chat", "anthropic", "responses")
STATUS_ERRORS = (openai.APIStatusError, anthropic.APIStatusError)
SDK_ERRORS = (openai.APIError, anthropic.APIError)
SIXTY_WORDS = " ".join(f"word{number}" for number in range(60))
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}


@dataclass
class Heard:
    text: str = ""
    calls: list = field(default_factory=list)
    cut_off: bool = False
    messages: list = field(default_factory=list)  # what the agent appends to its history
    headers: dict = field(default_factory=dict)


def chat_history(turns, words=60):
    """About `turns * words * 6` tokens."""
    history = []
    for turn in range(turns):
        history.append({"role": "user", "content": " ".join(f"ask{turn}x{n}" for n in range(words))})
        history.append({"role": "assistant", "content": " ".join(f"say{turn}" for _ in range(words))})
    return [*history, {"role": "user", "content": "And now?"}]


def tool_result(format, call_id, text):
    if format == "chat":
        return {"role": "tool", "tool_call_id": call_id, "content": text}
    if format == "anthropic":
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text}]}
    return {"type": "function_call_output", "call_id": call_id, "output": text}


def sdk_client(format, url, *, is_async=False, **options):
    options.setdefault("api_key", "primary-key")
    if "http_client" not in options:  # loading certificates would take longer than most tests
        options["http_client"] = (httpx2.AsyncClient if is_async else httpx2.Client)(verify=False)
    if format == "anthropic":
        return (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(base_url=url, **options)
    return (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=f"{url}/v1", **options)


def settle():
    """Wait for what is being done on background threads."""
    for thread in threading.enumerate():
        if thread.name == BACKGROUND and thread is not threading.current_thread() and thread.is_alive():
            thread.join(20)


async def settle_tasks():
    await asyncio.gather(*(task for task in asyncio.all_tasks() if task.get_name() == BACKGROUND))


class Talk:
    """A wrapped client. `deltas` holds the text that streams have delivered, also where they then failed."""

    def __init__(self, format, url, *, is_async=False, client_options=None, **settings):
        self.format, self.events, self.deltas = format, [], []
        self.clock = settings.setdefault("clock", InstantClock())
        self.keel = Keel(**{"summarizer": None, "on_event": self.events.append, **settings})
        self.bare = sdk_client(format, url, is_async=is_async, **(client_options or {}))
        self.client = self.keel.wrap(self.bare)
        self.runner = asyncio.Runner() if is_async else None

    def close(self):
        if self.runner:
            self.runner.run(self.bare.close())
            self.runner.close()
        else:
            self.bare.close()

    def settle(self):
        return self.runner.run(settle_tasks()) if self.runner else settle()

    def events_of(self, kind):
        return [event.data for event in self.events if event.kind == kind]

    @property
    def resource(self):
        if self.format == "chat":
            return self.client.chat.completions
        return self.client.messages if self.format == "anthropic" else self.client.responses

    def request(self, history="Hello", *, model="main", system=None, cap=None, tools=False, **extra):
        history = [{"role": "user", "content": history}] if isinstance(history, str) else history
        if self.format == "chat":
            messages = [{"role": "system", "content": system}, *history] if system else history
            tool = {"type": "function", "function": {"name": "write", "parameters": SCHEMA}}
            fields = {"messages": messages, "max_tokens": cap}
        elif self.format == "anthropic":
            tool = {"name": "write", "input_schema": SCHEMA}
            fields = {"messages": history, "system": system, "max_tokens": cap or 200}
        else:
            tool = {"type": "function", "name": "write", "parameters": SCHEMA}
            fields = {"input": history, "instructions": system, "max_output_tokens": cap}
        fields["tools"] = [tool] if tools is True else tools or None
        return {"model": model, **{name: value for name, value in fields.items() if value is not None}, **extra}

    def ask(self, history="Hello", *, stream=False, **options):
        request = self.request(history, **options)
        self.deltas.clear()
        if self.runner:
            return self.runner.run(self.ask_async(request, stream))
        if not stream:
            raw = self.resource.with_raw_response.create(**request)
            return self._heard(json.loads(raw.http_response.content), raw.headers)
        with self.resource.stream(**request) as events:
            for event in events:
                self._note(event)
            return self._heard(self._final(events).model_dump(exclude_none=True, warnings=False))

    async def ask_async(self, request, stream):
        if not stream:
            raw = await self.resource.with_raw_response.create(**request)
            return self._heard(json.loads(raw.http_response.content), raw.headers)
        async with self.resource.stream(**request) as events:
            async for event in events:
                self._note(event)
            final = self._final(events)
            final = await final if asyncio.iscoroutine(final) else final
            return self._heard(final.model_dump(exclude_none=True, warnings=False))

    def _note(self, event):
        if event.type in ("content.delta", "response.output_text.delta"):
            self.deltas.append(event.delta)
        elif event.type == "text":
            self.deltas.append(event.text)
        elif event.type in ("response.completed", "response.incomplete"):
            self._response = event.response

    def _final(self, events):
        if self.format == "chat":
            return events.current_completion_snapshot
        return events.get_final_message() if self.format == "anthropic" else self._response

    def _heard(self, body, headers=None):
        heard = Heard(headers=headers or {})
        if self.format == "chat":
            message = body["choices"][0]["message"]
            assert message["role"] == "assistant"
            heard.text, heard.messages = message.get("content") or "", [message]
            heard.calls = [(c["id"], json.loads(c["function"]["arguments"])) for c in message.get("tool_calls") or ()]
            heard.cut_off = body["choices"][0].get("finish_reason") == "length"
        elif self.format == "anthropic":
            blocks = body["content"]
            heard.text = "".join(block.get("text", "") for block in blocks)
            heard.calls = [(block["id"], block["input"]) for block in blocks if block["type"] == "tool_use"]
            heard.cut_off, heard.messages = (
                body["stop_reason"] == "max_tokens",
                [{"role": "assistant", "content": blocks}],
            )
        else:
            items = heard.messages = body["output"]
            heard.text = "".join(
                part["text"] for item in items if item["type"] == "message" for part in item["content"]
            )
            heard.calls = [(i["call_id"], json.loads(i["arguments"])) for i in items if i["type"] == "function_call"]
            heard.cut_off = body["status"] == "incomplete"
        return heard
