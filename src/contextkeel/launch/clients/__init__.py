"""The clients that we know, by the name of their program."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from contextkeel.launch.clients import aider, claude, codex, gemini, opencode, qwen, usual
from contextkeel.launch.command import Command


@dataclass(frozen=True)
class Client:
    redirect: Callable[[Command], None]  # puts a proxy in front of each base URL that the client would use
    install: str | None = None


CLIENTS = {
    "claude": Client(claude.redirect, "npm install -g @anthropic-ai/claude-code"),
    "codex": Client(codex.redirect, "npm install -g @openai/codex"),
    "gemini": Client(gemini.redirect, "npm install -g @google/gemini-cli"),
    "opencode": Client(opencode.redirect, "npm install -g opencode-ai"),
    "qwen": Client(qwen.redirect, "npm install -g @qwen-code/qwen-code"),
    "aider": Client(aider.redirect, "uv tool install aider-chat"),
}


def client_for(program: str) -> Client:
    return CLIENTS.get(Path(program).name, Client(usual.redirect))
