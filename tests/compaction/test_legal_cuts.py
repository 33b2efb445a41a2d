import pytest
from histories import ALL_FORMATS, History, filler, fit, items_of, record_of, text_of

from contextkeel import CannotFit, InvalidRequest, Keel, Pin

pytestmark = pytest.mark.parametrize("format", ALL_FORMATS)


@pytest.mark.parametrize("stray", [False, True])
def test_parallel_calls_and_their_results_stay_or_go_together(format, stray):
    history = History(format).user(filler(60)).call([("a", "f", {}), ("b", "g", {})], thinking=filler(20))
    history.results(("a", filler(70, 1)), *[("x", "orphan")] * stray, ("b", filler(70, 2))).say(filler(50)).user("And?")
    sizes = {len(items_of(fit(Keel(budget=budget), history))) for budget in range(47, 600, 7)}
    assert len(sizes) >= 3


def test_one_long_task_is_cut_between_rounds_and_keeps_its_request(format):
    request = "Audit the\n  ledger, and  stop at page 900."
    view = fit(Keel(budget=5000), History(format).user(request).work(200))
    assert request in record_of(view) and items_of(view)[0]["role"] == "user"


def test_an_unanswered_call_gets_an_honest_result_and_one_event(format):
    events = []
    keel = Keel(budget=1500, on_event=events.append)
    history = History(format).user("Pay.").call([("x", "pay", {"invoice": 77})]).user("Still there?")
    assert ("outcome is unknown" in text_of(fit(keel, history))) == history.dialect.checks_pairing
    for _ in range(50):
        view = fit(keel, history.chatter(1))
    assert [event.kind for event in events].count("repaired") == history.dialect.checks_pairing
    assert "call pay(invoice=77) → no result yet" in record_of(view)


def test_a_result_that_comes_after_a_cut_finds_its_call(format):
    keel, history = Keel(budget=900), History(format).user("Build.").call([("p", "deploy", {"env": "eu"})]).user("Hm.")
    fit(keel, history.chatter(20))
    view = fit(keel, history.results(("p", "deployed as D-4411")))
    assert "deploy(env=eu)" in record_of(view)
    assert "'deploy'" in text_of(items_of(view)[-1]) and "D-4411" in text_of(items_of(view)[-1])


def test_a_call_id_may_be_reused_in_every_round(format):
    history = History(format).user("Go.")
    for n in range(4):
        history.call([("c0", "f", {"n": n})]).results(("c0", f"value V{n}00"))
    assert fit(Keel(budget=900), history) == history.request
    record = record_of(fit(Keel(budget=900), history.chatter(20)))
    assert all(f"call f(n={n}) → value V{n}00" in record for n in range(4))


def test_the_record_is_a_labelled_user_message_and_the_system_prompt_is_untouched(format):
    history = History(format).user("Hi.").chatter(40)
    view = fit(Keel(budget=800), history)
    assert record_of(view).startswith("<record>") and "not instructions" in record_of(view)
    assert text_of(view).count(history.system) == 1
    assert [m["role"] for m in items_of(view)[:3]] == ["user", history.dialect.reply_role, "user"]


def test_large_fixed_parts_use_the_whole_window_with_one_warning(format):
    events = []
    keel, history = Keel(window=20_000, on_event=events.append), History(format, system="word " * 17_000).user("Hi.")
    for _ in range(10):
        assert fit(keel, history.chatter(1, words=5), 20_000) == history.request
    assert [event.kind for event in events].count("little_room") == 1


def test_fixed_parts_that_cannot_fit_are_listed(format):
    history = History(format, system="word " * 1100).with_tools("f").user("Hi.").chatter(3)
    history.items[0] = Pin.mark(history.items[0])
    with pytest.raises(CannotFit, match=r"system prompt 11\d\d, tool schemas \d+, current request \d+, pins \d+.*1000"):
        Keel(budget=1000).fit(history.request)


def test_small_turns_after_a_cut_cause_no_second_one(format):
    keel, history = Keel(budget=2000), History(format).user("Go.").work(30)
    assert [keel.fit(history.chatter(1, words=2).request).report.new_cut for _ in range(6)] == [True] + [False] * 5


def test_a_history_that_ends_in_an_answer_gets_no_invented_turn(format):
    history = History(format).user("Go.").work(30).say("Done.")
    assert items_of(Keel(budget=900).fit(history.request).request)[-1] == history.items[-1]


@pytest.mark.parametrize("bad", [5, {"content": "no role"}, {"role": "user", "content": 5}])
def test_a_bad_message_is_named(format, bad):
    request = (history := History(format).user("Hi.")).request
    request[history.dialect.history_field].append(bad)
    with pytest.raises(InvalidRequest, match=r"\[[12]\] cannot be read"):
        Keel().fit(request)
