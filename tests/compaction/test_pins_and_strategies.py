import pytest
from histories import ALL_FORMATS, History, filler, fit, items_of, record_of, text_of

from contextkeel import CannotFit, Keel, Pin, Plan, Score, SettingsError


def rounds(count):
    history = History().user("question 0")
    for n in range(1, count):
        history.say(f"answer {n - 1}").user(f"question {n}")
    return history


@pytest.mark.parametrize("format", ALL_FORMATS)
@pytest.mark.parametrize("strategy", ["record", "anchor", "score", "summary"])
def test_pins_are_in_every_request_once_and_word_for_word(format, strategy):
    keel = Keel(budget=1500, strategy=strategy, pin=Pin(tools=["stock"]), summarizer=lambda prompt: "Nothing to note.")
    rule, stock = "Ship only\n  to Oslo.", '{"sku": "S-1",  "left": 3}'
    history = History(format).user("Hi.").chatter(1).say("Yes?")
    history.items.append(Pin.mark(history.dialect.user(rule)))
    history.step("stock", {"sku": "S-1"}, stock)
    for _ in range(80):
        shown = text_of(fit(keel, history.chatter(1)))
        assert shown.count(rule) == shown.count(stock) == shown.count(history.system) == 1
    assert f"call stock(sku=S-1) → {stock}" in shown


@pytest.mark.parametrize("pin", [Pin(keywords=["退款"]), Pin(when=lambda message: "退款" in str(message["content"]))])
def test_pins_by_keyword_and_by_predicate(pin):
    history = History().user("Hi.").say("七天内可以退款。").user("Ok.").chatter(50)
    assert "assistant: 七天内可以退款。" in record_of(fit(Keel(budget=900, strategy="anchor", pin=pin), history))
    assert "退款" not in text_of(fit(Keel(budget=900, strategy="anchor"), history))


def test_a_pin_can_be_removed_and_the_new_task_is_the_last_word():
    keel, history = Keel(budget=900, strategy="truncate"), History().user("Task one.", keel_pin=True).work(20)
    history.say("Done.").user("Task two.").work(20)
    assert "user: Task one.\n…21\nuser: Task two." in record_of(fit(keel, history))
    del history.items[0]["keel_pin"]
    assert "Task one." not in record_of(fit(keel, history))


def test_the_oldest_rule_pins_give_way_with_an_event():
    events, history = [], History().user("Go.")
    for n in range(30):
        history.step("stock", {}, f"P{n}: {filler(50, n)}")
    keel = Keel(budget=1500, strategy="anchor", pin=Pin(tools=["stock"]), on_event=events.append)
    shown = text_of(fit(keel, history.work(20)))
    assert "P29:" in shown and "P0:" not in shown
    assert [e.data["count"] for e in events if e.kind == "pins_dropped"] == [30 - shown.count("call stock")]


@pytest.mark.parametrize("later_steps", [0, 5])
def test_an_explicit_pin_that_cannot_fit_is_an_error(later_steps):
    history = History().user("Go.").step("read", {}, filler(2000))
    history.items[-1] = Pin.mark(history.items[-1])
    with pytest.raises(CannotFit, match="pins"):
        Keel(budget=1000).fit(history.work(later_steps).request)


def test_truncate_keeps_the_last_rounds_until_max_rounds_is_passed_again():
    keel = Keel(strategy="truncate", max_rounds=6, keep_rounds=3)
    views = {count: items_of(keel.fit(rounds(count).request).request) for count in range(1, 12)}
    assert [len(view) for view in views.values()] == [1, 3, 5, 7, 9, 11, 5, 7, 9, 11, 5]
    assert views[7] == rounds(7).items[-5:]


def test_max_rounds_cuts_the_bill_long_before_the_window_is_full():
    history = History().user("My order is W-20931.").chatter(60)
    fitted = Keel(window=200_000, max_rounds=10, keep_rounds=4).fit(history.request)
    assert items_of(fitted.request)[-7:] == history.items[-7:] and "W-20931" in record_of(fitted.request)
    assert fitted.report.tokens_after < fitted.report.tokens_before / 4


def test_score_keeps_what_matters_in_its_order():
    history = History().user("hi").say("Hello!").user("Order W-20931 please.").say("Thanks!").user("About the warranty")
    record = record_of(fit(Keel(budget=700, strategy=Score(keywords=["warranty"])), history.chatter(40)))
    assert record.index("W-20931") < record.index("warranty") and "Hello!" not in record


def test_a_strategy_of_ones_own():
    class KeepLookups:
        def plan(self, steps, room, keep_rounds):
            return Plan(first_kept=len(steps) - 1, quote=[n for n, step in enumerate(steps) if "lookup" in step.tools])

    history = History().user("Go.").work(9).step("lookup", {}, "found it").work(9)
    view = fit(Keel(budget=700, strategy=KeepLookups()), history)
    assert "user: Go.\n…9\ncall lookup() → found it\n…8\n" in record_of(view) and len(items_of(view)) == 3


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"strategy": "best"}, "strategy"),
        ({"budget": "900"}, "budget"),
        ({"window": 10, "budget": 20}, "above window"),
        ({"max_rounds": 2, "keep_rounds": 3}, "keep_rounds"),
        ({"results": {"fetch": 5}}, "fetch"),
    ],
)
def test_a_wrong_setting_is_named(settings, named):
    with pytest.raises(SettingsError, match=named):
        Keel(**settings)
