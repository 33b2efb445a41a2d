"""A store in PostgreSQL. An advisory lock shows that a run's owner is there; its token fences out earlier owners."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import psycopg
from psycopg.conninfo import conninfo_to_dict

from contextkeel.stores.base import FORMAT, Forgotten, RunBusy, RunTakenOver, Writer, digest, require_known_format
from contextkeel.stores.postgres_links import Connection, Link, RunLinks
from contextkeel.stores.presence import Presence
from contextkeel.stores.remote import JOURNAL_TIMEOUT_S, TIMEOUT_S, Server, unreadable_url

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
    runs AS (DELETE FROM contextkeel_runs WHERE id IN (
        SELECT id FROM contextkeel_runs WHERE tenant = %s ORDER BY id FOR UPDATE) RETURNING 1)
    SELECT (SELECT count(*) FROM cuts), count(*) FROM runs"""
_READ = """SELECT record FROM contextkeel_records JOIN contextkeel_runs ON run = id
    WHERE tenant = %s AND key = %s ORDER BY position"""
# The server must notice a dead machine, leave a waiting owner alone, and never confirm a write before it is on disk.
_WRITER_SETTINGS = """SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"""
_OPEN = """INSERT INTO contextkeel_runs (tenant, key) VALUES (%s, %s)
    ON CONFLICT (tenant, key) DO UPDATE SET key = excluded.key RETURNING id, owner"""
_ALL_RECORDS = 2**31 - 1
_TAKE = f"""UPDATE contextkeel_runs SET owner = %s, doubted = CASE WHEN %s THEN {_ALL_RECORDS} ELSE doubted END
    WHERE id = %s AND (owner IS NOT DISTINCT FROM %s OR owner = %s) RETURNING doubted"""
# Counted only once the last owner is fenced out, since it may add a record up to that moment.
_DOUBT = """UPDATE contextkeel_runs SET doubted = (SELECT count(*) FROM contextkeel_records WHERE run = id)
    WHERE id = %s AND owner = %s RETURNING doubted"""
# A conflict means that this very write got through just before the connection broke. Rows are locked in the order of
# their ids, as in _FORGET, or the two could deadlock.
_APPEND = """WITH owned AS (
        SELECT new.*
        FROM unnest(%b::text[], %b::bigint[], %b::integer[], %b::bytea[]) AS new (owner, id, position, record)
        JOIN contextkeel_runs USING (id, owner) ORDER BY id FOR SHARE OF contextkeel_runs),
    added AS (INSERT INTO contextkeel_records SELECT id, position, record FROM owned
        ON CONFLICT (run, position) DO UPDATE SET record = excluded.record)
    SELECT owner FROM owned"""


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
        self._values = Link(lambda: self._connect(TIMEOUT_S))
        self._journals = Link(self._connect)
        self._runs = RunLinks(self._connect_for_runs)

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
        return _Writer(self._server, self._runs, digest(tenant), key)

    def read(self, tenant: str, key: str) -> list[bytes]:
        with self._server.reporting():
            return [record for (record,) in self._journals.execute(_READ, digest(tenant), key)]

    def journals(self, tenant: str) -> list[str]:
        with self._server.reporting():
            rows = self._journals.execute("SELECT key FROM contextkeel_runs WHERE tenant = %s", digest(tenant))
            return [key for (key,) in rows]

    def first_records(self) -> list[bytes]:
        with self._server.reporting():
            return [
                record
                for (record,) in self._journals.execute("SELECT record FROM contextkeel_records WHERE position = 0")
            ]

    def close(self) -> None:
        self._values.close()
        self._journals.close()
        self._runs.close()

    def _connect_for_runs(self) -> Connection:
        connection = self._connect()
        connection.execute(_WRITER_SETTINGS)
        return connection

    def _connect(self, timeout_s: float = JOURNAL_TIMEOUT_S) -> Connection:
        connection = Connection.connect(autocommit=True, **self._options)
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
    def __init__(self, server: Server, links: RunLinks, tenant: str, key: str) -> None:
        self._server, self._name = server, (tenant, key)
        with server.reporting():
            self._link = links.lock(self._name)
            self._is_locked, self._presence = True, Presence.where_possible()
            try:
                self._take()
            except BaseException:
                self._unlock()
                self._presence.end()
                raise

    def _take(self) -> None:
        [(run, previous)] = self._link.execute(_OPEN, *self._name)
        doubt = bool(previous) and self._presence.sign_of(previous) != "gone"
        self._mine = run, self._presence.token
        taken = self._link.execute(_TAKE, self._presence.token, doubt, run, previous, self._presence.token).fetchone()
        if taken and taken[0] == _ALL_RECORDS:
            taken = self._link.execute(_DOUBT, *self._mine).fetchone()
        if not taken:  # the connection broke in between, and with it the lock
            raise RunBusy("another process or thread has it open")
        self.doubted: int = taken[0]
        if previous:
            self._presence.clear(previous)

    def _unlock(self) -> None:
        if self._is_locked:  # only once, since the link may have locked the run again for another writer
            self._is_locked = False
            self._link.unlock(self._name)

    def append(self, index: int, record: bytes) -> None:
        with self._server.reporting():
            run, owner = self._mine
            self._require(self._link.execute_in_batch(_APPEND, (owner, run, index, record)))

    def delete(self) -> None:
        self._as_owner("DELETE FROM contextkeel_runs WHERE id = %s AND owner = %s")

    def release(self) -> None:
        with self._presence.ending():
            self._as_owner("UPDATE contextkeel_runs SET owner = NULL WHERE id = %s AND owner = %s")
        self._unlock()

    def _as_owner(self, statement: str) -> None:
        with self._server.reporting():
            self._require(bool(self._link.execute(statement, *self._mine).rowcount))

    def _require(self, is_owner: bool) -> None:
        if not is_owner:
            self._unlock()  # a stale owner must not hold the lock
            raise RunTakenOver
