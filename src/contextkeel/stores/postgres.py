"""A store in PostgreSQL. An advisory lock shows that a run's owner is there; its token fences out earlier owners."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import urlsplit

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict

from contextkeel.stores.base import FORMAT, Forgotten, RunBusy, RunTakenOver, Writer, digest, require_known_format
from contextkeel.stores.presence import Presence
from contextkeel.stores.remote import JOURNAL_TIMEOUT_S, TIMEOUT_S, Server, unreadable_url

T = TypeVar("T")

_SCHEMA = f"""
SELECT pg_advisory_xact_lock(hashtextextended('contextkeel', 0));
CREATE TABLE IF NOT EXISTS contextkeel_values (
    tenant text, key text, expires timestamptz NOT NULL, value bytea NOT NULL, PRIMARY KEY (tenant, key));
CREATE INDEX IF NOT EXISTS contextkeel_expiry ON contextkeel_values (expires);
CREATE TABLE IF NOT EXISTS contextkeel_runs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, tenant text, key text, owner text,
    doubted integer NOT NULL DEFAULT 0, UNIQUE (tenant, key));
CREATE TABLE IF NOT EXISTS contextkeel_records (
    run bigint REFERENCES contextkeel_runs ON DELETE CASCADE, position integer, record bytea NOT NULL,
    PRIMARY KEY (run, position));
