"""Routes that we only pass on. `wrap` turns the SDK's retries off, so these keep as many of their own."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from itertools import count
from types import ModuleType
from typing import Any

from contextkeel.recovery.stated_wait import stated_wait

_LONGEST_WAIT_S = 60


def send(once: Callable[[], Any], request: Any, library: ModuleType, retries: int) -> Any:
    for retries_left in count(retries if _can_be_replayed(request, library) else 0, -1):
        try:
            response = once()
        except library.TransportError:
            if not retries_left:
                raise
            response = None
        if not retries_left or (wait_s := _wait_s(response, retries - retries_left)) is None:
            break
        if response is not None:
            response.close()
        time.sleep(wait_s)
    return response


async def asend(once: Callable[[], Awaitable[Any]], request: Any, library: ModuleType, retries: int) -> Any:
    for retries_left in count(retries if _can_be_replayed(request, library) else 0, -1):
        try:
            response = await once()
        except library.TransportError:
            if not retries_left:
                raise
            response = None
        if not retries_left or (wait_s := _wait_s(response, retries - retries_left)) is None:
            break
        if response is not None:
            await response.aclose()
        await asyncio.sleep(wait_s)
    return response


def _can_be_replayed(request: Any, library: ModuleType) -> bool:
    """httpx rewinds an upload's files for each try, but a pipe can be read only once."""
    if not hasattr(request.stream, "fields"):
        return isinstance(request.stream, library.ByteStream)
    files = (getattr(field, "file", b"") for field in request.stream.fields)
    return all(isinstance(file, bytes | str) or getattr(file, "seekable", bool)() for file in files)


def _wait_s(response: Any, retries_taken: int) -> float | None:
    """By the SDKs' own rules."""
    backoff_s = min(8, 0.5 * 2.0 ** min(retries_taken, 4)) * random.uniform(0.75, 1)
    if response is None:
        return backoff_s
    status, advice = response.status_code, response.headers.get("x-should-retry")
    if status < 400 or advice == "false" or not (advice == "true" or status in (408, 409, 429) or status >= 500):
        return None
    stated_s = stated_wait(response.headers, "")
    return backoff_s if stated_s is None else stated_s if stated_s <= _LONGEST_WAIT_S else None
