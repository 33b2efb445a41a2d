"""A store in one SQLite file, for any number of processes on one machine."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from contextkeel.errors import StoreError
from contextkeel.jsonio import as_text
from contextkeel.stores.base import FORMAT, Forgotten, RunBusy, RunTakenOver, Writer, digest, require_known_format
from contextkeel.stores.forgiving import REST_AFTER_FAILURE_S
from contextkeel.stores.presence import Presence

_LOG_BYTES = 4 << 20
_SHORT_WAIT_S = 2
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS contextkeel_values (
    tenant TEXT, key TEXT, expires REAL NOT NULL, value BLOB NOT NULL, PRIMARY KEY (tenant, key));
CREATE INDEX IF NOT EXISTS contextkeel_expiry ON contextkeel_values (expires);
CREATE TABLE IF NOT EXISTS contextkeel_runs (
    id INTEGER PRIMARY KEY, tenant TEXT, key TEXT, owner TEXT, doubted INTEGER DEFAULT 0, UNIQUE (tenant, key));
CREATE TABLE IF NOT EXISTS contextkeel_records (
    run INTEGER REFERENCES contextkeel_runs ON DELETE CASCADE, position INTEGER, record BLOB NOT NULL,
    PRIMARY KEY (run, position));
CREATE TABLE IF NOT EXISTS contextkeel_format AS SELECT {FORMAT} AS version;
COMMIT;
"""
_GET = """SELECT key, value FROM contextkeel_values
    WHERE tenant = ? AND key IN (SELECT value FROM json_each(?)) AND expires > ?"""
_PUT = """INSERT INTO contextkeel_values VALUES (?, ?, ?, ?) ON CONFLICT (tenant, key)
    DO UPDATE SET expires = excluded.expires, value = CASE WHEN ? THEN excluded.value ELSE value END"""
_READ = """SELECT record FROM contextkeel_records JOIN contextkeel_runs ON run = id
    WHERE tenant = ? AND key = ? ORDER BY position"""
_DOUBT = """UPDATE contextkeel_runs SET doubted = (SELECT count(*) FROM contextkeel_records WHERE run = id)
    WHERE id = ?"""
_APPEND = "INSERT INTO contextkeel_records SELECT id, ?, ? FROM contextkeel_runs WHERE id = ? AND owner = ?"


class _Database:
    """One connection, opened on first use and shared by threads."""

    def __init__(self, path: Path, *, synchronous: str, wait_s: float, rest_s: float = 0) -> None:
        self._path, self._synchronous, self._wait_s = path, synchronous, wait_s
        self._rest_s, self._rests_until = rest_s, 0.0
        self._connection: sqlite3.Connection | None = None
        self.lock = threading.RLock()
        with _registry_lock:
            _databases.add(self)

    @contextmanager
    def use(self) -> Iterator[sqlite3.Connection]:
        with self.lock:
            if time.monotonic() < self._rests_until:  # or the waits of all who queued here would add up
                raise StoreError(f"The store {self._path} cannot be used: database is locked")
            try:
                self._connection = self._connection or self._connect()
                yield self._connection
            except (sqlite3.Error, OSError) as error:
                self.close()
                if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                    self._rests_until = time.monotonic() + self._rest_s
                raise StoreError(f"The store {self._path} cannot be used: {error}") from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self.use() as connection, connection:
            self._keep_log_small(connection)
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def write(self, statement: str, values: Sequence[object]) -> int:
        """One statement is a transaction by itself. Gives the number of rows."""
        with self.use() as connection:
            self._keep_log_small(connection)
            return connection.execute(statement, values).rowcount

    def _keep_log_small(self, connection: sqlite3.Connection) -> None:
        """Before SQLite 3.51.3, a checkpoint beside a write can corrupt the file (sqlite.org/wal.html, "The WAL-Reset
        Bug"). So automatic ones are off, and ours keep all writers out."""
        with suppress(FileNotFoundError):
            if os.path.getsize(f"{self._path}-wal") > _LOG_BYTES:
                connection.execute("BEGIN IMMEDIATE")
                self.checkpoint("PASSIVE")
                connection.rollback()

    def checkpoint(self, mode: str) -> bool:
        """Whether nobody was in its way."""
        with self.use(), closing(sqlite3.connect(self._path, timeout=self._wait_s)) as other:
            other.execute("PRAGMA fullfsync = 1")
            return not other.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()[0]

    def close(self) -> None:
        with self.lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def __del__(self) -> None:
        self.close()

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with _creation_lock, suppress(FileExistsError):  # closing any handle of a file drops the process's locks on it
            self._path.touch(0o600, exist_ok=False)
        if self._path.is_file() and not self._path.stat().st_size:
            self._path.chmod(0o600)
        connection = sqlite3.connect(self._path, timeout=self._wait_s, isolation_level=None, check_same_thread=False)
        try:
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        connection.executescript(f"""PRAGMA synchronous = {self._synchronous}; PRAGMA fullfsync = 1;
            PRAGMA foreign_keys = 1; PRAGMA secure_delete = 1;
            PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {_LOG_BYTES}""")
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'contextkeel_format'").fetchall():
            self._switch_to_wal(connection)
            connection.executescript(_SCHEMA)
        [(version,)] = connection.execute("SELECT version FROM contextkeel_format")
        require_known_format(version, f"The store {self._path}")

    def _switch_to_wal(self, connection: sqlite3.Connection) -> None:
        deadline = time.monotonic() + self._wait_s
        while True:  # SQLite does not wait by itself when two processes switch at once
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)


