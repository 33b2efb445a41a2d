"""Whose a request is."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from contextkeel.errors import SettingsError

# Innermost last. Each holds its tenant, or nothing once it has been left from another context.
_scopes: ContextVar[tuple[list[str], ...]] = ContextVar("contextkeel_scopes", default=())


@contextmanager
def scope(tenant: str) -> Iterator[None]:
    held = [checked(tenant)]
    token = _scopes.set((*_scopes.get(), held))
    try:
        yield
    finally:
        try:
            _scopes.reset(token)
        except ValueError:  # a generator was resumed elsewhere
            held.clear()


def in_scope(default: str = "") -> str:
    return next((tenant for held in reversed(_scopes.get()) for tenant in held), default)


def checked(tenant: object) -> str:
    if not isinstance(tenant, str):
        raise SettingsError(f"tenant must be text, not {type(tenant).__name__}")
    return tenant
