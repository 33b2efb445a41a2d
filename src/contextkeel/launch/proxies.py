"""One proxy for each upstream, on a port of its own, so that a key can reach no host but the one it was sent for."""

import asyncio
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from dataclasses import replace
from threading import Thread
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

from contextkeel.errors import SettingsError
from contextkeel.proxy.activity import Activity
from contextkeel.proxy.config import ProxyConfig
from contextkeel.proxy.server import listen
from contextkeel.proxy.worker import serving

HOST = "127.0.0.1"
_SHUTDOWN_S = 1  # the client has ended, so nobody waits for a reply
_T = TypeVar("_T")


class Proxies:
    """They share a thread, which leaves the main one to the client's signals."""

    def __init__(self, config: ProxyConfig, activity: Activity) -> None:
        self._config, self._activity = config, activity
        self._ports: dict[str, int] = {}
        self._running, self._loop = AsyncExitStack(), asyncio.new_event_loop()
        self._thread = Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._await(self._running.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def in_front_of(self, base_url: str) -> str:
        """The URL to use in place of `base_url`. It has the same path, so the client builds the same routes."""
        try:
            parts = urlsplit(base_url.strip())
            upstream = parts._replace(path="", fragment="").geturl()
            config = replace(self._config, upstream=upstream, shutdown_s=_SHUTDOWN_S)
        except ValueError as error:
            cause = error if isinstance(error, SettingsError) else "it is not a URL"
            raise SettingsError(f"A base URL in the client's settings or variables cannot be used: {cause}") from None
        if upstream not in self._ports:
            self._ports[upstream] = self._await(self._start(config))
        return f"http://{HOST}:{self._ports[upstream]}{parts.path}"

    async def _start(self, config: ProxyConfig) -> int:
        listener = self._running.enter_context(listen(config))
        await self._running.enter_async_context(serving(config, listener, activity=self._activity))
        return int(listener.getsockname()[1])

    def _await(self, work: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()
