"""A store in Redis. A run's owner renews a short lease, and every write checks its token."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from contextkeel.errors import StoreError
from contextkeel.events import logger
from contextkeel.stores.base import FORMAT, Forgotten, RunBusy, RunTakenOver, Writer, digest, require_known_format
from contextkeel.stores.presence import Presence
from contextkeel.stores.remote import JOURNAL_TIMEOUT_S, TIMEOUT_S, Server, unreadable_url

LEASE_S = 5.0

_PUT = """
local value = ARGV[3] == '0' and redis.call('GET', KEYS[1]) or ARGV[1]
redis.call('SET', KEYS[1], value, 'PX', ARGV[2])
return value"""

# These scripts get a run's hash, its list of records and the tenant's set of runs; then the caller's token and the
# run's key. The lease is a field, because a volatile-* policy may evict any key that expires. Each is safe to repeat.
_NOW = "local time = redis.call('TIME') local now = time[1] * 1000 + math.floor(time[2] / 1000) "
_AS_OWNER = "if redis.call('HGET', KEYS[1], 'owner') ~= ARGV[1] then return false end "
_TAKE = f"""{_NOW}
local owner, lease = unpack(redis.call('HMGET', KEYS[1], 'owner', 'lease'))
if owner and owner ~= ARGV[1] and owner ~= ARGV[4] then
    if tonumber(lease) > now then return false end
    redis.call('HSET', KEYS[1], 'doubted', redis.call('LLEN', KEYS[2]))
