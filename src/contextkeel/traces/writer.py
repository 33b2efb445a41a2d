"""The thread that writes one folder for a whole process. Whatever goes wrong here costs the trace, never a request."""

import asyncio
import atexit
import errno
import logging
import os
import sys
import threading
import time
from collections import deque
from pathlib import Path
from weakref import WeakValueDictionary

from contextkeel.traces import folder
from contextkeel.traces.appender import Appender, UnwrittenTurn

MOST_WAITING_BYTES = 256 << 20
GATHER_S = 0.01  # the request that woke the writer has gone out by then, so the two do not compete for the interpreter
BRIEF_WAIT_S, LAST_WAIT_S, IDLE_S, WARN_EVERY_S = 0.25, 10, 1, 3600


class Writer:
    def __init__(self, path: Path) -> None:
        self.folder = path
        self._warned_at: float | None = None
        self.start_afresh()

    def start_afresh(self) -> None:
        """Also in a forked child, which has no thread and must leave its parent's work alone."""
        self._changed = threading.Condition()
        self._waiting: deque[tuple[UnwrittenTurn, int]] = deque()
        self._waiting_bytes, self._put, self._done = 0, 0, 0
        self._gathered, self._awaited, self._overdue = 0, 0, 0  # each is a count of what was put
        self._is_running, self._appender = False, Appender(self.folder)

    def put(self, turn: UnwrittenTurn, size: int) -> None:
        if turn.is_lost or sys.is_finalizing():  # a stream left open is closed when no thread can run any more
            return
        try:
            with self._changed:
                if self._waiting_bytes > MOST_WAITING_BYTES:
                    raise OSError(errno.ENOBUFS, "The disk cannot keep up")
                if not self._is_running:
                    threading.Thread(target=self._run, name="contextkeel-trace", daemon=True).start()
                    self._is_running = True
                self._waiting.append((turn, size))
                self._waiting_bytes, self._put = self._waiting_bytes + size, self._put + 1
                if self._put == self._done + 1:
                    self._changed.notify_all()
        except (OSError, RuntimeError) as error:  # no thread can be started
            self._lose(turn, error)

    def wait(self, timeout_s: float = LAST_WAIT_S) -> None:
        """Until all that has been put so far is in the folder."""
        with self._changed:
            wanted = self._awaited = self._put
            self._changed.notify_all()
            if not self._changed.wait_for(lambda: self._done >= wanted, timeout_s):
                self._overdue = wanted

    def wait_briefly(self) -> None:
        """So that a sync call has its trace when it returns. Never on an event loop, or twice for one hung write."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            if self._done >= self._overdue and not sys.is_finalizing():
                self.wait(BRIEF_WAIT_S)

    def forget(self, tenant: str) -> int:
        self.wait()
        self._appender = Appender(self.folder)  # the old one remembers recent bodies
        return folder.delete_tenant(self.folder, tenant)

    def _run(self) -> None:
        while self._has_work():
            turn, size = self._waiting.popleft()
            try:
                self._appender.write(turn)
            except Exception as error:
                self._lose(turn, error)
            if self._appender.was_removed:
                self._appender.was_removed = False
                self._warn(turn, "The folder was removed, and has been made anew")
            with self._changed:
                self._waiting_bytes, self._done = self._waiting_bytes - size, self._done + 1
                self._changed.notify_all()

    def _has_work(self) -> bool:
        with self._changed:
            if self._done >= self._gathered:
                self._is_running = bool(self._changed.wait_for(lambda: self._waiting, IDLE_S))
                if self._is_running:
                    self._changed.wait_for(lambda: self._awaited > self._done, GATHER_S)
                self._gathered = self._put
            return self._is_running

    def _lose(self, turn: UnwrittenTurn, error: Exception) -> None:
        turn.is_lost = True
        self._warn(turn, getattr(error, "strerror", None) or type(error).__name__)

    def _warn(self, turn: UnwrittenTurn, cause: str) -> None:
        if self._warned_at is None or time.monotonic() > self._warned_at + WARN_EVERY_S:
            self._warned_at = time.monotonic()
            turn.events.emit("trace_failed", turn.target, logging.WARNING, error=cause, folder=str(self.folder))


_writers: WeakValueDictionary[Path, Writer] = WeakValueDictionary()


def writer_for(path: Path) -> Writer:
    return _writers.setdefault(path, Writer(path))


@atexit.register
def _finish_all() -> None:
    for writer in list(_writers.values()):
        writer.wait()


def _after_fork() -> None:
    for writer in list(_writers.values()):
        writer.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
