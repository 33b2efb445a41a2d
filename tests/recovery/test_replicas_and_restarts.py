import sqlite3
import threading
from contextlib import closing

import pytest
from recovery.talking import STATUS_ERRORS, chat_history, sdk_client
from recovery.test_finding_the_window import finish_look_ups

from contextkeel import Keel
from contextkeel.stores.sqlite import SqliteStore
from contextkeel.testing import Fault

STATED = "prompt is too long: {used} tokens > {limit} maximum"
UNSTATED = "Your input exceeds the context window of this model."
one_way = pytest.mark.parametrize(("format", "is_async"), [("chat", False)])


@pytest.fixture
def store(tmp_path):
    return tmp_path / "shared.db"


@pytest.fixture
def store_calls(monkeypatch):
    """The thread of each read and write, which still reach the real store."""
    calls = {"get": [], "put": []}
    for name, threads in calls.items():

        def noted(*arguments, real=SqliteStore.__dict__[name], threads=threads, **options):
            threads.append(threading.current_thread())
            return real(*arguments, **options)

        monkeypatch.setattr(SqliteStore, name, noted)
    return calls


def bodies_sent(provider, talks, turns, **options):
    provider.requests.clear()
    for turn in range(turns):
        talk = talks(turn)
        talk.ask(chat_history(turn + 1, words=55), **options)
        finish_look_ups(talk)
    return [request.raw for request in provider.requests if request.route == "reply"]


@pytest.mark.parametrize(
    ("format", "is_async", "ratio", "overflow"),
    [
        ("chat", False, 1.3, STATED),
        ("anthropic", True, 2.5, STATED),
        ("responses", False, 0.75, STATED),
        ("chat", True, 1.3, UNSTATED),
    ],
)
def test_replicas_and_restarts_send_what_one_process_would(provider, connect, tmp_path, ratio, overflow):
    provider.window, provider.token_ratio, provider.overflow = 4000, ratio, overflow
    alone, pair = connect(store=tmp_path / "alone.db"), [connect(store=tmp_path / "pair.db") for _ in range(2)]
    expected = bodies_sent(provider, lambda turn: alone, 24)
    assert len(alone.events_of("cut")) > 1
    assert len(provider.refused) == 1
    assert bodies_sent(provider, lambda turn: pair[turn % 2], 24) == expected
    assert bodies_sent(provider, lambda turn: connect(store=tmp_path / "restarts.db"), 24) == expected


@one_way
def test_with_a_given_window_a_new_replica_still_counts_as_the_others_do(provider, connect, tmp_path):
    provider.window, provider.token_ratio = 6000, 2.5
    alone = connect(window=6000, store=tmp_path / "alone.db")
    expected = bodies_sent(provider, lambda turn: alone, 10, cap=4000)
    assert alone.events_of("cut") and alone.events_of("lower_output_cap")
    assert bodies_sent(provider, lambda turn: connect(window=6000, store=tmp_path / "new.db"), 10, cap=4000) == expected


@one_way
@pytest.mark.parametrize(("overflow", "lifetime_s"), [(STATED, 6 * 3600), (UNSTATED, 600)])
def test_a_stored_limit_expires_when_it_would_have_in_the_process(provider, connect, store, overflow, lifetime_s):
    provider.window, provider.overflow = 4000, overflow
    connect(store=store).ask(chat_history(15))
    provider.window = None
    later = connect(store=store)
    later.clock.advance(lifetime_s - 60)
    assert "cut" in later.ask(chat_history(15)).headers["x-contextkeel-actions"]
    later.clock.advance(120)
    assert "x-contextkeel-actions" not in later.ask(chat_history(15)).headers


