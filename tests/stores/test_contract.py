"""What every durable store must do."""

import os
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import servers

from contextkeel.errors import StoreError
from contextkeel.stores import RunBusy, RunTakenOver, open_store


def test_the_first_writer_wins_unless_replaced(store):
    assert store.put("", "k", b"\0first\xff", 60) == b"\0first\xff"
    assert store.put("", "k", b"second", 60) == b"\0first\xff"
    assert store.put("", "k", b"third", 60, replace=True) == b"third"
    assert store.get("", ["k", *map(str, range(40_000))]) == {"k": b"third"}
    assert store.get("", []) == {}


def test_racing_replicas_agree_even_on_a_new_store(location):
    def put(number):
        with closing(open_store(location)) as replica:
            return replica.put("", "k", b"%d" % number, 60)

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(put, range(8)))) == 1


def test_a_put_sets_the_expiry_anew_and_journals_outlast_it(store):
    writer = store.claim("", "run")
    writer.append(0, b"kept")
    writer.release()
    store.put("", "k", b"old", 60)
    store.put("", "k", b"ignored", 0.001)
    servers.until(lambda: not store.get("", ["k"]), "the value to expire")
    assert store.put("", "k", b"new", 60) == b"new"
    assert store.read("", "run") == [b"kept"]


def test_forgetting_a_tenant_spares_the_others(store):
    tenants = ["", "*", "a", "a:b", "客户\0\ud800" * 500]
    writers = [store.claim(tenant, "run") for tenant in tenants]
    for number, tenant in enumerate(tenants):
        store.put(tenant, "k", b"%d" % number, 60)
        writers[number].append(0, b"%d" % number)
    store.forget("*")
    store.forget("a")
    with pytest.raises(RunTakenOver):
        writers[2].append(1, b"late")
    assert [store.get(tenant, ["k"]).get("k") for tenant in tenants] == [b"0", None, None, b"3", b"4"]
    assert [store.read(tenant, "run") for tenant in tenants] == [[b"0"], [], [], [b"3"], [b"4"]]
    assert [len(store.journals(tenant)) for tenant in tenants] == [1, 0, 0, 1, 1]
    for writer in writers:
        writer.release()


def test_one_writer_at_a_time(store, location):
    first = store.claim("", "run")
    first.append(0, b"a")
    with closing(open_store(location)) as other:
        with pytest.raises(RunBusy):
            other.claim("", "run")
        first.append(1, b"b")
        first.release()
        second = other.claim("", "run")
        with pytest.raises(RunTakenOver):
            first.append(2, b"stale")
        second.append(2, b"c")
        assert (store.read("", "run"), second.doubted) == ([b"a", b"b", b"c"], 0)
        second.delete()
        second.release()
    assert (store.read("", "run"), store.journals("")) == ([], [])


def test_of_racing_claims_exactly_one_wins(store):
    def claim(_):
        try:
            return store.claim("", "run")
        except RunBusy:
            return None

    with ThreadPoolExecutor(6) as pool:
        [winner] = filter(None, list(pool.map(claim, range(6))))
    winner.release()


OWNER = """
import sys
from contextkeel.stores import RunTakenOver, open_store
if sys.argv[1].startswith("redis"):
    import contextkeel.stores.redis
    contextkeel.stores.redis.LEASE_S = float(sys.argv[2])
writer = open_store(sys.argv[1]).claim("", "run")
writer.append(0, b"first")
print("ready", flush=True)
sys.stdin.read()
try:
    writer.append(1, b"stale")
except RunTakenOver:
    print("refused")
"""


def owner(location, lease_s=60, **environment):
    command = [sys.executable, "-c", OWNER, location, str(lease_s)]
    process = subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env={**os.environ, **environment})
    assert process.stdout.readline() == "ready\n"
    return process


def claim_soon(store):
    def attempt():
        try:
            return store.claim("", "run")
        except RunBusy:
            return None

    return servers.until(attempt, "the run to be free")


def test_a_dead_owners_run_is_taken_at_once_and_without_doubt(store, location):
    with owner(location) as process:
        process.kill()
    writer = store.claim("", "run")
    writer.release()
    assert (store.read("", "run"), writer.doubted) == ([b"first"], 0)


@pytest.mark.parametrize("backend", ["postgres", "redis"], indirect=True)
def test_an_owner_on_another_machine_is_never_known_to_be_dead(store, location, tmp_path):
    with owner(location, lease_s=0.2, TMPDIR=str(tmp_path)) as process:
        process.kill()
    claim_soon(store).release()
    later = store.claim("", "run")
    later.release()
    assert later.doubted == 1


def test_a_stale_owner_cannot_write_and_its_work_is_in_doubt(backend, store, location):
    with owner(location, lease_s=0.2) as process:
        process.send_signal(signal.SIGSTOP)
        try:
            backend.drop_owners()
            writer = claim_soon(store)
        finally:
            process.send_signal(signal.SIGCONT)
        assert process.communicate()[0] == "refused\n"
    writer.append(1, b"second")
    writer.release()
    assert (store.read("", "run"), writer.doubted) == ([b"first", b"second"], 1)


def test_a_newer_format_is_refused(backend, store, location):
    store.put("", "k", b"v", 60)
    if isinstance(backend, servers.Redis):
        backend.client.set("contextkeel:format", 2)
    elif isinstance(backend, servers.Postgres):
        backend.execute("UPDATE contextkeel_format SET version = 2", location)
    else:
        with closing(sqlite3.connect(location, isolation_level=None)) as connection:
            connection.execute("UPDATE contextkeel_format SET version = 2")
    with closing(open_store(location)) as newer:
        for use in (lambda: newer.get("", ["k"]), lambda: newer.claim("", "run"), lambda: newer.read("", "run")):
            with pytest.raises(StoreError, match=r"format 2.*Upgrade"):
                use()


def test_forget_counts_what_it_deleted(store):
    for tenant, key in ("ak", "al", "bk"):
        store.put(tenant, key, b"v", 60)
    store.claim("a", "run").release()
    assert [(gone.runs, gone.cuts_and_limits) for gone in (store.forget("a"), store.forget("a"))] == [(1, 2), (0, 0)]
