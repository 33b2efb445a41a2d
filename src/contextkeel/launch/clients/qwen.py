"""Qwen Code. An entry of `modelProviders` outranks flags and variables, and only system settings outrank that."""

import sys
from pathlib import Path
from string import Template

from contextkeel.errors import SettingsError
from contextkeel.jsonio import Json, merged
from contextkeel.launch.clients.usual import ANTHROPIC
from contextkeel.launch.command import Command
from contextkeel.launch.files import read_dotenv, read_json, table, upwards

_SYSTEM_PATH, _DEFAULTS_PATH = "QWEN_CODE_SYSTEM_SETTINGS_PATH", "QWEN_CODE_SYSTEM_DEFAULTS_PATH"
_SYSTEM_FOLDER = "/Library/Application Support/QwenCode" if sys.platform == "darwin" else "/etc/qwen-code"
_AUTH_TYPES = {
    "openai": ("OPENAI_BASE_URL", "https://dashscope.aliyuncs.com/compatible-mode/v1"),
    "anthropic": ("ANTHROPIC_BASE_URL", ANTHROPIC),
}


def redirect(command: Command) -> None:
    system_file = Path(command.environment.get(_SYSTEM_PATH) or f"{_SYSTEM_FOLDER}/settings.json")
    defaults_file = command.environment.setdefault(_DEFAULTS_PATH, str(system_file.with_name("system-defaults.json")))
    home, system = command.folder("QWEN_HOME", ".qwen"), read_json(system_file)
    own = merged(read_json(Path(defaults_file)), read_json(home / "settings.json"))
    *_, flag = None, *command.take_option("--openai-base-url")

    home_dotenvs = [home / ".env", Path.home() / ".env"]
    project_dotenvs = [
        folder / name for folder in upwards() if folder != Path.home() for name in (".qwen/.env", ".env")
    ]
    with_project = merged(own, read_json(Path(".qwen/settings.json")), system)
    variables, providers = _redirected(command, flag, with_project, project_dotenvs + home_dotenvs)
    if table(merged(own, system), "security", "folderTrust").get("enabled") and (
        (variables, providers) != _redirected(command, flag, merged(own, system), home_dotenvs)
    ):
        raise SettingsError("This folder sets Qwen Code's provider, but may not be trusted. Set it in ~/.qwen instead.")
    command.environment |= variables
    if providers:
        command.environment[_SYSTEM_PATH] = command.scratch_file(system | {"modelProviders": providers})


def _redirected(command: Command, flag: str | None, settings: Json, dotenvs: list[Path]) -> tuple[Json, Json]:
    """Gives the variables and the `modelProviders` that lead to proxies."""
    dotenv = next((read_dotenv(path) for path in dotenvs if path.is_file()), {})
    variables, auth = table(settings, "env") | dotenv | command.environment, table(settings, "security", "auth")

    def proxy_for(url: str) -> str:
        return command.proxy_for(Template(url).safe_substitute(variables))

    def entry_redirected(entry: Json) -> Json:
        return entry | {"baseUrl": proxy_for(entry["baseUrl"])} if entry.get("baseUrl") else entry

    selected = command.option("--auth-type") or auth.get("selectedType")
    if selected and selected not in _AUTH_TYPES:
        raise SettingsError(f"launch serves Qwen Code's auth types {' and '.join(_AUTH_TYPES)}, but not {selected}.")
    ours = {}
    for kind, (name, default) in _AUTH_TYPES.items():
        # With no type selected, it goes by which variables are set, so we add none.
        if kind == selected or variables.get(name):
            ours[name] = proxy_for(flag or variables.get(name) or auth.get("baseUrl") or default)
    providers = {
        kind: list(map(entry_redirected, entries)) if kind in _AUTH_TYPES else entries
        for kind, entries in table(settings, "modelProviders").items()
    }
    return ours, providers
