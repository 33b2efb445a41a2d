import json
from concurrent.futures import ThreadPoolExecutor

from histories import History, fit, items_of, record_of, text_of

from contextkeel import Keel, Pin


def test_a_restart_on_the_same_store_sends_the_same_bytes(tmp_path):
    steady, history = Keel(budget=1500), History().user("Go.")
    for _ in range(50):
        restarted = Keel(budget=1500, store=tmp_path / "cuts.db")
        assert fit(restarted, history.work(1)) == fit(steady, history)


def test_a_rewind_gives_the_view_of_that_time():
    keel, history = Keel(budget=1200), History().user("Go.")
    sent = [(request := history.work(1).request, keel.fit(request).request) for _ in range(50)]
    assert all(keel.fit(request).request == view for request, view in reversed(sent))


def test_forks_and_tenants_share_no_cut():
    keel = Keel(budget=900)
    one, two = (History().user("Go.").step("f", {}, f"secret {name}-1234").work(20) for name in "AB")
    assert "A-1234" in record_of(fit(keel, one)) and "A-1234" not in text_of(fit(keel, two))
    assert not keel.fit(one.request).report.new_cut
    with keel.scope(tenant="acme"):
        assert [keel.fit(one.request).report.new_cut for _ in range(2)] == [True, False]
        keel.forget("acme")
        assert keel.fit(one.request).report.new_cut


def test_pin_rules_from_one_factory_share_no_cut(tmp_path):
    def pinning(word):
        return Keel(budget=900, store=tmp_path / "cuts.db", pin=Pin(when=lambda message: word in str(message)))

    request = History().user("Go.").work(20).request
    assert [pinning(word).fit(request).report.new_cut for word in ("red", "blue", "red")] == [True, True, False]


def test_a_message_edited_in_place_is_noticed():
    keel, history = Keel(budget=900), History().user("Use key K-111.").work(20)
    fit(keel, history)
    history.items[0]["content"] = "Use key K-222."
    assert "K-222" in record_of(fit(keel, history))


def test_a_system_prompt_that_changes_every_turn_keeps_the_cut():
    keel, history = Keel(budget=1500), History().user("Go.").work(30)
    first = fit(keel, history)
    history.system = "It is 12:01."
    assert items_of(fit(keel, history)) == items_of(first)


def test_an_unwritable_store_still_trims_and_says_so(tmp_path):
    (tmp_path / "file").write_text("")
    events, long_id = [], "a/" * 750
    keel = Keel(budget=4000, store=tmp_path / "file" / "cuts.db", on_event=events.append)
    view = fit(keel, History().user("Go.").work(80).call([(long_id, "f", {})]).results((long_id, "ok")))
    assert items_of(view)[-1]["tool_call_id"] == long_id
    assert {"store_failed", "cut"} <= {event.kind for event in events}


def test_threads_and_conversations_do_not_cross():
    keel = Keel(budget=900)

    def converse(number):
        history = History().user(f"I am USER-{number}-X.")
        return all(text_of(fit(keel, history.work(1))).count("USER-") == 1 for _ in range(25)), text_of(
            fit(keel, history)
        )

    with ThreadPoolExecutor(8) as pool:
        assert all(ok and f"USER-{n}-X" in text for n, (ok, text) in enumerate(pool.map(converse, range(16))))


def test_events_warn_before_the_cut_and_hold_no_message_text(caplog):
    events, history = [], History().user("The password is hunter2.")
    keel = Keel(budget=1500, on_event=events.append)
    with caplog.at_level("INFO", "contextkeel"):
        reports = [keel.fit(history.work(1).request).report for _ in range(20)]
    report = next(report for report in reports if report.new_cut)
    assert [event.kind for event in events][:2] == ["near_budget", "cut"]
    assert events[1].data["tokens_after"] == report.tokens_after == sum(report.after.values())
    assert report.after["record"] > 0 and report.before["tool_results"] > report.after["tool_results"]
    assert "cut " in caplog.text and "hunter2" not in caplog.text + json.dumps([event.data for event in events])


def test_past_what_memory_holds_cuts_are_lost_gradually_and_an_event_says_so(monkeypatch):
    monkeypatch.setattr("contextkeel.compaction.cut_store.MEMORY_BYTES", 60_000)
    events, requests = [], []
    keel = Keel(budget=900, on_event=events.append)
    while "memory_full" not in {event.kind for event in events}:
        requests.append(History().user(f"I am user {len(requests)}.").work(12).request)
        keel.fit(requests[-1])
    assert len(requests) > 40
    assert sum(keel.fit(request).report.new_cut for request in requests) < len(requests) / 2
