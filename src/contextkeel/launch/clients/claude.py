"""Claude Code. The `env` of its settings outranks the environment, and --settings outranks those."""

from pathlib import Path

from contextkeel.errors import SettingsError
from contextkeel.jsonio import Json, merged
from contextkeel.launch.clients.usual import ANTHROPIC
from contextkeel.launch.command import Command
from contextkeel.launch.files import parse_json, read_json, table, upwards

_BASE_URL = "ANTHROPIC_BASE_URL"
_CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
_MANAGED = (Path("/etc/claude-code"), Path("/Library/Application Support/ClaudeCode"))


def redirect(command: Command) -> None:
    given = _given_settings(command)
    from_settings = table(merged(*_saved_settings(command), given), "env")
    variables = command.environment | from_settings
    _check_redirectable(variables)
    upstream = str(variables.get(_BASE_URL) or ANTHROPIC)
    command.environment[_BASE_URL] = url = command.proxy_for(upstream)
    if upstream.rstrip("/") == ANTHROPIC:  # under any other URL, it would stop deferring tools
        command.environment.setdefault("ENABLE_TOOL_SEARCH", "true")
    if _BASE_URL in from_settings:  # only then, since its hint on how to resume will name our short-lived file
        command.take_option("--settings")  # it reads only one, so the user's becomes part of ours
        command.arguments[:0] = ["--settings", command.scratch_file(merged(given, {"env": {_BASE_URL: url}}))]


def _given_settings(command: Command) -> Json:
    given = command.option("--settings") or "{}"
    if given.lstrip().startswith("{"):
        return parse_json(given, "--settings")
    if not Path(given).exists():
        raise SettingsError(f"--settings names {given}, which does not exist.")
    return read_json(Path(given))


def _saved_settings(command: Command) -> list[Json]:
    state = read_json(command.folder("CLAUDE_CONFIG_DIR", "") / ".claude.json")
    files = {
        "user": command.folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json",
        "project": Path.cwd() / ".claude/settings.json",
        "local": Path.cwd() / ".claude/settings.local.json",
    }
    chosen = command.option("--setting-sources")
    layers = {path: read_json(path) for source, path in files.items() if chosen is None or source in chosen}
    is_trusted = command.has_flag("-p", "--print") or any(
        table(state, "projects", str(folder)).get("hasTrustDialogAccepted") for folder in upwards()
    )
    for path, settings in layers.items():
        if not is_trusted and path != files["user"] and _BASE_URL in table(settings, "env"):
            raise SettingsError(f"{path} sets {_BASE_URL}. Run claude here once, to say whether you trust this folder.")
    return [{"env": table(state, "env")}, *layers.values()]


def _check_redirectable(variables: Json) -> None:
    for folder in _MANAGED:
        for path in (folder / "managed-settings.json", *folder.glob("managed-settings.d/*.json")):
            if _BASE_URL in table(read_json(path), "env"):
                raise SettingsError(f"{path} fixes {_BASE_URL}, so Claude Code cannot be put behind the proxy.")
    for name in _CLOUDS:
        if str(variables.get(name, "")).lower() in ("1", "true", "yes", "on"):
            raise SettingsError(f"{name} is set, but launch serves Claude Code only by way of {_BASE_URL}.")
