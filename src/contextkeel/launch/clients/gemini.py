"""Gemini CLI. Its base URL comes from a variable, or from a `.env` file if it trusts the folder."""

import sys
from pathlib import Path

from contextkeel.errors import SettingsError
from contextkeel.jsonio import Json, merged
from contextkeel.launch.clients.usual import GEMINI
from contextkeel.launch.command import Command
from contextkeel.launch.files import read_dotenv, read_json, table, upwards

_SYSTEM_FOLDER = "/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli"
_API_KEY, _VERTEX, _GOOGLE_ACCOUNT = "gemini-api-key", "vertex-ai", "oauth-personal"
_READ_IN_ANY_FOLDER = ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION")


def redirect(command: Command) -> None:
    home, environment = command.folder("GEMINI_CLI_HOME", ""), command.environment
    system_file = Path(environment.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or f"{_SYSTEM_FOLDER}/settings.json")
    defaults_file = environment.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or system_file.with_name("system-defaults.json")
    own, system = (
        merged(read_json(Path(defaults_file)), read_json(home / ".gemini/settings.json")),
        read_json(system_file),
    )

    def choice(is_trusted: bool) -> tuple[str | None, Json]:
        settings = merged(own, read_json(Path(".gemini/settings.json")) if is_trusted else {}, system)
        variables = _dotenv(command, settings, home, is_trusted) | environment
        return table(settings, "security", "auth").get("selectedType"), variables

    is_trusted = _is_trusted(command, merged(own, system), home)
    selected, variables = choice(is_trusted is not False)
    name, upstream = _upstream(selected, variables)
    if is_trusted is None and (name, upstream) != _upstream(*choice(False)):
        raise SettingsError("A file sets Gemini CLI's provider. Run gemini here once, to say if you trust this folder.")
    environment[name] = command.proxy_for(upstream)
    if not selected and name == "GOOGLE_GEMINI_BASE_URL" and variables.get("GEMINI_API_KEY"):
        # Under a base URL it would choose a way of signing in that it then refuses.
        environment.setdefault("GEMINI_CLI_AUTH_OVERRIDE", _API_KEY)


def _upstream(selected: str | None, variables: Json) -> tuple[str, str]:
    """The variable that redirects it, and where it would have gone."""
    by_variable = {"GOOGLE_GENAI_USE_GCA": _GOOGLE_ACCOUNT, "GOOGLE_GENAI_USE_VERTEXAI": _VERTEX}
    kind = selected or next((kind for name, kind in by_variable.items() if variables.get(name) == "true"), _API_KEY)
    if kind == _VERTEX:
        return "GOOGLE_VERTEX_BASE_URL", variables.get("GOOGLE_VERTEX_BASE_URL") or _vertex(variables)
    if kind not in (_API_KEY, "gateway"):
        raise SettingsError(f"launch serves Gemini CLI with a Gemini API key or on Vertex, but not with {kind}.")
    return "GOOGLE_GEMINI_BASE_URL", variables.get("GOOGLE_GEMINI_BASE_URL") or GEMINI


def _vertex(variables: Json) -> str:
    region = variables.get("GOOGLE_CLOUD_LOCATION") or "global"
    if not (region.isascii() and region.replace("-", "").isalnum()):
        raise SettingsError("GOOGLE_CLOUD_LOCATION must name a region, such as us-central1.")
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com"
    is_global = region == "global" or variables.get("GOOGLE_API_KEY")
    return "https://aiplatform.googleapis.com" if is_global else f"https://{region}-aiplatform.googleapis.com"


def _dotenv(command: Command, settings: Json, home: Path, is_trusted: bool) -> Json:
    """It reads only the first that it finds."""
    skips_local = command.has_flag("--ignore-env") or table(settings, "advanced").get("ignoreLocalEnv")
    for folder in (*upwards(), home):
        if is_trusted and (path := folder / ".gemini/.env").is_file():
            return read_dotenv(path)
        if (path := folder / ".env").is_file() and (folder == home or not skips_local):
            return {
                name: value for name, value in read_dotenv(path).items() if is_trusted or name in _READ_IN_ANY_FOLDER
            }
    return {}


def _is_trusted(command: Command, settings: Json, home: Path) -> bool | None:
    """None where the user has not said yet."""
    environment = command.environment
    if environment.get("GEMINI_RESTRICTED_MODE") == "true" or environment.get("GEMINI_CLI_TRUST_WORKSPACE") == "false":
        return False
    is_unasked = table(settings, "security", "folderTrust").get("enabled") is False
    if is_unasked or environment.get("GEMINI_CLI_TRUST_WORKSPACE") == "true" or command.has_flag("--skip-trust"):
        return True
    rules = read_json(Path(environment.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or home / ".gemini/trustedFolders.json"))
    for path in sorted(rules, key=len, reverse=True):
        if (Path(path).parent if rules[path] == "TRUST_PARENT" else Path(path)).resolve() in upwards():
            return rules[path] in ("TRUST_FOLDER", "TRUST_PARENT")
    return None
