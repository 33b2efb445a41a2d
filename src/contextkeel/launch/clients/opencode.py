"""opencode. Its settings come from many places and a catalogue, so it is asked what they add up to."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from contextkeel.errors import SettingsError
from contextkeel.jsonio import Json, merged
from contextkeel.launch.clients.usual import ANTHROPIC, GEMINI, OPENAI
from contextkeel.launch.command import Command
from contextkeel.launch.files import parse_json, table

_INLINE_SETTINGS = "OPENCODE_CONFIG_CONTENT"
# The packages that speak a format of ours, and where each goes when the model has no URL: a variable, or its default.
_PACKAGES = {
    "@ai-sdk/openai": ("OPENAI_BASE_URL", OPENAI),
    "@ai-sdk/anthropic": ("ANTHROPIC_BASE_URL", f"{ANTHROPIC}/v1"),
    "@ai-sdk/google": ("", f"{GEMINI}/v1beta"),
    "@ai-sdk/openai-compatible": ("", ""),
    "@openrouter/ai-sdk-provider": ("", "https://openrouter.ai/api/v1"),
}


def redirect(command: Command) -> None:
    settings = parse_json(_answer(command, "debug", "config"), "the output of `opencode debug config`")
    providers = merged(*(_redirected(command, settings, model) for model in _models(command)))
    given = parse_json(command.environment.get(_INLINE_SETTINGS, ""), _INLINE_SETTINGS)
    command.environment[_INLINE_SETTINGS] = json.dumps(merged(given, {"provider": providers}), separators=(",", ":"))


def _redirected(command: Command, settings: Json, model: Json) -> Json:
    """A provider's base URL outranks those of its models."""
    provider, api = model["providerID"], table(model, "api")
    if api.get("npm") not in _PACKAGES:
        return {}
    variable, default = _PACKAGES[api["npm"]]
    shared = table(settings, "provider", provider, "options").get("baseURL")
    url = shared or api.get("url") or command.environment.get(variable) or default
    if not url or "${" in url or "***" in url:  # it fills in such a URL later, or has hidden a secret in it
        return {}
    if shared:
        return {provider: {"options": {"baseURL": command.proxy_for(url)}}}
    return {provider: {"models": {model["id"]: {"provider": {"api": command.proxy_for(url)}}}}}


def _models(command: Command) -> Iterator[Json]:
    """Those of the providers that the user has connected. Each is a line with its name, and then indented JSON."""
    for text in re.findall(r"(?ms)^\{$.*?^\}$", _answer(command, "models", "--verbose")):
        yield parse_json(text, "the output of `opencode models`")


def _answer(command: Command, *question: str) -> str:
    folders = [word for word in command.arguments[:1] if Path(word).is_dir()]
    answer = command.ask(*question, folder=command.option("--dir") or next(iter(folders), None))
    if answer.returncode:
        raise SettingsError(f"`opencode {' '.join(question)}` failed. Run it yourself to see why.")
    return answer.stdout
