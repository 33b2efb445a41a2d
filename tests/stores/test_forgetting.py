import random
import sqlite3
from contextlib import closing

import pytest
from openai import OpenAI

from contextkeel import Keel, StoreError
from contextkeel.cli import main
from contextkeel.stores import open_store
from contextkeel.testing import Provider


def command(*words):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, words)))
    return ended.value.code


def test_the_command_deletes_one_tenant_and_says_what_went(store, location, capsys):
    keel, provider = Keel(store=location, budget=1000, summarizer=None), Provider()
    tenants = ["a*", "ab", "a", "a%", ""]
    for tenant in tenants:
        with keel.run("chat", tenant=tenant) as run:
            run.add(*({"role": ("user", "assistant")[n % 2], "content": f"Word {n}. " * 50} for n in range(21)))
            run.complete(OpenAI(api_key="test", http_client=provider.http_client()), model="m")
    assert command("forget", "a*", "--store", location) == 0
    said = capsys.readouterr().out
    assert said.startswith("Deleted 1 run(s) and ") and " 0 stored" not in said and "'a*'" in said
    assert command("forget", "a*", "--store", location) == 0
    assert capsys.readouterr().out.startswith("Deleted 0 run(s) and 0 stored")
    assert command("forget", "", "--store", location) == 1
    left = [store.forget(tenant) for tenant in tenants[1:]]
    assert all(each.runs == 1 and each.cuts_and_limits for each in left)


def test_a_mistyped_store_is_not_taken_for_an_empty_one(tmp_path, capsys):
    assert command("forget", "acme", "--store", tmp_path / "missing") == 1
    assert "no store at" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_no_copy_of_a_row_stays_in_a_sqlite_file(tmp_path):
    chance, tenants = random.Random(0), ["AAAA", "BBBB", "CCCC", "DDDD"]
    with closing(open_store(tmp_path / "store")) as store:
        for _ in range(2000):
            tenant = chance.choice(tenants)
            store.put(
                tenant, str(chance.randrange(200)), tenant.encode() * chance.choice([5, 50, 400]), 60, replace=True
            )
        for tenant in tenants:
            assert any(tenant.encode() * 2 in path.read_bytes() for path in tmp_path.iterdir())
            store.forget(tenant)
            assert not any(tenant.encode() * 2 in path.read_bytes() for path in tmp_path.iterdir())


def test_a_reader_that_keeps_deleted_data_on_the_disk_is_reported(tmp_path):
    with closing(open_store(tmp_path / "store")) as store, closing(sqlite3.connect(tmp_path / "store")) as reader:
        store._journals._wait_s = 0.01
        store.put("acme", "k", b"trade secret", 60)
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM contextkeel_values").fetchall()
        with pytest.raises(StoreError, match="Forget the tenant again"):
            store.forget("acme")
        reader.rollback()
        store.forget("acme")
        assert not any(b"trade secret" in path.read_bytes() for path in tmp_path.iterdir())
