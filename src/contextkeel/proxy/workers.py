"""Several worker processes on one listening socket."""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from tempfile import TemporaryDirectory

from prometheus_client.multiprocess import mark_process_dead

from contextkeel.errors import KeelError
from contextkeel.proxy.config import ProxyConfig
from contextkeel.proxy.log import log_to, logger
from contextkeel.proxy.metrics import SHARED_FOLDER
from contextkeel.proxy.worker import LAST_WRITES_S, on_signals, work

_SPAWN = multiprocessing.get_context("spawn")


def supervise(config: ProxyConfig, listener: socket.socket, on_ready: Callable[[], object]) -> None:
    """Replaces any worker that dies, until SIGINT or SIGTERM."""
    log_to(sys.stderr, shadow=config.shadow)
    stopped, stop = socket.socketpair()
    on_signals((signal.SIGINT, signal.SIGTERM), stop.close)
    workers: list[BaseProcess] = []
    with stopped, TemporaryDirectory(prefix="contextkeel-metrics-") as folder:
        os.environ[SHARED_FOLDER] = folder
        try:
            _fill(workers, config, listener)
            on_ready()
            while stopped not in wait([stopped, *(worker.sentinel for worker in workers)]):
                _bury(workers)
                _fill(workers, config, listener)
        finally:
            listener.close()
            _stop(workers, config.shutdown_s + 3 * LAST_WRITES_S)
            del os.environ[SHARED_FOLDER]


def _fill(workers: list[BaseProcess], config: ProxyConfig, listener: socket.socket) -> None:
    reports = []
    while len(workers) < config.workers:
        report, reporter = _SPAWN.Pipe(duplex=False)
        with reporter:
            worker = _SPAWN.Process(target=_work_for_parent, args=(config, listener, reporter))
            worker.start()
        workers.append(worker)
        reports.append(report)
    for report in reports:
        problem = "a worker ended before it was ready"
        with report, suppress(EOFError):
            problem = report.recv()
        if problem:
            raise KeelError(problem)


def _bury(workers: list[BaseProcess]) -> None:
    for worker in [worker for worker in workers if not worker.is_alive()]:
        logger.warning("worker %s ended with code %s, and is replaced", worker.pid, worker.exitcode)
        mark_process_dead(worker.pid)  # type: ignore[no-untyped-call]
        workers.remove(worker)


def _stop(workers: list[BaseProcess], within_s: float) -> None:
    deadline = time.monotonic() + within_s
    with suppress(KeyboardInterrupt):  # a second Ctrl-C, which must not leave workers behind
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join(max(0, deadline - time.monotonic()))
    for worker in workers:
        worker.kill()


def _work_for_parent(config: ProxyConfig, listener: socket.socket, reporter: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent answers it
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        work(config, listener, lambda: reporter.send(None), [signal.SIGTERM])
    except KeelError as error:
        reporter.send(str(error))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
