"""Talking through Ollama's own client, sync or async."""

import asyncio
import inspect

import ollama
from recovery.talking import settle, settle_tasks

from contextkeel import Keel
from contextkeel.recovery.clock import InstantClock


class OllamaTalk:
    """`pieces` holds what the last call delivered, also where it then failed."""

    def __init__(self, url, *, is_async=False, is_wrapped=True, **settings):
        self.events, self.pieces, self.runner = [], [], asyncio.Runner()
        self.keel = Keel(**{"summarizer": None, "clock": InstantClock(), "on_event": self.events.append, **settings})
        self.bare = (ollama.AsyncClient if is_async else ollama.Client)(url, verify=False, trust_env=False)
        self.client = self.keel.wrap(self.bare) if is_wrapped else self.bare

    def close(self):
        if inspect.isawaitable(closing := self.bare.close()):
            self.runner.run(closing)
        self.runner.close()

    def events_of(self, kind):
        return [event.data for event in self.events if event.kind == kind]

    def ask(self, history="Hello", *, model="main", stream=False, **fields):
        """The whole message, as an agent would put it together."""
        self.pieces = []
        messages = [{"role": "user", "content": history}] if isinstance(history, str) else history
        answer = self.client.chat(model, messages, stream=stream, **fields)
        if inspect.isawaitable(answer):
            self.runner.run(self._read(answer, stream))
        else:
            for piece in answer if stream else [answer]:
                self.pieces.append(piece)
            settle()
        assert [piece.done for piece in self.pieces] == [False] * (len(self.pieces) - 1) + [True]
        calls = [call for piece in self.pieces for call in piece.message.tool_calls or ()]
        thinking = "".join(piece.message.thinking or "" for piece in self.pieces)
        return ollama.Message(role="assistant", content=self.text, thinking=thinking, tool_calls=calls)

    @property
    def text(self):
        return "".join(piece.message.content or "" for piece in self.pieces)

    async def _read(self, answer, stream):
        if stream:
            async for piece in await answer:
                self.pieces.append(piece)
        else:
            self.pieces.append(await answer)
        await settle_tasks()