CREATE TABLE IF NOT EXISTS contextkeel_format AS SELECT {FORMAT} AS version;
"""
_GET = "SELECT key, value FROM contextkeel_values WHERE tenant = %s AND key = ANY(%s) AND expires > now()"
_PUT = """INSERT INTO contextkeel_values AS old VALUES (%s, %s, now() + make_interval(secs => %s), %s)
    ON CONFLICT (tenant, key) DO UPDATE SET expires = excluded.expires,
        value = CASE WHEN %s OR old.expires <= now() THEN excluded.value ELSE old.value END RETURNING value"""
_PRUNE = """DELETE FROM contextkeel_values WHERE (tenant, key) IN (
    SELECT tenant, key FROM contextkeel_values WHERE expires <= now() LIMIT 100 FOR UPDATE SKIP LOCKED)"""
_FORGET = """WITH cuts AS (DELETE FROM contextkeel_values WHERE tenant = %s RETURNING 1),
    runs AS (DELETE FROM contextkeel_runs WHERE tenant = %s RETURNING 1)
    SELECT (SELECT count(*) FROM cuts), count(*) FROM runs"""
_READ = """SELECT record FROM contextkeel_records JOIN contextkeel_runs ON run = id
    WHERE tenant = %s AND key = %s ORDER BY position"""
# The server must notice a dead machine, leave a waiting owner alone, and never confirm a write before it is on disk.
_WRITER_SETTINGS = """SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"""
_LOCK_ID = "hashtextextended(current_schema() || %s || %s, 0)"
_OPEN = """INSERT INTO contextkeel_runs (tenant, key) VALUES (%s, %s)
    ON CONFLICT (tenant, key) DO UPDATE SET key = excluded.key RETURNING id, owner"""
_TAKE = """UPDATE contextkeel_runs SET owner = %s,
    doubted = CASE WHEN %s THEN (SELECT count(*) FROM contextkeel_records WHERE run = id) ELSE doubted END
    WHERE id = %s RETURNING doubted"""
# A conflict means that this very write got through just before the connection broke.
_APPEND = """INSERT INTO contextkeel_records SELECT id, %s, %s FROM contextkeel_runs WHERE id = %s AND owner = %s
    FOR SHARE ON CONFLICT (run, position) DO UPDATE SET record = excluded.record"""


class _Connection(psycopg.Connection[Any]):
    timeout_s: float = JOURNAL_TIMEOUT_S

    def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        # A hung server enforces no statement_timeout.
        return super().wait(gen, interval, timeout or self.timeout_s)


class _Link:
    """One connection, made on first use and again after a break. Its work must be safe to do twice."""

    def __init__(self, connect: Callable[[], _Connection]) -> None:
        self._connect = connect
        self._connection: _Connection | None = None
        self._pid = os.getpid()
        self.lock = threading.RLock()

    def do(self, work: Callable[[_Connection], T]) -> T:
        with self.lock:
            if self._pid != os.getpid():  # the connection belongs to the parent
                self._pid, self._connection = os.getpid(), None
            if reused := self._connection:
                try:
                    return work(reused)
                except psycopg.Error:
                    broken = reused.broken
                    self.close()
                    if not broken:
                        raise
            self._connection = self._connect()
            try:
                return work(self._connection)
            except psycopg.Error:
                self.close()
                raise

    def execute(self, statement: str, *values: object) -> psycopg.Cursor[Any]:
        return self.do(lambda connection: connection.execute(statement, values, binary=True))

    def close(self) -> None:
        with self.lock:
            if self._connection and self._pid == os.getpid():
                self._connection.close()
            self._connection = None

    def __del__(self) -> None:
        self.close()


class PostgresStore:
    def __init__(self, url: str) -> None:
        self._server = Server("PostgreSQL", url, psycopg.Error)
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            raise unreadable_url("PostgreSQL") from None
        ports = str(given.get("port", "")).split(",")
        if urlsplit(url).netloc.count("@") > 1 or not all(port.isdigit() for port in ports if port):
            raise unreadable_url("PostgreSQL")
        self._options: dict[str, Any] = {"connect_timeout": TIMEOUT_S, "application_name": "contextkeel", **given}
        self._values = _Link(lambda: self._connect(TIMEOUT_S))
        self._journals = _Link(self._connect)

    def get(self, tenant: str, keys: Sequence[str]) -> dict[str, bytes]:
        with self._values.lock, self._server.unless_silent():
            return dict(self._values.execute(_GET, digest(tenant), list(keys)).fetchall())

    def put(self, tenant: str, key: str, value: bytes, ttl_s: float, *, replace: bool = False) -> bytes:
        with self._values.lock, self._server.unless_silent():
            self._values.execute(_PRUNE)
            [(standing,)] = self._values.execute(_PUT, digest(tenant), key, float(ttl_s), value, replace)
            return bytes(standing)

    def forget(self, tenant: str) -> Forgotten:
        with self._server.reporting():
            [(values, runs)] = self._journals.execute(_FORGET, digest(tenant), digest(tenant))
        return Forgotten(runs=runs, cuts_and_limits=values)

    def claim(self, tenant: str, key: str) -> Writer:
        return _Writer(self._server, self._connect, digest(tenant), key)

    def read(self, tenant: str, key: str) -> list[bytes]:
        with self._server.reporting():
            return [record for (record,) in self._journals.execute(_READ, digest(tenant), key)]

    def journals(self, tenant: str) -> list[str]:
        with self._server.reporting():
            rows = self._journals.execute("SELECT key FROM contextkeel_runs WHERE tenant = %s", digest(tenant))
            return [key for (key,) in rows]

    def close(self) -> None:
        self._values.close()
        self._journals.close()

    def _connect(self, timeout_s: float = JOURNAL_TIMEOUT_S) -> _Connection:
        connection = _Connection.connect(autocommit=True, **self._options)
        connection.timeout_s = timeout_s
        try:
            if connection.execute("SELECT to_regclass('contextkeel_format')").fetchone() == (None,):
                connection.execute(_SCHEMA)
            [(version,)] = connection.execute("SELECT version FROM contextkeel_format")
            require_known_format(version, self._server.name)
        except BaseException:
            connection.close()
            raise
        return connection


class _Writer:
    def __init__(self, server: Server, connect: Callable[[], _Connection], tenant: str, key: str) -> None:
        self._server, self._row = server, (tenant, key)
        self._link = _Link(lambda: self._prepare(connect()))
        self._presence = Presence.where_possible()
        try:
            with server.reporting():
                self._link.do(self._take)
        except BaseException:
            self._link.close()
            self._presence.end()
            raise

    def _prepare(self, connection: _Connection) -> _Connection:
        """After a break this takes the lock again, if nobody else has."""
        connection.execute(_WRITER_SETTINGS)
        connection.execute(f"SELECT pg_try_advisory_lock({_LOCK_ID})", self._row)
        return connection

    def _take(self, connection: _Connection) -> None:
        with connection.transaction():
            try:  # the server may need a moment to see that the last owner has died
                connection.execute("SET LOCAL lock_timeout = 1000")
                connection.execute(f"SELECT pg_advisory_lock({_LOCK_ID})", self._row)
            except psycopg.errors.LockNotAvailable:
                raise RunBusy("another process or thread has it open") from None
            [(run, previous)] = connection.execute(_OPEN, self._row)
            doubt = bool(previous) and self._presence.sign_of(previous) != "gone"
            [(self.doubted,)] = connection.execute(_TAKE, (self._presence.token, doubt, run))
        self._mine = run, self._presence.token
        if previous:
            self._presence.clear(previous)

    def append(self, index: int, record: bytes) -> None:
        self._as_owner(_APPEND, index, record)

    def delete(self) -> None:
        self._as_owner("DELETE FROM contextkeel_runs WHERE id = %s AND owner = %s")

    def release(self) -> None:
        with self._presence.ending():
            self._as_owner("UPDATE contextkeel_runs SET owner = NULL WHERE id = %s AND owner = %s")
        self._link.close()

    def _as_owner(self, statement: str, *values: object) -> None:
        with self._server.reporting():
            if not self._link.execute(statement, *values, *self._mine).rowcount:
                self._link.close()  # a stale owner must not hold the lock
                raise RunTakenOver
