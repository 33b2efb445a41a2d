"""Puts a protected HTTP client under an SDK's client, or hands one to a framework."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from contextkeel.effects import Steps
from contextkeel.errors import SettingsError
from contextkeel.exchange.request import ClientRequest
from contextkeel.exchange.routes import check_fallbacks
from contextkeel.profiles.counting import load_vocabulary
from contextkeel.settings import Fallback
from contextkeel.transport.clients import Binding, ProtectedClient, protected_client

C = TypeVar("C")
_OWN_WIRE_FORMAT = {"AnthropicBedrock", "AnthropicVertex"}
Exchange = Callable[[ClientRequest], Steps[None]]


def wrap(
    client: C, exchange: Exchange, tenant: Callable[[], str], *, owner: object, fallbacks: Sequence[Fallback]
) -> C:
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
        inner, retries = inner.binding.inner, retries or inner.binding.other_retries
    sign = sdk_client._prepare_request
    binding = Binding(exchange=exchange, tenant=tenant, inner=inner, other_retries=retries, owner=owner, sign=sign)
    wrapped: C = sdk_client.copy(http_client=protected_client(binding), max_retries=0)
    return wrapped


def owner_of(client: object) -> object:
    inner = getattr(client, "_client", None)
    return inner.binding.owner if isinstance(inner, ProtectedClient) else None


def http_client(inner: Any, exchange: Exchange, tenant: Callable[[], str], *, is_async: bool) -> Any:
    import httpx2

    if inner is not None and hasattr(inner, "aclose") != is_async:
        raise SettingsError("http_client takes a sync client, and async_http_client an async one")
    load_vocabulary()
    sender = inner.binding.inner if isinstance(inner, ProtectedClient) else inner
    if sender is None:  # with the SDKs' own defaults
        timeout, limits = (
            httpx2.Timeout(600, connect=5),
            httpx2.Limits(max_connections=1000, max_keepalive_connections=100),
        )
        sender = (httpx2.AsyncClient if is_async else httpx2.Client)(timeout=timeout, limits=limits)
    return protected_client(Binding(exchange=exchange, tenant=tenant, inner=sender, owns_inner=inner is None))
