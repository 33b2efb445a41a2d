"""One process that serves on a listening socket."""

import asyncio
import gc
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from importlib import import_module

from aiohttp import web

from contextkeel.profiles.counting import load_vocabulary
from contextkeel.proxy.activity import Activity
from contextkeel.proxy.app import Proxy
from contextkeel.proxy.config import ProxyConfig
from contextkeel.proxy.log import log_to
from contextkeel.proxy.upstream import open_session
from contextkeel.recovery.clock import Clock

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    import resource

    from uvloop import new_event_loop

BACKLOG = 2048
LAST_WRITES_S = 2
_THREADS = 256  # started only as needed; with few, slow cuts would keep quick look-ups waiting
_LONGEST_HEADER_BYTES = 32768


@asynccontextmanager
async def serving(
    config: ProxyConfig, listener: socket.socket, clock: Clock | None = None, activity: Activity | None = None
) -> AsyncIterator[None]:
    """Serves within the block, and shuts down gracefully at its end."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    async with open_session() as session:
        proxy = Proxy(config, session, clock, activity)
        server = web.Server(
            proxy.handle,
            handler_cancellation=True,  # a client that leaves ends its upstream call
            auto_decompress=False,
            access_log=None,
            max_field_size=_LONGEST_HEADER_BYTES,
        )
        runner = web.ServerRunner(server, shutdown_timeout=LAST_WRITES_S)
        await runner.setup()
        site = web.SockSite(runner, listener, backlog=BACKLOG)
        await site.start()
        try:
            yield
        finally:
            await site.stop()
            await proxy.finish()
            await runner.cleanup()


def work(config: ProxyConfig, listener: socket.socket, on_ready: Callable[[], object], signals: Iterable[int]) -> None:
    """Serves until one of `signals` comes."""
    log_to(sys.stderr, shadow=config.shadow)
    _tune_process()
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        loop, stop = runner.get_loop(), asyncio.Event()
        on_signals(signals, lambda: loop.is_closed() or loop.call_soon_threadsafe(stop.set))

        async def serve_until_stopped() -> None:
            async with serving(config, listener):
                on_ready()
                await stop.wait()

        runner.run(serve_until_stopped())


def on_signals(signals: Iterable[int], stop: Callable[[], object]) -> None:
    def handle(number: int, frame: object) -> None:
        if number == signal.SIGINT:
            signal.signal(number, signal.SIG_DFL)  # a second Ctrl-C does not wait
        stop()

    for number in signals:
        signal.signal(number, handle)


def _tune_process() -> None:
    load_vocabulary()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our matrices are small, and its idle threads spin
    import_module("contextkeel.compaction.record.compose")  # else the first cut would wait for numpy
    gc.freeze()  # so that collections pass over all that was imported
    gc.set_threshold(20_000)  # a collection stops every stream, and most of what a cut makes is freed without one
    sys.setswitchinterval(0.0005)  # while a cut is being made, the event loop waits this long after each system call
    if sys.platform != "win32":  # a stream takes two sockets, and the usual limit is 1,024
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