_databases: weakref.WeakSet[_Database] = weakref.WeakSet()
_registry_lock, _creation_lock = threading.Lock(), threading.Lock()
_held_over_fork: list[_Database] = []


def _close_before_fork() -> None:
    """A connection that crosses a fork can corrupt the file."""
    _registry_lock.acquire()
    _held_over_fork[:] = _databases
    for database in _held_over_fork:
        database.lock.acquire()
        database.close()


def _free_after_fork() -> None:
    while _held_over_fork:
        _held_over_fork.pop().lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_before_fork, after_in_parent=_free_after_fork, after_in_child=_free_after_fork)


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self.path = path
        # A lost value costs one new cut, so only journals wait for the disk.
        self._values = _Database(path, synchronous="NORMAL", wait_s=_SHORT_WAIT_S, rest_s=REST_AFTER_FAILURE_S)
        self._journals = _Database(path, synchronous="FULL", wait_s=30)

    def get(self, tenant: str, keys: Sequence[str]) -> dict[str, bytes]:
        with self._values.use() as connection:
            return dict(connection.execute(_GET, (digest(tenant), as_text(list(keys)), time.time())))

    def put(self, tenant: str, key: str, value: bytes, ttl_s: float, *, replace: bool = False) -> bytes:
        row, now = (digest(tenant), key), time.time()
        with self._values.transaction() as connection:
            connection.execute("DELETE FROM contextkeel_values WHERE expires <= ?", (now,))
            connection.execute(_PUT, (*row, now + ttl_s, value, replace))
            [(standing,)] = connection.execute("SELECT value FROM contextkeel_values WHERE tenant = ? AND key = ?", row)
            return bytes(standing)

    def forget(self, tenant: str) -> Forgotten:
        with self._journals.transaction() as connection:
            values, runs = (
                connection.execute(f"DELETE FROM contextkeel_{table} WHERE tenant = ?", (digest(tenant),)).rowcount
                for table in ("values", "runs")
            )
        with self._journals.use() as connection:
            connection.execute("VACUUM")  # secure_delete misses the copies that a row left behind when it moved
        if not self._journals.checkpoint("TRUNCATE"):  # this mode takes the write lock
            raise StoreError(
                f"The tenant's data is deleted, but traces of it stay in {self.path} while another program "
                "is reading that file. Forget the tenant again once it has finished."
            )
        return Forgotten(runs=runs, cuts_and_limits=values)

    def claim(self, tenant: str, key: str) -> Writer:
        return _Writer(self._journals, Presence(f"{self.path}-owner-"), digest(tenant), key)

    def read(self, tenant: str, key: str) -> list[bytes]:
        with self._journals.use() as connection:
            return [record for (record,) in connection.execute(_READ, (digest(tenant), key))]

    def journals(self, tenant: str) -> list[str]:
        with self._journals.use() as connection:
            rows = connection.execute("SELECT key FROM contextkeel_runs WHERE tenant = ?", (digest(tenant),))
            return [key for (key,) in rows]

    def first_records(self) -> list[bytes]:
        with self._journals.use() as connection:
            return [
                record for (record,) in connection.execute("SELECT record FROM contextkeel_records WHERE position = 0")
            ]

    def close(self) -> None:
        self._values.close()
        self._journals.close()


class _Writer:
    def __init__(self, database: _Database, presence: Presence, tenant: str, key: str) -> None:
        self._database, self._presence = database, presence
        try:
            with database.transaction() as connection:
                previous = self._take(connection, tenant, key)
        except BaseException:
            presence.end()
            raise
        if previous:
            presence.clear(previous)

    def _take(self, connection: sqlite3.Connection, *row: str) -> str | None:
        connection.execute("INSERT OR IGNORE INTO contextkeel_runs (tenant, key) VALUES (?, ?)", row)
        [(run, previous)] = connection.execute("SELECT id, owner FROM contextkeel_runs WHERE tenant=? AND key=?", row)
        sign = self._presence.sign_of(previous) if previous else "gone"
        if sign == "alive":
            raise RunBusy("another process or thread has it open")
        if sign == "unknown":
            connection.execute(_DOUBT, (run,))
        self._presence.begin()
        self._mine = run, self._presence.token
        connection.execute("UPDATE contextkeel_runs SET owner = ? WHERE id = ?", (self._presence.token, run))
        self.doubted: int = connection.execute("SELECT doubted FROM contextkeel_runs WHERE id=?", (run,)).fetchone()[0]
        return str(previous) if previous else None

    def append(self, index: int, record: bytes) -> None:
        self._as_owner(_APPEND, index, record)

    def delete(self) -> None:
        self._as_owner("DELETE FROM contextkeel_runs WHERE id = ? AND owner = ?")

    def release(self) -> None:
        with self._presence.ending():
            self._as_owner("UPDATE contextkeel_runs SET owner = NULL WHERE id = ? AND owner = ?")

    def _as_owner(self, statement: str, *values: object) -> None:
        if not self._database.write(statement, (*values, *self._mine)):
            raise RunTakenOver
