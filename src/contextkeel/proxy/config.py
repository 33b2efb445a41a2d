"""The proxy's settings, checked once. They are plain data, so each worker process can be handed a copy."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from contextkeel.errors import SettingsError
from contextkeel.formats import format_at
from contextkeel.settings import TRACE_MAX_BYTES

_HEADER_SAFE = re.compile(r"[!-~]+")
_RANGES = {"port": (0, 65535), "workers": (1, 256), "max_body_bytes": (1024, 2**32)}


@dataclass(frozen=True, kw_only=True)
class ProxyConfig:
    upstream: str = field(repr=False)  # its query may hold a key
    host: str = "127.0.0.1"
    port: int = 8787  # 0 takes any free one
    workers: int = 1
    access_token: str | None = field(default=None, repr=False)
    shadow: bool = False
    max_body_bytes: int = 64 * 2**20
    store: str | None = field(default=None, repr=False)  # None is memory; a URL may hold a password
    trace: str | None = None
    trace_max_bytes: int = TRACE_MAX_BYTES
    keep_alive_s: float = 15
    shutdown_s: float = 30
    defaults: Mapping[str, Any] = field(default_factory=dict, repr=False)  # arguments for `Keel`
    models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)  # all arguments, by pattern

    def __post_init__(self) -> None:
        _check_upstream(self.upstream)
        for name, (least, most) in _RANGES.items():
            if not least <= getattr(self, name) <= most:
                raise SettingsError(f"{name} must be from {least} to {most}, not {getattr(self, name)}")
        for name in ("keep_alive_s", "shutdown_s"):
            if not 0 < getattr(self, name) <= 86_400:
                raise SettingsError(f"{name} must be above 0 and at most 86400 seconds, not {getattr(self, name)}")
        if self.trace is not None and self.shadow:
            raise SettingsError("trace cannot be used with shadow, which sends each request as it came")
        if not self.host:
            raise SettingsError("host must be an address, such as 127.0.0.1")
        if self.access_token is not None and not is_header_safe(self.access_token):
            raise SettingsError("the access token must be printable ASCII without spaces, and not empty")
        if self.access_token is None and not is_loopback(self.host):
            raise SettingsError(
                f"host {self.host} is open to other machines, so it needs an access token: set CONTEXTKEEL_ACCESS_TOKEN"
            )

    def section_for(self, model: str) -> str:
        """The section for `model`: its own, else the longest pattern that matches, else "" for the defaults."""
        if model in self.models:
            return model
        matching = (name for name in self.models if "*" in name and fnmatchcase(model, name.replace("[", "[[]")))
        return max(matching, key=lambda name: len(name.replace("*", "")), default="")

    def keel_arguments(self, model: str) -> dict[str, Any]:
        """All but `store`, those of the trace, `on_event` and `clock`."""
        return dict(self.models.get(self.section_for(model), self.defaults))


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def is_header_safe(secret: str) -> bool:
    return bool(_HEADER_SAFE.fullmatch(secret))


def _check_upstream(url: str) -> None:
    """The messages leave the URL out, since it may hold a key."""
    try:
        parts = urlsplit(url)
        is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_url = False
    if not is_url or not url.isprintable() or " " in url or "#" in url:
        raise SettingsError("upstream must be an http:// or https:// base URL, such as https://api.openai.com/v1")
    if format := format_at("POST", parts.path):
        raise SettingsError(f"upstream must be a base URL: leave {format.endpoint} off its end")
    if parts.username is not None:
        raise SettingsError("upstream must not hold a user name or password: each client sends its own key")
