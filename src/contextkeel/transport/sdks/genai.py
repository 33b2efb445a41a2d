"""Google's SDK. Its clients cannot be copied, and close their connections when they are collected.

So a wrapped client gets connections of its own, made as the original's were, and shares its settings and credentials.
"""

import asyncio
from functools import partial
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from contextkeel.errors import SettingsError
from contextkeel.formats import format_at
from contextkeel.transport.binding import Binding
from contextkeel.transport.clients import ProtectedClient, library_of, mixed, protected_client


def takes(client: object) -> bool:
    """A `Client`, or its `aio`."""
    return hasattr(client, "_api_client") and hasattr(client, "models")


def binding_of(client: Any) -> Binding | None:
    sender = client._api_client._httpx_client
    return sender.binding if isinstance(sender, ProtectedClient) else None


def wrap(client: Any, binding: Binding) -> Any:
    api, wrapped = _protected_copy(client._api_client, binding), object.__new__(type(client))
    vars(wrapped).update(vars(client), _api_client=api)
    sdk_class: Any = next(kind for kind in type(client).__mro__ if kind.__module__.startswith("google.genai"))
    if hasattr(client, "aio"):
        wrapped._get_api_client = lambda **_: api
        sdk_class.__init__(wrapped, debug_config=client._debug_config)
    else:
        sdk_class.__init__(wrapped, api)
    api.client = wrapped  # or `keel.wrap(client).chats.create(...)` would be closed at once
    return wrapped


def _protected_copy(api: Any, binding: Binding) -> Any:
    options = api._http_options
    if getattr(options, "aiohttp_client", None):
        raise SettingsError(
            "contextkeel cannot send through an aiohttp session. Give HttpOptions an httpx_async_client in its place."
        )
    settings, async_settings = _sender_settings(api)
    sync_library, async_library = (
        library_of(api._httpx_client),
        library_of(api._async_httpx_client or api._httpx_client),
    )
    state = {
        **vars(api),
        "_http_options": options.model_copy(update={"headers": dict(options.headers or {})}),
        "_httpx_client": _protected(binding, options.httpx_client, sync_library, settings, is_async=False),
        "_async_httpx_client": _protected(
            binding, options.httpx_async_client, async_library, async_settings, is_async=True
        ),
        "_authorized_session": None,
        "_aiohttp_session": None,
        "_aiohttp_sessions": {},
    }
    kind: Any = type(api)
    copy: Any = object.__new__(kind if issubclass(kind, _Protected) else mixed(_Protected, kind))
    vars(copy).update(state)
    return copy


def _sender_settings(api: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    options = api._http_options
    if options.httpx_client and options.httpx_async_client:
        return {}, {}
    # Versions that can give Vertex a client certificate must be told that it is Vertex.
    for_vertex = {"vertexai": bool(api.vertexai)} if hasattr(api, "_httpx_use_mtls_endpoint") else {}
    settings, async_settings = api._ensure_httpx_ssl_ctx(options, **for_vertex)
    aiohttps_name_for_verify = (options.async_client_args or {}).get("ssl")
    async_settings.pop("ssl", None)
    return settings, async_settings | ({} if aiohttps_name_for_verify is None else {"verify": aiohttps_name_for_verify})


def _protected(
    binding: Binding, users_own: Any, library: ModuleType, settings: dict[str, Any], *, is_async: bool
) -> Any:
    if users_own:
        sender = users_own.sender_for() if isinstance(users_own, ProtectedClient) else users_own
        return protected_client(binding, sender, is_async=is_async)
    kind = mixed(_PoolForEachLoop, library.AsyncClient) if is_async else library.Client
    return protected_client(
        binding, kind(**{"follow_redirects": True, **settings}), is_async=is_async, closes_inner=True
    )


class _PoolForEachLoop:
    """Google's frameworks start a new event loop for each call, and a connection dies with its loop."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._new_pool = partial(library_of(self).AsyncClient, **settings)
        self._pools: dict[asyncio.AbstractEventLoop, Any] = {}

    def _transport_for_url(self, url: Any) -> Any:
        if (pool := self._pools.get(loop := asyncio.get_running_loop())) is None:
            for ended in [each for each in list(self._pools) if each.is_closed()]:
                self._pools.pop(ended, None)
            pool = self._pools[loop] = self._new_pool()
        return pool._transport_for_url(url)

    async def aclose(self) -> None:
        if pool := self._pools.pop(asyncio.get_running_loop(), None):
            await pool.aclose()
        await super().aclose()  # type: ignore[misc]


class _Protected:
    """Sends everything through our two clients, and leaves the retries for a model's reply to them."""

    def _use_aiohttp(self) -> bool:
        return False

    _use_google_auth_sync = _use_google_auth_async = _use_aiohttp

    def _websocket_base_url(self: Any, *arguments: Any) -> Any:
        self._httpx_client.binding.unprotected.warn("to the Live API", "It keeps its history on the server.")
        return super()._websocket_base_url(*arguments)  # type: ignore[misc]

    def _request(self: Any, http_request: Any, http_options: Any = None, stream: bool = False) -> Any:
        if _asks_for_reply(http_request):
            return self._request_once(http_request, stream)
        return super()._request(http_request, http_options, stream)  # type: ignore[misc]

    async def _async_request(self: Any, http_request: Any, http_options: Any = None, stream: bool = False) -> Any:
        if _asks_for_reply(http_request):
            return await self._async_request_once(http_request, stream)
        return await super()._async_request(http_request, http_options, stream)  # type: ignore[misc]


def _asks_for_reply(request: Any) -> bool:
    return format_at(request.method.upper(), urlsplit(request.url).path) is not None
