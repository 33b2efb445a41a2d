"""Finds a model's window in a server's own metadata. This module says where to look and reads the answers."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from contextkeel.jsonio import Json

_OLLAMA_PAGE, _LM_STUDIO_PAGE, _LLAMA_CPP_PAGE = "/api/ps", "/api/v1/models", "/props"
_OLLAMA_PORT = 11434
_FIRST_OLLAMA_THAT_CAN_REFUSE = (0, 12, 6)
_NAME_FIELDS = ("id", "name", "model", "key")
# The window as loaded comes before the most that the model could take.
_WINDOW_PATHS = (
    ("loaded_instances", 0, "config", "context_length"),
    ("meta", "n_ctx"),
    ("max_model_len",),
    ("max_input_tokens",),
    ("inputTokenLimit",),
    ("token_limits", "context_window"),
    ("context_window",),
    ("context_length",),
    ("max_context_length",),
)


def metadata_urls(base_url: str) -> Iterator[str]:
    url = urlsplit(base_url)
    if url.hostname == "api.openai.com" or "/deployments/" in url.path or (url.hostname or "").endswith(".azure.com"):
        return  # known to state no window
    yield f"{base_url}/models"
    if _is_self_hosted(base_url):
        yield base_url.removesuffix("/v1") + _LLAMA_CPP_PAGE


def truncator_urls(base_url: str) -> list[str]:
    """The pages of the servers that drop input without a word."""
    pages = (_OLLAMA_PAGE, _LM_STUDIO_PAGE) if _is_self_hosted(base_url) else ()
    return [base_url.removesuffix("/v1") + page for page in pages]


def loaded_models_url(base_url: str) -> str:
    return base_url + _OLLAMA_PAGE


def version_url(base_url: str) -> str:
    return base_url + "/api/version"


def can_refuse(version_page: object) -> bool:
    stated = version_page.get("version") if isinstance(version_page, dict) else None
    return tuple(map(int, re.findall(r"\d{1,9}", str(stated))[:3])) >= _FIRST_OLLAMA_THAT_CAN_REFUSE


def _is_self_hosted(base_url: str) -> bool:
    url = urlsplit(base_url)
    return url.path in ("", "/v1") and (url.scheme == "http" or bool(url.port))


def is_ollamas_address(base_url: str) -> bool:
    return urlsplit(base_url).port == _OLLAMA_PORT


def is_a_truncators_page(url: str, page: object) -> bool:
    return (
        url.endswith((_OLLAMA_PAGE, _LM_STUDIO_PAGE))
        and isinstance(page, dict)
        and isinstance(page.get("models"), list)
    )


def stated_window(page: object, model: str) -> int | None:
    if window := _at(page, ("default_generation_settings", "n_ctx")):
        return window
    entries = [entry for entry in _listed(page) if isinstance(entry, dict)]
    named = [entry for entry in entries if _is_named(entry, model)]
    if not named and len(entries) == 1:  # llama.cpp serves its one model under any name
        return _at(entries[0], ("meta", "n_ctx"))
    return next(filter(None, (_at(entry, path) for entry in named for path in _WINDOW_PATHS)), None)


def _listed(page: object) -> list[object]:
    listed = (page.get("data") or page.get("models")) if isinstance(page, dict) else page
    return listed if isinstance(listed, list) else []


def _is_named(entry: Json, model: str) -> bool:
    return any(entry.get(field) in (model, f"{model}:latest", f"models/{model}") for field in _NAME_FIELDS)


def _at(value: Any, path: tuple[str | int, ...]) -> int | None:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value if type(value) is int and value >= 256 else None