end
redis.call('HSET', KEYS[1], 'owner', ARGV[1], 'lease', now + ARGV[3])
redis.call('SADD', KEYS[3], ARGV[2])
return tonumber(redis.call('HGET', KEYS[1], 'doubted') or 0)"""
_RENEW = f"{_AS_OWNER}{_NOW} return redis.call('HSET', KEYS[1], 'lease', now + ARGV[3])"
_APPEND = f"""{_AS_OWNER}
local length, index = redis.call('LLEN', KEYS[2]), tonumber(ARGV[3])
if length < index then return redis.error_reply('the server has lost records that it had confirmed') end
if length == index then redis.call('RPUSH', KEYS[2], ARGV[4]) end
return 1"""
_DELETE = f"{_AS_OWNER} redis.call('DEL', KEYS[1], KEYS[2]) return redis.call('SREM', KEYS[3], ARGV[2])"
_RELEASE = f"{_AS_OWNER} return redis.call('HDEL', KEYS[1], 'owner', 'lease')"


def _prefix(tenant: str) -> str:
    return f"contextkeel:{digest(tenant)}:"


def _run_keys(tenant: str, key: str) -> list[str]:
    return [_prefix(tenant) + name for name in (f"run:{key}", f"records:{key}", "runs")]


def _client(url: str, timeout_s: float) -> Any:
    database = urlsplit(url).path.strip("/")
    if database and not database.isdigit() and not url.startswith("unix:"):  # redis-py would use database 0
        raise unreadable_url("Redis")
    once_more = Retry(NoBackoff(), 1, (redis.ConnectionError,))
    try:
        client = redis.Redis.from_url(url, socket_timeout=timeout_s, socket_connect_timeout=TIMEOUT_S, retry=once_more)
        client.connection_pool.connection_class(**client.connection_pool.connection_kwargs)  # checks the options
    except (ValueError, TypeError):
        raise unreadable_url("Redis") from None
    return client


class RedisStore:
    def __init__(self, url: str) -> None:
        self._server = Server("Redis", url, redis.RedisError)
        self._values, self._journals = _client(url, TIMEOUT_S), _client(url, JOURNAL_TIMEOUT_S)
        self._format_checked = False

    def get(self, tenant: str, keys: Sequence[str]) -> dict[str, bytes]:
        prefix = _prefix(tenant) + "value:"
        with self._server.unless_silent():
            self._check_format()
            values = self._values.mget([prefix + key for key in keys]) if keys else []
        return {key: value for key, value in zip(keys, values, strict=True) if value is not None}

    def put(self, tenant: str, key: str, value: bytes, ttl_s: float, *, replace: bool = False) -> bytes:
        name, ttl_ms = f"{_prefix(tenant)}value:{key}", max(1, int(ttl_s * 1000))
        with self._server.unless_silent():
            self._check_format()
            return bytes(self._values.eval(_PUT, 1, name, value, ttl_ms, int(replace)))

    def forget(self, tenant: str) -> Forgotten:
        with self._server.reporting():
            for key in (runs := self.journals(tenant)):  # whole runs first, so that no owner can write on
                self._journals.delete(*_run_keys(tenant, key)[:2])
            names = list(self._journals.scan_iter(match=_prefix(tenant) + "*", count=1000))
            for start in range(0, len(names), 1000):
                self._journals.delete(*names[start : start + 1000])
        return Forgotten(runs=len(runs), cuts_and_limits=len({name for name in names if b":value:" in name}))

    def claim(self, tenant: str, key: str) -> Writer:
        with self._server.reporting():
            self._check_format()
            self._require_durable()
            return _Writer(self._server, self._journals, _run_keys(tenant, key), key)

    def read(self, tenant: str, key: str) -> list[bytes]:
        with self._server.reporting():
            self._check_format()
            return list(self._journals.lrange(_run_keys(tenant, key)[1], 0, -1))

    def journals(self, tenant: str) -> list[str]:
        with self._server.reporting():
            self._check_format()
            return [key.decode() for key in self._journals.smembers(_prefix(tenant) + "runs")]

    def first_records(self) -> list[bytes]:
        with self._server.reporting():
            self._check_format()
            names = set(self._journals.scan_iter(match="contextkeel:*:records:*", count=1000))
            return [record for name in names for record in self._journals.lrange(name, 0, 0)]

    def close(self) -> None:
        self._values.close()
        self._journals.close()

    def _check_format(self) -> None:
        if self._format_checked:
            return
        if (found := self._values.get("contextkeel:format")) is None:
            self._values.set("contextkeel:format", FORMAT, nx=True)
        require_known_format(int(found or FORMAT), self._server.name)
        self._format_checked = True

    def _require_durable(self) -> None:
        info = self._journals.info()
        policy, settings = info.get("maxmemory_policy", ""), self._fsync_settings()
        fsync = settings.get("appendfsync")
        needs = {
            "`appendonly yes`": not info.get("aof_enabled"),
            f"`appendfsync always` (it is {fsync})": fsync not in ("always", None),
            "`no-appendfsync-on-rewrite no`": settings.get("no-appendfsync-on-rewrite") == "yes",
            f"`maxmemory-policy noeviction` (it is {policy})": policy.startswith("allkeys"),
        }
        if missing := [setting for setting, lacking in needs.items() if lacking]:
            raise StoreError(f"{self._server.name} could lose the steps of a run. Set {' and '.join(missing)}.")

    def _fsync_settings(self) -> dict[str, str]:
        with suppress(redis.ResponseError):  # hosted servers often hide CONFIG
            if settings := self._journals.config_get("*appendfsync*"):
                return dict(settings)
        logger.warning("%s hides its appendfsync settings. Runs need a sync of every write.", self._server.name)
        return {}


class _Writer:
    def __init__(self, server: Server, client: Any, names: list[str], key: str) -> None:
        self._server, self._client, self._names, self._key = server, client, names, key
        self._presence = Presence.where_possible()
        try:
            self.doubted = self._take()
        except BaseException:
            self._presence.end()
            raise
        self._released = threading.Event()
        threading.Thread(target=self._keep_lease, name="contextkeel-lease", daemon=True).start()

    def _take(self) -> int:
        previous = (self._client.hget(self._names[0], "owner") or b"").decode()
        gone = previous if previous and self._presence.sign_of(previous) == "gone" else ""
        doubted = self._evaluate(_TAKE, int(LEASE_S * 1000), gone)
        if doubted is None:
            raise RunBusy(f"another process or thread has it open, or died less than {LEASE_S:g} seconds ago")
        if previous:
            self._presence.clear(previous)
        return int(doubted)

    def _keep_lease(self) -> None:
        while not self._released.wait(LEASE_S / 4):
            with suppress(redis.RedisError):  # the server may come back
                if self._evaluate(_RENEW, int(LEASE_S * 1000)) is None:
                    return

    def append(self, index: int, record: bytes) -> None:
        self._as_owner(_APPEND, index, record)

    def delete(self) -> None:
        self._as_owner(_DELETE)

    def release(self) -> None:
        self._released.set()
        with self._presence.ending():
            self._as_owner(_RELEASE)

    def _as_owner(self, script: str, *values: object) -> None:
        with self._server.reporting():
            if self._evaluate(script, *values) is None:
                raise RunTakenOver

    def _evaluate(self, script: str, *values: object) -> Any:
        return self._client.eval(script, len(self._names), *self._names, self._presence.token, self._key, *values)
