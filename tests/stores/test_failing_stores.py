import signal
import sqlite3
import stat
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import servers

from contextkeel.errors import SettingsError, StoreError
from contextkeel.stores import open_store


@pytest.mark.parametrize("backend", ["postgres", "redis"], indirect=True)
def test_a_killed_server_loses_nothing_and_its_owner_carries_on(backend, store):
    store.put("", "k", b"v", 600)
    writer = store.claim("", "run")
    writer.append(0, b"before")
    backend.kill()
    try:
        with pytest.raises(StoreError, match=str(backend.port)):
            store.get("", ["k"])
    finally:
        backend.start()
    writer.append(1, b"after")
    writer.append(1, b"after")  # as when the confirmation was lost
    writer.release()
    assert (store.get("", ["k"]), store.read("", "run")) == ({"k": b"v"}, [b"before", b"after"])


@pytest.mark.parametrize("backend", ["postgres", "redis"], indirect=True)
def test_a_hung_server_is_waited_for_only_once(backend, location, monkeypatch):
    for module in ("remote", type(backend).__name__.lower()):
        monkeypatch.setattr(f"contextkeel.stores.{module}.TIMEOUT_S", 0.5)
    with closing(open_store(location)) as store:
        store.put("", "k", b"v", 60)
        backend.signal(signal.SIGSTOP)
        try:
            with pytest.raises(StoreError, match=r"(?i)timeout"):
                store.get("", ["k"])
        finally:
            backend.signal(signal.SIGCONT)
        with pytest.raises(StoreError, match=r"(?i)timeout"):
            store.get("", ["k"])


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("appendonly", "no"),
        ("appendfsync", "everysec"),
        ("no-appendfsync-on-rewrite", "yes"),
        ("maxmemory-policy", "allkeys-lru"),
    ],
)
def test_a_redis_that_could_lose_steps_holds_cuts_but_no_runs(setting, value):
    with servers.Redis(f"--{setting}", value) as server, closing(open_store(server.url)) as store:
        assert store.put("", "k", b"v", 60) == b"v"
        with pytest.raises(StoreError, match=setting):
            store.claim("", "run")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:{port}/db",
        "postgresql://127.0.0.1:{port}/db?password=hunter2",
        "postgresql://me:hunter2/x@127.0.0.1:{port}/db",
        "postgresql://me:x@hunter2@127.0.0.1:{port}/db",
        "postgresql://me:hunter2%zz@127.0.0.1:{port}/db",
        "postgresql://me:hunter2",
        "postgresql:/me:hunter2@127.0.0.1:{port}/db",
        "redis://:hunter2@127.0.0.1:{port}/0",
        "redis://:hunter2#x@127.0.0.1:{port}/0",
        "redis://:hunter2@127.0.0.1:{port}/0?colour=red",
        "redis://:hunter2@127.0.0.1:{port}/zero",
        "mysql://me:hunter2@127.0.0.1:{port}/db",
    ],
)
def test_no_error_shows_a_password(url):
    with pytest.raises((SettingsError, StoreError)) as caught:
        open_store(url.format(port=servers.free_port())).get("", ["k"])
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_file_is_made_on_first_use_and_is_private(tmp_path):
    with closing(open_store(tmp_path / "新 folder?" / "runs#1.db")) as store:
        assert not list(tmp_path.iterdir())
        writer = store.claim("", "run")
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o600, 0o700}
        writer.release()
    assert [path.name for path in tmp_path.glob("*/*")] == ["runs#1.db"]


def test_someone_elses_file_is_left_alone(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("my notes " * 50)
    with pytest.raises(StoreError, match="not a database"):
        open_store(notes).put("", "k", b"v", 60)
    with pytest.raises(StoreError, match="cannot be used"):
        open_store(notes / "below.db").get("", ["k"])
    with pytest.raises(SettingsError, match="is a folder"):
        open_store(tmp_path)
    assert notes.read_text() == "my notes " * 50


def test_what_is_forgotten_leaves_the_disk(tmp_path):
    with closing(open_store(tmp_path / "store.db")) as store:
        store.put("acme", "k", b"trade secret", 60)
        store.forget("acme")
        assert not any(b"trade secret" in path.read_bytes() for path in tmp_path.iterdir())


def test_writers_that_queue_at_a_locked_file_share_one_wait(tmp_path):
    with closing(open_store(tmp_path / "s")) as store, closing(sqlite3.connect(tmp_path / "s")) as other:
        store.put("", "k", b"v", 60)
        other.execute("BEGIN IMMEDIATE")
        with ThreadPoolExecutor(4) as pool:
            errors = [put.exception() for put in [pool.submit(store.put, "", "k", b"v", 60) for _ in range(8)]]
    assert all(isinstance(error, StoreError) for error in errors)
    assert sum(isinstance(error.__cause__, sqlite3.OperationalError) for error in errors) == 1


def test_the_log_stays_small_and_is_checkpointed_only_while_no_one_can_write(tmp_path, monkeypatch):
    connect, refusals = sqlite3.connect, []

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with closing(connect(tmp_path / "s", timeout=0)) as other:
                try:
                    other.execute("BEGIN IMMEDIATE")
                    refusals.append(False)
                except sqlite3.OperationalError:
                    refusals.append(True)

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(try_to_write)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    with closing(open_store(tmp_path / "s")) as store:
        for number in range(20):
            store.put("", str(number), bytes(1 << 20), 60)
        assert (tmp_path / "s-wal").stat().st_size < 6 << 20
    assert len(refusals) >= 3 and all(refusals)
