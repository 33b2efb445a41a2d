"""Reads the clients' own settings. A file that cannot be read stops the launch: a guess could misdirect a key."""

import json
import re
import tomllib
from collections.abc import Callable
from io import StringIO
from pathlib import Path
from typing import Any

import yaml
from dotenv import dotenv_values

from contextkeel.errors import SettingsError
from contextkeel.jsonio import Json

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


def read_json(path: Path) -> Json:
    return _read(path, "JSON", _json_with_comments)


def read_toml(path: Path) -> Json:
    return _read(path, "TOML", tomllib.loads)


def read_yaml(path: Path) -> Json:
    return _read(path, "YAML", lambda text: yaml.safe_load(text) or {})


def read_dotenv(path: Path) -> Json:
    values = _read(path, "a .env file", lambda text: dotenv_values(stream=StringIO(text)))
    return {name: value for name, value in values.items() if value is not None}


def parse_json(text: str, source: str) -> Json:
    return _parse(text, source, "JSON", _json_with_comments)


def table(settings: Json, *path: str) -> Json:
    """Empty where the path leads to none."""
    for name in path:
        settings = inner if isinstance(inner := settings.get(name), dict) else {}
    return settings


def upwards() -> list[Path]:
    """The current folder, and then its parents."""
    return [Path.cwd(), *Path.cwd().parents]


def repository_root() -> Path:
    return next((folder for folder in upwards() if (folder / ".git").exists()), Path.cwd())


def _json_with_comments(text: str) -> Any:
    return json.loads(_STRING_OR_COMMENT.sub(lambda found: found[1] or "", text).strip() or "{}")


def _read(path: Path, language: str, parse: Callable[[str], Any]) -> Json:
    try:
        return _parse(path.read_text(encoding="utf-8-sig", errors="replace"), str(path), language, parse)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return {}
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.") from None


def _parse(text: str, source: str, language: str, parse: Callable[[str], Any]) -> Json:
    try:
        settings = parse(text)
    except (ValueError, yaml.YAMLError):  # the message may quote a key
        settings = None
    if not isinstance(settings, dict):
        raise SettingsError(f"Cannot tell which provider the client uses: {source} does not hold {language} settings.")
    return settings
