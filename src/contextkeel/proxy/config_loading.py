"""From flags, the environment and a file, in that order of rank, to a `ProxyConfig`."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from contextkeel.errors import SettingsError
from contextkeel.jsonio import merged
from contextkeel.keel import Keel
from contextkeel.proxy.config import ProxyConfig, is_header_safe
from contextkeel.proxy.config_keys import KEEL_KEYS, SERVER_KEYS, Table, dotted
from contextkeel.proxy.config_sources import CONFIG_VARIABLE, IN_MEMORY, from_environment, from_file
from contextkeel.settings import Fallback, Notes, Pin, Retry, Shorten
from contextkeel.stores import default_store_path

_SECTIONS = {"pin": Pin, "notes": Notes, "retry": Retry}
_NO_SUMMARIZER = ("none", "false", "off", "no", "null", "0", "")


def load_config(
    flags: Table, environment: Mapping[str, str], file: Path | None = None, *, no_summary: bool = False
) -> ProxyConfig:
    """A model's section outranks all three, being the most specific. Only `no_summary` outranks that."""
    source = file or environment.get(CONFIG_VARIABLE)
    table = merged(from_file(source) if source else {}, from_environment(environment), flags)
    if "upstream" not in table:
        raise SettingsError("Give --upstream URL, the base URL that the client used before.")
    server = {name: value for name, value in table.items() if name in SERVER_KEYS}
    shared = {name: value for name, value in table.items() if name in KEEL_KEYS}
    forced = {"summarizer": False} if no_summary else {}
    defaults, models = _keel_arguments(shared | forced, environment), {}
    for name, section in table.get("models", {}).items():
        with _blamed_on(f"[{dotted('models', name)}]"):
            models[name] = _keel_arguments(merged(shared, section) | forced, environment)
    server["store"] = _store(server.get("store"))
    Keel(**{name: server[name] for name in ("trace", "trace_max_bytes") if name in server})  # to check them now
    return ProxyConfig(**server, defaults=defaults, models=models)


@contextmanager
def _blamed_on(section: str) -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        raise SettingsError(f"in {section}: {error}") from None


def _store(location: str | None) -> str | None:
    if location is None:
        return str(default_store_path())
    if re.search(r"[\x00-\x1f]", location):
        raise SettingsError("store holds a control character. In TOML, put a path with backslashes in 'single quotes'.")
    return None if location in IN_MEMORY else location


def _keel_arguments(table: Table, environment: Mapping[str, str]) -> Table:
    arguments = table | {name: build(**table[name]) for name, build in _SECTIONS.items() if name in table}
    if "summarizer" in table:
        arguments["summarizer"] = _summarizer(table["summarizer"])
    if "results" in table:
        arguments["results"] = {tool: _shorten(tool, rule) for tool, rule in table["results"].items()}
    if "fallbacks" in table:
        arguments["fallbacks"] = [_fallback(fallback, environment) for fallback in table["fallbacks"]]
    Keel(**arguments)  # a mistake must show at start-up, not at the model's first request
    return arguments


def _summarizer(value: str | bool) -> str | None:
    word = str(value).lower()
    return None if word in _NO_SUMMARIZER else "same" if word in ("same", "true") else str(value)


def _shorten(tool: str, rule: Table) -> Shorten:
    with _blamed_on(f"[{dotted('results', tool)}]"):
        return Shorten(**rule)


def _fallback(table: Table, environment: Mapping[str, str]) -> Fallback:
    if not table.get("model"):
        raise SettingsError("each of fallbacks needs a model")
    given = dict(table)
    with _blamed_on(f"fallback {table['model']!r}"):
        if "api_key_env" in given:
            if "api_key" in given:
                raise SettingsError("give api_key_env or api_key, not both")
            given["api_key"] = _key_from(given.pop("api_key_env"), environment)
        if "api_key" in given and not is_header_safe(given["api_key"]):
            raise SettingsError("the key must be printable ASCII without spaces, and not empty")
        return Fallback(**given)


def _key_from(variable: str, environment: Mapping[str, str]) -> str:
    if key := environment.get(variable, "").strip():
        return key
    if re.fullmatch(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+", variable):  # anything else may be the key itself
        raise SettingsError(f"api_key_env names {variable}, which is not set")
    raise SettingsError("api_key_env must be the name of an environment variable that is set, such as SPARE_API_KEY")
