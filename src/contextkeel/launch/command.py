"""How a client is about to be started. Each client's `redirect` edits this, and nothing else."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from contextkeel.errors import KeelError
from contextkeel.jsonio import Json

_ANSWER_S = 120


@dataclass
class Command:
    program: str
    arguments: list[str]
    environment: dict[str, str]
    scratch: Path  # private, and deleted when the client ends
    proxy_for: Callable[[str], str]  # from a base URL to that of a proxy in front of it

    def has_flag(self, *names: str) -> bool:
        return any(word in names for word in self.arguments[: self._options_end()])

    def option(self, *names: str) -> str | None:
        """Its last value."""
        values, _ = self._split(names)
        return values[-1] if values else None

    def take_option(self, *names: str) -> list[str]:
        """Removes an option from the arguments, and gives all its values."""
        values, self.arguments = self._split(names)
        return values

    def folder(self, variable: str, under_home: str) -> Path:
        return Path(self.environment.get(variable) or Path.home() / under_home).expanduser()

    def scratch_file(self, content: Json) -> str:
        """For settings, which other users could read on a command line."""
        path = self.scratch / "settings.json"
        path.write_text(json.dumps(content), encoding="utf-8")
        return str(path)

    def ask(self, *arguments: str, folder: str | None = None) -> subprocess.CompletedProcess[str]:
        """Runs the client off the screen, for what it alone knows."""
        try:
            return subprocess.run(
                [self.program, *arguments],
                env=self.environment,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_ANSWER_S,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise KeelError(f"Cannot ask {self.program} for its settings: {error}") from None

    def _options_end(self) -> int:
        return self.arguments.index("--") if "--" in self.arguments else len(self.arguments)

    def _split(self, names: tuple[str, ...]) -> tuple[list[str], list[str]]:
        end, values, others = self._options_end(), [], []
        words = iter(self.arguments[:end])
        for word in words:
            if word in names and (value := next(words, None)) is not None:
                values.append(value)
            elif "=" in word and word.partition("=")[0] in names:
                values.append(word.partition("=")[2])
            elif len(word) > 2 and word[:2] in names:  # as in -cKEY=VALUE
                values.append(word[2:])
            else:
                others.append(word)
        return values, others + self.arguments[end:]