@one_way
def test_a_limit_belongs_to_one_tenant_model_and_given_window_until_it_is_forgotten(provider, connect, store):
    def is_cut(talk, tenant="acme", **options):
        with talk.keel.scope(tenant=tenant):
            return "cut" in talk.ask(chat_history(15), **options).headers.get("x-contextkeel-actions", "")

    provider.window = 4000
    first, second = connect(store=store), connect(store=store)
    assert is_cut(first)
    provider.window = None
    assert is_cut(second)
    assert not is_cut(second, tenant="other")
    assert not is_cut(second, model="other")
    assert not is_cut(connect(store=store, window=50_000))
    first.keel.forget("acme")
    assert not is_cut(second)
    assert not is_cut(first)


def test_a_window_from_metadata_reaches_the_next_process(provider, connect, store):
    provider.window, provider.window_metadata = 4000, True
    first = connect(store=store)
    first.ask(chat_history(6))
    finish_look_ups(first)
    connect(store=store).ask(chat_history(30))
    assert not provider.refused


@one_way
def test_an_adaptation_and_an_output_limit_reach_the_next_process(provider, connect, store):
    provider.faults = [
        Fault(status=400, message="Invalid role: developer"),
        Fault(status=400, message="max_tokens is too large: 9000. This model supports at most 4096."),
    ]
    for _ in range(2):
        connect(store=store).ask([{"role": "developer", "content": "Be brief."}, *chat_history(2)], cap=9000)
    *_, taken, after_restart = provider.requests
    assert len(provider.requests) == 4
    assert after_restart.raw == taken.raw


@one_way
def test_a_limit_that_left_no_room_is_soon_doubted_by_the_next_process_too(provider, connect, store):
    provider.window, provider.overflow = 1000, STATED
    with pytest.raises(STATUS_ERRORS):
        connect(store=store).ask(system="Obey rule 17. " * 200)
    provider.window, later = 10_000, connect(store=store)
    later.clock.advance(61)
    assert later.ask(system="Obey rule 17. " * 200).text == "OK."


@one_way
def test_small_requests_seldom_wait_for_the_store(provider, connect, store, store_calls):
    talk = connect(store=store, window=100_000)
    for _ in range(10):
        talk.ask(chat_history(1, words=30))
    assert store_calls == {"get": [], "put": []}
    for _ in range(30):
        talk.ask(chat_history(3))
    assert len(store_calls["get"]) <= 3
    assert len(store_calls["put"]) <= 1


@pytest.mark.parametrize(("format", "is_async"), [("chat", True)])
def test_the_event_loop_never_calls_the_store(provider, connect, store, store_calls):
    provider.window = 4000
    connect(store=store).ask(chat_history(15), stream=True)
    assert store_calls["get"] and store_calls["put"]
    assert threading.current_thread() not in store_calls["get"] + store_calls["put"]


def test_without_its_store_a_process_still_learns(provider, connect, tmp_path):
    (tmp_path / "file").write_text("")
    provider.window = 4000
    talk = connect(store=tmp_path / "file" / "shared.db")
    assert [talk.ask(chat_history(turns)).text for turns in (15, 16)] == ["OK.", "OK."]
    assert len(provider.refused) == 1
    assert talk.events_of("store_failed")


@one_way
@pytest.mark.parametrize("damage", [b"\xff{", b"[]", b'{"expires_at":1e99,"value":-5}', b'{"expires_at":1e99}'])
def test_a_damaged_limit_is_learned_again(provider, connect, store, damage):
    provider.window = 4000
    connect(store=store).ask(chat_history(15))
    with closing(sqlite3.connect(store)) as database, database:
        database.execute(
            "UPDATE contextkeel_values SET value = ? WHERE key LIKE 'profile%' OR key LIKE 'guess%'", (damage,)
        )
    for _ in range(2):
        assert connect(store=store).ask(chat_history(15)).text == "OK."
    assert len(provider.refused) == 2


def test_runs_keep_limits_in_the_default_store(provider, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    provider.window = 1000
    client = sdk_client("chat", "http://provider.test", http_client=provider.http_client())
    for name in ("first", "second"):
        with Keel(summarizer=None).run(name) as run:
            for message in chat_history(6):
                run.add(message)
            assert run.complete(client, model="main") == "OK."
    assert len(provider.refused) == 1
