"""Clients, messages and tools that the scenarios share."""

import json

import anthropic
import openai
from typer.testing import CliRunner

from contextkeel.cli.runs import app
from contextkeel.runs import Run, idempotency_key, tool


class Crash(SystemExit):
    """Like a death, it leaves no record of its own."""


def client_of(provider, api="chat"):
    kind = anthropic.Anthropic if api == "anthropic" else openai.OpenAI
    return kind(api_key="test", http_client=provider.http_client(), max_retries=0)


def async_client_of(provider, api="chat"):
    kind = anthropic.AsyncAnthropic if api == "anthropic" else openai.AsyncOpenAI
    return kind(api_key="test", http_client=provider.async_http_client(), max_retries=0)


def complete(store, provider, tools=(), api="chat", id="job", **options):
    with Run(id, store=store, tools=tools) as run:
        return run.complete(client_of(provider, api), **{"model": "m", "prompt": "Do it.", "api": api, **options})


def command(location, *words):
    result = CliRunner().invoke(app, [*map(str, words), "--store", str(location)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def calling(*calls):
    """A Chat reply with these (name, arguments) calls."""
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
    tool_calls = [{"id": f"c{n}", "type": "function", "function": each} for n, each in enumerate(functions)]
    return {"role": "assistant", "content": None, "tool_calls": tool_calls}


class Bank:
    """`before` and `after` hold what to raise around the next payments' effect."""

    def __init__(self, before=(), after=()):
        self.before, self.after = list(before), list(after)
        self.paid, self.keys = [], []

    def pay(self, invoice: int) -> str:
        """Pay an invoice."""
        self.keys.append(idempotency_key())
        if self.before and (error := self.before.pop(0)):
            raise error
        self.paid.append(invoice)
        if self.after and (error := self.after.pop(0)):
            raise error
        return f"paid {invoice}"

    def find(self, invoice):
        self.keys.append(idempotency_key())
        return f"found {invoice}" if invoice in self.paid else None

    @property
    def checked_pay(self):
        return tool(self.pay, check=self.find)
