"""What a user can set, checked once at set-up."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from hashlib import sha256
from types import CellType
from typing import Any

from contextkeel.errors import SettingsError
from contextkeel.jsonio import Json

PIN_MARK = "keel_pin"
TRACE_MAX_BYTES = 256 * 2**20


def _check_count(name: str, value: object, *, optional: bool = True) -> None:
    if not (value is None and optional) and (type(value) is not int or value < 1):
        raise SettingsError(f"{name} must be a whole number above 0, not {value!r}")


def _check_seconds(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
        raise SettingsError(f"{name} must be a number of seconds above 0, not {value!r}")


def _check_type(name: str, value: object, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise SettingsError(f"{name} must be {wanted}, not {type(value).__name__}")


def _check_words(name: str, value: object) -> None:
    if not isinstance(value, list | tuple | set | frozenset) or not all(isinstance(v, str) and v for v in value):
        raise SettingsError(f"{name} must be a list of non-empty strings, not {value!r}")


def _check_function(name: str, value: object) -> None:
    if value is not None and (not callable(value) or inspect.iscoroutinefunction(value)):
        raise SettingsError(f"{name} must be a plain (not async) function, not {value!r}")


@dataclass(frozen=True, kw_only=True)
class Pin:
    """Rules for the steps that a cut keeps word for word. `when` is given each message."""

    tools: Sequence[str] = ()
    keywords: Sequence[str] = ()
    when: Callable[[Json], object] | None = None

    def __post_init__(self) -> None:
        _check_words("pin.tools", self.tools)
        _check_words("pin.keywords", self.keywords)
        _check_function("pin.when", self.when)

    @staticmethod
    def mark(message: Mapping[str, Any]) -> Any:
        """A copy of `message` that every view holds word for word. The mark never reaches the provider."""
        return {**message, PIN_MARK: True}


@dataclass(frozen=True, kw_only=True)
class Shorten:
    """How one tool's results are shortened from the first send: `function`, then `fields`, then `max_tokens`."""

    max_tokens: int | None = None
    fields: Sequence[str] = ()
    function: Callable[[str], str] | None = None

    def __post_init__(self) -> None:
        _check_count("results.max_tokens", self.max_tokens)
        _check_words("results.fields", self.fields)
        _check_function("results.function", self.function)


@dataclass(frozen=True, kw_only=True)
class Notes:
    """How notes are asked for. `window` is the summariser's own, where it differs from the conversation's."""

    prompt: str | None = None
    max_tokens: int | None = None
    window: int | None = None
    timeout_s: float = 90

    def __post_init__(self) -> None:
        _check_type("notes.prompt", self.prompt, str | None, "text")
        _check_count("notes.max_tokens", self.max_tokens)
        _check_count("notes.window", self.window)
        _check_seconds("notes.timeout_s", self.timeout_s)


@dataclass(frozen=True, kw_only=True)
class Retry:
    """One budget of attempts and time for a request."""

    attempts: int = 6
    deadline_s: float = 900
    first_token_s: float = 600
    stall_s: float = 300
    buffered: bool = False  # hold a stream back until it is whole, so that any failure is retried unseen

    def __post_init__(self) -> None:
        _check_count("retry.attempts", self.attempts, optional=False)
        for name in ("deadline_s", "first_token_s", "stall_s"):
            _check_seconds(f"retry.{name}", getattr(self, name))


@dataclass(frozen=True)
class Fallback:
    """A model to step down to. It inherits the primary's key only on the same origin."""

    model: str
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    window: int | None = None

    def __post_init__(self) -> None:
        _check_type("fallbacks.model", self.model, str, "a model's name")
        _check_type("fallbacks.base_url", self.base_url, str | None, "a URL")
        _check_type("fallbacks.api_key", self.api_key, str | None, "text")
        _check_count("fallbacks.window", self.window)


@dataclass(frozen=True, kw_only=True)
class Settings:
    window: int | None = None
    budget: int | None = None
    max_rounds: int | None = None
    keep_rounds: int | None = None
    strategy: Any = "record"
    pin: Pin | None = None
    results: Mapping[str, Shorten | Callable[[str], str]] = field(default_factory=dict)
    summarizer: str | Callable[[str], str] | None = "same"
    notes: Notes = Notes()
    retry: Retry = Retry()
    recall: bool = True
    short_system: str | None = None
    fallbacks: Sequence[Fallback] = ()

    def __post_init__(self) -> None:
        for name in ("window", "budget", "max_rounds", "keep_rounds"):
            _check_count(name, getattr(self, name))
        if self.window and self.budget and self.budget > self.window:
            raise SettingsError(f"budget ({self.budget}) is above window ({self.window})")
        if self.max_rounds and self.keep_rounds and self.keep_rounds > self.max_rounds:
            raise SettingsError(f"keep_rounds ({self.keep_rounds}) is above max_rounds ({self.max_rounds})")
        _check_type("pin", self.pin, Pin | None, "a Pin")
        _check_type("results", self.results, Mapping, "a dict from a tool's name to a Shorten")
        for name, rule in self.results.items():
            if not isinstance(rule, Shorten) and not callable(rule):
                raise SettingsError(f"results[{name!r}] must be a Shorten or a function, not {rule!r}")
        if not isinstance(self.summarizer, str):
            _check_function("summarizer", self.summarizer)
        _check_type("notes", self.notes, Notes, "a Notes")
        _check_type("recall", self.recall, bool, "True or False")
        _check_type("retry", self.retry, Retry, "a Retry")
        _check_type("short_system", self.short_system, str | None, "text")
        _check_type("fallbacks", self.fallbacks, list | tuple, "a list of Fallback")
        for fallback in self.fallbacks:
            _check_type("each of fallbacks", fallback, Fallback, "a Fallback")

    def cut_fingerprint(self) -> str:
        """The settings that shape a cut, in a form that is the same in every process."""
        shaping = self.max_rounds, self.keep_rounds, self.strategy, self.pin, self.results, self.summarizer, self.notes
        words = _captured_words(self.pin and self.pin.when)
        return sha256(ascii(_stable((*shaping, words))).encode()).hexdigest()


def _captured_words(function: object) -> list[str]:
    """What tells apart two rules from one factory. Other captured values may be changing state."""
    cells = [cell for cell in getattr(function, "__closure__", None) or () if cell != CellType()]  # not yet set
    return [cell.cell_contents for cell in cells if isinstance(cell.cell_contents, str)]


def _stable(value: Any, depth: int = 0) -> object:
    """Functions and objects by name and content, never by address."""
    if value is None or isinstance(value, str | int | float):
        return value
    if code := getattr(value, "__code__", None):
        return value.__qualname__, code.co_code, code.co_names, [c for c in code.co_consts if isinstance(c, str | int)]
    if depth > 4:
        return None
    if isinstance(value, Mapping):
        return sorted((str(key), ascii(_stable(item, depth + 1))) for key, item in value.items())
    if isinstance(value, list | tuple):
        return [_stable(item, depth + 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    # Other objects may hold keys or changing state, so only a dataclass counts by its fields.
    has_fields = is_dataclass(value) and hasattr(value, "__dict__")
    return type(value).__qualname__, _stable(vars(value), depth) if has_fields else None
