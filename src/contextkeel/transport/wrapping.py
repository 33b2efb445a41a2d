"""Finds the way in for an SDK's client, or hands a protected HTTP client to a framework."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from contextkeel.errors import SettingsError
from contextkeel.exchange.routes import check_fallbacks
from contextkeel.profiles.counting import load_vocabulary
from contextkeel.settings import Fallback
from contextkeel.transport.binding import Binding
from contextkeel.transport.clients import ProtectedClient, protected_client

C = TypeVar("C")


class WayIn(Protocol):
    """A module in `sdks`."""

    def takes(self, client: object) -> bool: ...

    def binding_of(self, client: Any) -> Binding | None:
        """None for a client that is not wrapped."""

    def wrap(self, client: Any, binding: Binding) -> Any:
        """A copy. An earlier wrapping is replaced, since two layers would multiply their retries."""


class _Sdk(NamedTuple):
    package: str
    way_in: str
    provider: str  # as its formats name it
    title: str
    class_name: str = ""  # where only some of the package's clients are meant


_SDKS = (
    _Sdk("openai", "stainless", "openai", "OpenAI"),
    _Sdk("anthropic", "stainless", "aws.bedrock", "AnthropicBedrock", "AnthropicBedrock"),
    _Sdk("anthropic", "stainless", "gcp.vertex_ai", "AnthropicVertex", "AnthropicVertex"),
    _Sdk("anthropic", "stainless", "anthropic", "Anthropic"),
    _Sdk("botocore", "boto", "aws.bedrock", "boto3's bedrock-runtime"),
    _Sdk("google.genai", "genai", "gcp.gen_ai", "google-genai"),
    _Sdk("ollama", "ollama", "ollama", "Ollama"),
)


def wrap(client: C, binding: Binding, fallbacks: Sequence[Fallback]) -> C:
    if not (found := _way_in_for(client)):
        *others, last = (sdk.title for sdk in _SDKS)
        raise SettingsError(
            f"wrap takes a client of {', '.join(others)} or {last}, not a {type(client).__name__}. "
            "For a framework's model, give it keel.http_client()."
        )
    way_in, provider = found
    check_fallbacks(fallbacks, provider)
    load_vocabulary()
    wrapped: C = way_in.wrap(client, binding.in_place_of(way_in.binding_of(client)))
    return wrapped


def owner_of(client: object) -> object:
    binding = found[0].binding_of(client) if (found := _way_in_for(client)) else None
    return binding and binding.owner


def http_client(inner: Any, binding: Binding, *, is_async: bool) -> Any:
    load_vocabulary()
    if isinstance(inner, ProtectedClient):
        binding, inner = binding.in_place_of(inner.binding), inner.sender_for()
    return protected_client(binding, inner, is_async=is_async)


def _way_in_for(client: object) -> tuple[WayIn, str] | None:
    for sdk in _SDKS:
        kinds = [kind for kind in type(client).__mro__ if f"{kind.__module__}.".startswith(f"{sdk.package}.")]
        if any(kind.__name__.endswith(sdk.class_name) for kind in kinds):
            way_in = cast(WayIn, import_module(f"contextkeel.transport.sdks.{sdk.way_in}"))
            return (way_in, sdk.provider) if way_in.takes(client) else None
    return None
