"""Puts a protected HTTP client under an SDK's client, or hands one to a framework."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from contextkeel.errors import SettingsError
from contextkeel.exchange.routes import check_fallbacks
from contextkeel.profiles.counting import load_vocabulary
from contextkeel.settings import Fallback
from contextkeel.transport.clients import Binding, ProtectedClient, protected_client

C = TypeVar("C")
_OWN_WIRE_FORMAT = {"AnthropicBedrock", "AnthropicVertex"}


def wrap(client: C, binding: Binding, fallbacks: Sequence[Fallback]) -> C:
    sdk_client: Any = client
    sdks = {kind.__module__.partition(".")[0] for kind in type(client).__mro__} & {"openai", "anthropic"}
    if not (sdks and hasattr(client, "_client") and hasattr(client, "copy")):
        raise SettingsError(
            f"wrap takes an OpenAI or Anthropic client, sync or async, not a {type(client).__name__}. "
            "For a framework's model, give it keel.http_client()."
        )
    if {kind.__name__.removeprefix("Async") for kind in type(client).__mro__} & _OWN_WIRE_FORMAT:
        raise SettingsError(
            f"{type(client).__name__} rewrites requests for a cloud's own API, which contextkeel cannot protect. "
            "Use Anthropic, AnthropicAWS, AnthropicBedrockMantle or a gateway that offers /v1/messages."
        )
    check_fallbacks(fallbacks, sdks.pop())
    load_vocabulary()
    inner, retries = sdk_client._client, sdk_client.max_retries
    if isinstance(inner, ProtectedClient):  # two layers would multiply their retries
        binding, retries = _keeping_tenant(binding, inner.binding), retries or inner.binding.other_retries
        inner = inner.sender_for(sdk_client.base_url)
    binding = replace(binding, other_retries=retries, sign=sdk_client._prepare_request)
    protected = protected_client(binding, inner, is_async=hasattr(inner, "aclose"))
    wrapped: C = sdk_client.copy(http_client=protected, max_retries=0)
    return wrapped


def owner_of(client: object) -> object:
    inner = getattr(client, "_client", None)
    return inner.binding.owner if isinstance(inner, ProtectedClient) else None


def http_client(inner: Any, binding: Binding, *, is_async: bool) -> Any:
    load_vocabulary()
    if isinstance(inner, ProtectedClient):
        binding, inner = _keeping_tenant(binding, inner.binding), inner.sender_for()
    return protected_client(binding, inner, is_async=is_async)


def _keeping_tenant(new: Binding, old: Binding) -> Binding:
    tenant = old.tenant if new.tenant is None else new.tenant
    return replace(new, tenant=tenant, unscoped_tenant=new.unscoped_tenant or old.unscoped_tenant)
