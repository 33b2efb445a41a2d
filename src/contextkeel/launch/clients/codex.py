"""Codex. It reads no base-URL variable, and -c outranks its files."""

import json
import tomllib
from pathlib import Path
from typing import Any

from contextkeel.errors import SettingsError
from contextkeel.jsonio import Json, merged
from contextkeel.launch.clients.usual import OPENAI
from contextkeel.launch.command import Command
from contextkeel.launch.files import read_toml, table

_CHATGPT = "https://chatgpt.com/backend-api/codex"


def redirect(command: Command) -> None:
    overrides = command.take_option("-c", "--config")
    settings = merged(*_saved_settings(command), *map(_as_settings, overrides))
    name = settings.get("model_provider", "openai")
    provider = table(settings, "model_providers", name)
    if command.has_flag("--oss") or (name != "openai" and not provider):
        raise SettingsError("launch serves Codex's openai provider, and those that model_providers defines. Use one.")
    if name == "openai":
        key, upstream = "openai_base_url", settings.get("openai_base_url") or _default_upstream(command)
    else:
        key, upstream = f"model_providers.{name}.base_url", provider.get("base_url")
        upstream = upstream or (_default_upstream(command) if provider.get("requires_openai_auth") else OPENAI)
    # All in one place, since a -c after a subcommand can displace those before it.
    overrides.append(f"{key}={json.dumps(command.proxy_for(str(upstream)))}")
    command.arguments[:0] = [word for override in overrides for word in ("-c", override)]


def _saved_settings(command: Command) -> list[Json]:
    """A project's own file is left out, since Codex lets it choose no provider."""
    home, profile = command.folder("CODEX_HOME", ".codex"), command.option("-p", "--profile")
    paths = [Path("/etc/codex/config.toml")]
    paths += [] if command.has_flag("--ignore-user-config") else [home / "config.toml"]
    paths += [home / f"{profile}.config.toml"] if profile else []
    return list(map(read_toml, paths))


def _as_settings(override: str) -> Json:
    key, _, text = override.partition("=")
    value: Any
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text.strip().strip("\"'")
    first, *inner = key.strip().split(".")
    for name in reversed(inner):
        value = {name: value}
    return {first: value}


def _default_upstream(command: Command) -> str:
    """A key and a subscription have different hosts. The sign-in may be in a keyring, so Codex itself is asked."""
    if command.environment.get("CODEX_API_KEY") and command.has_flag("exec", "e"):
        return OPENAI
    status = command.ask("login", "status")
    if status.returncode:
        raise SettingsError("Codex is not signed in, so its provider is not known yet. Run `codex login` first.")
    return OPENAI if "API key" in status.stdout + status.stderr else _CHATGPT
