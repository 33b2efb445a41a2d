"""Any other command, by the variables that the official SDKs, LangChain and LiteLLM read."""

from pathlib import Path

from dotenv import find_dotenv

from contextkeel.errors import SettingsError
from contextkeel.launch.command import Command
from contextkeel.launch.files import read_dotenv

OPENAI = "https://api.openai.com/v1"
ANTHROPIC = "https://api.anthropic.com"
GEMINI = "https://generativelanguage.googleapis.com"
_VARIABLES = {
    OPENAI: ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    ANTHROPIC: ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"),
    GEMINI: ("GOOGLE_GEMINI_BASE_URL",),
}


def redirect(command: Command) -> None:
    for default, names in _VARIABLES.items():
        # Where one name is set, another must stay unset, or it could outrank the first.
        urls = {name: url for name in names if (url := command.environment.get(name))}
        if not urls:
            _check_not_in_dotenv(names)
            urls = dict.fromkeys(names, default)
        command.environment |= {name: command.proxy_for(url) for name, url in urls.items()}


def _check_not_in_dotenv(names: tuple[str, ...]) -> None:
    """Our variable would outrank the file's, and so send the file's key to the default host."""
    path = find_dotenv(usecwd=True)
    for name in names:
        if path and read_dotenv(Path(path)).get(name):
            raise SettingsError(f"{path} sets {name}, but the command may not read that file. Export {name} first.")
