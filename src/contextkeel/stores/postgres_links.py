"""Connections to PostgreSQL. A few of them hold the locks of all the runs that a process has open."""

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen

from contextkeel.stores.base import RunBusy
from contextkeel.stores.remote import JOURNAL_TIMEOUT_S

T = TypeVar("T")
RunName = tuple[str, str]  # the hashes of its tenant and its id

_MOST_LINKS = 4
_LOCK_WAIT_S = 1  # the server may need a moment to see that the last owner has died
_LOCK_ID = "hashtextextended(current_schema() || %s || %s, 0)"
_LOCK, _UNLOCK = f"SELECT pg_try_advisory_lock({_LOCK_ID})", f"SELECT pg_advisory_unlock({_LOCK_ID})"


class Connection(psycopg.Connection[Any]):
    timeout_s: float = JOURNAL_TIMEOUT_S

    def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        # A hung server enforces no statement_timeout.
        return super().wait(gen, interval, timeout or self.timeout_s)


@dataclass(slots=True)
class _Queued:
    row: tuple[Any, ...]
    is_taken: bool | None = None


class Link:
    """One connection, made on first use and again after a break. Its work must be safe to do twice."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._connection: Connection | None = None
        self.lock = threading.RLock()
        self.runs: set[RunName] = set()  # those that it has locked, or is trying to
        self._locked: set[RunName] = set()
        self._queue: deque[_Queued] = deque()
        _links.add(self)

    def execute(self, statement: str, *values: object) -> psycopg.Cursor[Any]:
        with self.lock:
            if reused := self._connection:
                try:
                    return self._execute(reused, statement, values)
                except psycopg.Error:
                    if not reused.broken:
                        raise
            connection = self._connection = self._connect()
            for run in self._locked:  # again, if nobody else has taken it
                self._execute(connection, _LOCK, run)
            return self._execute(connection, statement, values)

    def execute_in_batch(self, statement: str, row: tuple[Any, ...]) -> bool:
        """Rows that queue up while the link is busy go in one statement, and share its sync to disk.

        The statement takes an array for each column, and returns the first column of the rows that it took.
        """
        self._queue.append(mine := _Queued(row))
        with self.lock:
            if mine.is_taken is None:
                others = [each for _ in range(len(self._queue)) if (each := self._queue.popleft()) is not mine]
                columns = zip(*(each.row for each in (mine, *others)), strict=True)
                # If this raises, each of the others sends its own row.
                taken = {first for (first,) in self.execute(statement, *map(list, columns)).fetchall()}
                for each in (mine, *others):
                    each.is_taken = each.row[0] in taken
            return bool(mine.is_taken)

    def _execute(self, connection: Connection, statement: str, values: tuple[object, ...]) -> psycopg.Cursor[Any]:
        try:
            return connection.execute(statement, values, binary=True)
        except BaseException:
            if connection.broken:
                self._connection = None
            elif connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                self.close()  # but not for a mere refusal, which would cost other runs their locks
            raise

    def try_lock(self, run: RunName) -> bool:
        with self.lock:
            [(is_ours,)] = self.execute(_LOCK, *run)
            if is_ours:
                self._locked.add(run)
            return bool(is_ours)

    def unlock(self, run: RunName) -> None:
        with self.lock:
            if run in self._locked:
                self._locked.remove(run)
                try:
                    if self._connection:
                        self._connection.execute(_UNLOCK, run)
                except psycopg.Error:
                    self.close()  # which frees it too
            self.runs.discard(run)

    def close(self) -> None:
        with self.lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def leave_to_parent(self) -> None:
        """After a fork. While a child kept the socket open, a dead parent's runs would stay locked."""
        if self._connection:
            with suppress(psycopg.Error, OSError):
                os.close(self._connection.fileno())
        self._connection, self.lock, self.runs, self._locked = None, threading.RLock(), set(), set()
        self._queue.clear()

    def __del__(self) -> None:
        self.close()


class RunLinks:
    """A connection for each run would pass the server's usual limit at a hundred runs."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._links = [Link(connect) for _ in range(_MOST_LINKS)]
        self._choosing = threading.Lock()

    def lock(self, run: RunName) -> Link:
        """The link that now holds the run's lock. The run's writes go through it, so that they notice a break."""
        deadline = time.monotonic() + _LOCK_WAIT_S
        while not (link := self._try_lock(run)):
            if time.monotonic() > deadline:
                raise RunBusy("another process or thread has it open")
            time.sleep(0.02)
        return link

    def _try_lock(self, run: RunName) -> Link | None:
        with self._choosing:  # a connection can take a lock twice, so it never gets the same run twice
            others = (link for link in self._links if run not in link.runs)
            if not (link := min(others, key=lambda link: len(link.runs), default=None)):
                return None
            link.runs.add(run)
        is_ours = False
        try:
            is_ours = link.try_lock(run)
        finally:
            if not is_ours:
                link.runs.discard(run)
        return link if is_ours else None

    def close(self) -> None:
        for link in self._links:
            if not link.runs:
                link.close()


_links: weakref.WeakSet[Link] = weakref.WeakSet()


def _leave_all_to_parent() -> None:
    for link in _links:
        link.leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_all_to_parent)
