"""Ollama's SDK, which keeps an httpx client of its own making."""

from copy import copy
from typing import Any

from contextkeel.transport.binding import Binding
from contextkeel.transport.clients import ProtectedClient, protected_client


def takes(client: object) -> bool:
    return hasattr(client, "_client") and hasattr(client, "chat")


def binding_of(client: Any) -> Binding | None:
    return client._client.binding if isinstance(client._client, ProtectedClient) else None


def wrap(client: Any, binding: Binding) -> Any:
    inner = client._client.sender_for() if binding_of(client) else client._client
    wrapped = copy(client)
    wrapped._client = protected_client(binding, inner, is_async=hasattr(inner, "aclose"))
    wrapped._client.headers = inner.headers  # the SDK looks there for its key
    return wrapped
