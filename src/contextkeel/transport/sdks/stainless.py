"""OpenAI's and Anthropic's SDKs, which take an HTTP client."""

from dataclasses import replace
from typing import Any

from contextkeel.transport.binding import Binding
from contextkeel.transport.clients import ProtectedClient, protected_client


def takes(client: object) -> bool:
    return hasattr(client, "_client") and hasattr(client, "copy")


def binding_of(client: Any) -> Binding | None:
    return client._client.binding if isinstance(client._client, ProtectedClient) else None


def wrap(client: Any, binding: Binding) -> Any:
    inner, retries = client._client, client.max_retries
    if isinstance(inner, ProtectedClient):
        inner, retries = inner.sender_for(client.base_url), retries or inner.binding.other_retries
    binding = replace(binding, other_retries=retries, sign=client._prepare_request)
    return client.copy(http_client=protected_client(binding, inner, is_async=hasattr(inner, "aclose")), max_retries=0)
