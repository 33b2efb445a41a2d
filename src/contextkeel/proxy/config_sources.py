"""Settings from a TOML file and from the environment, each as a checked table."""

import io
import json
import os
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from contextkeel.errors import SettingsError
from contextkeel.proxy.config_keys import KEYS, Table, check_table, converted, nearest, plain_keys

_PREFIX = "CONTEXTKEEL_"
CONFIG_VARIABLE = f"{_PREFIX}CONFIG"
IN_MEMORY = ("memory", ":memory:")
_MAX_FILE_BYTES = 2**20


def from_file(name: str | Path) -> Table:
    path = Path(os.path.expanduser(name))
    try:
        table = _parsed(_text(path))
        check_table(table)
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}") from None
    if _is_relative_path(store := table.get("store", "")):
        table["store"] = str(path.absolute().parent / store)
    if (trace := table.get("trace", "")).strip():
        table["trace"] = str(path.absolute().parent / os.path.expanduser(trace))
    return table


def _is_relative_path(store: str) -> bool:
    # Anything like a URL, mistyped or not, is left for the store to judge.
    return bool(store.strip()) and store not in IN_MEMORY and not re.search("^~|:|//", store)


def _text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            data = stream.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise SettingsError("larger than 1 MB, the limit for a settings file")
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except OSError as error:
        raise SettingsError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise SettingsError(f"line {line} is not UTF-8. Save the file as UTF-8.") from None


def _parsed(text: str) -> Table:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise SettingsError("not valid TOML: nested too deeply") from None
    except ValueError as error:
        raise SettingsError(f"not valid TOML: {error}{_likely_cause(text, str(error))}") from None


def _likely_cause(text: str, error: str) -> str:
    """Names what the eye passes over. The line itself is not quoted, since it may hold a secret."""
    place = re.search(r"line (\d+), column (\d+)", error)
    rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :] if place else ""
    if not rest[:1].isascii():
        return f". The character there is {unicodedata.name(rest[0], ascii(rest[0]))}: type the plain one."
    if rest.startswith("```"):
        return ". Remove the Markdown fence."
    if "\\" in error or "hex value" in error:
        return ". Put text with backslashes in 'single quotes'."
    return ". Text needs quotes; true and false are in lower case." if error.startswith("Invalid value") else ""


def from_environment(environment: Mapping[str, str]) -> Table:
    """CONTEXTKEEL_BUDGET sets `budget`, and CONTEXTKEEL_RETRY_ATTEMPTS sets `retry.attempts`."""
    known = {_PREFIX + "_".join(path).upper(): (path, kind) for path, kind in plain_keys()}
    table: Table = {}
    for variable in (name for name in environment if name.startswith(_PREFIX) and name != CONFIG_VARIABLE):
        if variable not in known:
            _refuse_misspelling(variable, [*known, CONFIG_VARIABLE])
            continue
        (*sections, name), kind = known[variable]
        text = environment[variable].strip()
        if name == "port" and text.startswith("tcp://"):  # Kubernetes sets this for a service named contextkeel
            continue
        if text or name == "access_token":  # a secret that failed to arrive must not leave the door open
            value = [word.strip() for word in text.split(",")] if kind == list[str] else text
            section = table.setdefault(sections[0], {}) if sections else table
            section[name] = converted(variable, value, kind, from_text=True)
    return table


def _refuse_misspelling(variable: str, known: list[str]) -> None:
    """Other names are let be: they may hold a fallback's key, or come from an orchestrator."""
    if (section := variable.removeprefix(_PREFIX).lower()) in KEYS:
        raise SettingsError(f"{variable} is not a setting. Put the {section} section in the file given by --config.")
    if near := nearest(variable.removeprefix(_PREFIX), (name.removeprefix(_PREFIX) for name in known), cutoff=0.75):
        raise SettingsError(f"{variable} is not a setting. Did you mean {_PREFIX}{near}?")
