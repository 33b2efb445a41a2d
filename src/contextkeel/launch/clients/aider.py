"""aider. Its .env files outrank the environment, and only `set-env` outranks them."""

import json
from pathlib import Path

import yaml

from contextkeel.jsonio import Json, merged
from contextkeel.launch.clients.usual import ANTHROPIC, OPENAI
from contextkeel.launch.command import Command
from contextkeel.launch.files import read_dotenv, read_yaml, repository_root

# For each provider's default, the variables in the order in which LiteLLM reads them.
_VARIABLES = {
    OPENAI: ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    ANTHROPIC: ("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
    "https://openrouter.ai/api/v1": ("OPENROUTER_API_BASE",),
    "https://api.deepseek.com/beta": ("DEEPSEEK_API_BASE",),
}


def redirect(command: Command) -> None:
    folders, config = [Path.home(), repository_root(), Path.cwd()], command.option("-c", "--config")
    files = [folder / ".aider.conf.yml" for folder in folders] + ([Path(config)] if config else [])
    settings, variables = merged(*map(read_yaml, files)), dict(command.environment)

    def setting(name: str) -> str | None:
        variable = f"AIDER_{name.upper().replace('-', '_')}"
        return command.option(f"--{name}") or variables.get(variable) or settings.get(name)

    for path in (*(folder / ".env" for folder in folders), Path(setting("env-file") or ".env")):
        variables |= read_dotenv(path)
    assignments = command.take_option("--set-env") or _saved_assignments(variables, settings)
    variables |= {name.strip(): value.strip() for name, _, value in (text.partition("=") for text in assignments)}
    if base := setting("openai-api-base"):
        variables["OPENAI_API_BASE"] = base
    for default, names in _VARIABLES.items():
        upstream = next(filter(None, map(variables.get, names)), default)
        assignments.append(f"{names[0]}={command.proxy_for(upstream)}")
    # Ours displace the user's, so they are repeated: in a variable, since they may hold keys.
    command.environment["AIDER_SET_ENV"] = json.dumps(assignments)


def _saved_assignments(variables: dict[str, str], settings: Json) -> list[str]:
    text = variables.get("AIDER_SET_ENV", "")
    saved = yaml.safe_load(text) if text.startswith("[") else text or settings.get("set-env") or []
    return list(map(str, saved if isinstance(saved, list) else [saved]))
