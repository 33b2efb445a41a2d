"""OpenAI's and Anthropic's SDKs, which take an HTTP client."""

from dataclasses import replace
from functools import partial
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
    wrapped = client.copy(http_client=_protected(binding, inner), max_retries=0)
    return _signing_for_itself(wrapped) if hasattr(client, "aws_region") else wrapped


def _protected(binding: Binding, inner: Any) -> Any:
    return protected_client(binding, inner, is_async=hasattr(inner, "aclose"))


def _signing_for_itself(client: Any) -> Any:
    """A copy shares its original's HTTP client, yet may have other credentials or another region."""
    if binding := binding_of(client):
        inner = client._client.sender_for(client.base_url)
        client._client = _protected(replace(binding, sign=client._prepare_request), inner)
        client.copy = client.with_options = partial(_copy, client)
    return client


def _copy(client: Any, **changes: Any) -> Any:
    return _signing_for_itself(type(client).copy(client, **changes))
