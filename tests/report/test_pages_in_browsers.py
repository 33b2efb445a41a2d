import json

import pytest
from cli.commands import EXAMPLES, errand, figures, json_lines, run, save
from histories import History, filler
from report.browsers import chromium, firefox

from contextkeel.testing import Provider

SHOP, CHINESE = EXAMPLES / "shop.json", EXAMPLES / "shop-zh.json"
IS_IN_SIGHT = (
    "((box, pane) => box.top >= pane.top - 1 && box.bottom <= pane.bottom)"
    "(each.getBoundingClientRect(), each.closest('.messages').getBoundingClientRect())"
)


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request, tmp_path_factory):
    with chromium() if request.param == "chromium" else firefox(tmp_path_factory.mktemp("firefox")) as launched:
        yield launched


@pytest.fixture
def page_of(browser, tmp_path):
    """Opens a command's page. Whatever the test does there must cause no error and load nothing else."""

    def page_of(*words, width=1280):
        browser.found = figures(*words, "--html", path := tmp_path / f"{words[0]}.html")
        browser.open(path, width)
        return browser

    browser.trouble.clear()
    yield page_of
    assert browser.trouble == []


def test_the_inspection_shows_the_figures_and_follows_the_picked_turn(page_of):
    page = page_of("inspect", SHOP, CHINESE, "--window", 1200, "--price", "3,15,0.3")
    assert f"{page.found['totals']['input_tokens']:,}" in page.text(".figures")
    assert page.found["sources"][0]["label"] in page.text("#headline") and "洗涤前请拉好所有拉链" in page.text(
        "#results"
    )
    assert len(page.each("#sources tbody tr")) == len(page.found["sources"])
    for place, course in enumerate(sorted(page.found["conversations"], key=lambda each: -each["cost"])):
        page.choose("#conversation", place)
        page.choose("#turn", 4)
        assert f"Turn 5: {course['turns'][4]['input_tokens']:,} tokens in" in page.text("#readout")
        assert f"hit at turn {course['window_hit_at']}" in page.text("#verdict")
        assert page.each("#totals strong") == [f"${course[name]:.4f}" for name in ("cost", "cost_cached")]


def test_every_large_jump_of_a_long_conversation_is_shown_with_its_cause(page_of, tmp_path):
    history = History().user("Go.").work(150, words=5).step("dump", {}, "Rows: " + filler(900))
    history.work(150, words=5).say("Done.").user("Pasted: " + filler(500)).work(100, words=5)
    page = page_of("inspect", path := save(tmp_path, history.request))
    assert page.each("#jumps button") == ["Turn 152", "Turn 303"]
    page.point("#tokens-chart .jump:nth-of-type(2)")
    assert "Turn 303" in page.text("#readout") and "the user's message (message 605). Pasted:" in page.text("#readout")
    assert page.each("#cost-chart .tip", "each.textContent")[0].startswith("Turn 303")
    page.click("#results button")
    assert "Turn 152" in page.text("#readout") and "a result of dump (message 303). Rows:" in page.text("#readout")
    chart, _, jumps = run("inspect", path).out.partition("Largest jumps")
    assert "\n 152 " in chart and "\n 303 " in chart and "a result of dump, message 303" in jumps


@pytest.mark.parametrize("command", ["inspect", "compare"])
def test_after_back_the_controls_and_the_page_agree(page_of, tmp_path, command):
    page = page_of(command, SHOP, CHINESE)
    page.choose("#conversation", 1)
    page.choose("#turn", 3)
    before = page.text("main"), page.each("select, input", "each.value")
    page.open(save(tmp_path, "<!doctype html><meta charset=utf-8><p>Elsewhere", "other.html"))
    page.back()
    assert (page.text("main"), page.each("select, input", "each.value")) == before


def test_a_picked_turn_shows_the_original_beside_the_view(page_of, tmp_path):
    page = page_of("compare", save(tmp_path, errand().request), "--budget", 900, "--save", 5)
    assert len(page.each("#scores tbody tr")) == 5 and "5%" in page.text("#advice")
    assert page.text("#headline").startswith("record") and "recall tool" in page.text("#scores")
    assert all(row["about"] in page.text("#scores") for row in page.found["strategies"])
    page.choose("#turn", 1)
    assert page.text("#original") == page.text("#view") and "请为订单" in page.text("#view")

    page.choose("#strategy", 0)
    page.click("#next-loss")
    assert "Turn 16 of 17" in page.text("#readout") and page.text("#readout .lost") == "card_7731"
    assert "card_7731" in page.text("#original") and "card_7731" not in page.text("#view")
    assert len(page.each("#original .message")) == 31 and "refund" in page.text("#reply")
    left, right = page.each("#original, #view", "each.getBoundingClientRect().toJSON()")
    assert left["top"] == right["top"] and left["right"] < right["left"]

    page.choose("#strategy", 3)
    assert page.text("#view .made mark") == "card_7731" and page.each("#next-loss", "each.disabled") == [True]
    assert len(page.each("#original .gone, #view .message:not(.made)")) == 31


def test_every_loss_is_one_click_away_with_its_message_named(page_of, tmp_path, monkeypatch):
    monkeypatch.setattr("contextkeel.report.exhibits.CHARACTERS", 100_000)
    found = f"Order A-20417 is another. {filler(4000)} The parcel of order A-204 is late. {filler(300)}"
    long = History().user("Go.").work(80, words=5).step("find", {}, found).work(80, words=5)
    long.step("chase", {"order": "A-204"}, "ok").say("Done.")
    larger = [History().user(f"Read {n}.").say(filler(9000 + n)).request for n in range(6)]
    page = page_of(
        "compare", save(tmp_path, json_lines([*larger, errand(steps=30).request, long.request])), "--budget", 1500
    )
    assert sum(row["lost_values"] for row in page.found["strategies"]) == len(page.each("#losses button")) > 2

    page.click("#losses tr:last-child button")
    assert "A-204 from message 163" in page.text("#readout") and "line 8" in page.text("#explorer")
    assert page.each("#original mark") == ["A-204"] and "left off this page" in page.text(".source")
    assert page.text(".source .title").startswith("message 163")
    assert page.each(".source mark, .source .title", IS_IN_SIGHT) == [True, True]
    while page.each(".fold"):
        page.click(".fold")
    assert len(page.each("#original .message")) == 323

    page.choose("#conversation", 0)
    page.click("#next-loss")
    assert page.text("#readout .lost") == "card_7731" and "line 7" in page.text("#explorer")


def test_a_turn_that_cannot_fit_has_no_view(page_of, tmp_path):
    page = page_of("compare", save(tmp_path, errand().request), "--budget", 60)
    assert "No view fits the budget of 60" in page.text("#view") and page.each("#view .message") == []
    assert "no strategy kept any" in page.text("#headline")


def test_strategies_with_notes_have_their_rows_and_views(page_of, tmp_path):
    with Provider(default_reply="The order is delivered, and its payment is card_7731.").serve() as url:
        options = "--budget", 1500, "--notes-model", "writer", "--base-url", url + "/v1"
        page = page_of("compare", save(tmp_path, errand(steps=30).request), *options, width=360)
    assert page.each("#scores strong")[-2:] == ["summary", "record + notes"]
    for place in (4, 5):
        page.choose("#strategy", place)
        assert "The order is delivered" in page.text("#view .made") and "card_7731" in page.each("#view mark")
    assert max(page.each("main *", "each.getBoundingClientRect().right")) <= 360


@pytest.mark.parametrize("command", ["inspect", "compare"])
def test_a_logs_text_stays_text(page_of, tmp_path, command):
    hostile = "</script><!--<img src=x onerror=window.ran=1><script>window.ran=1</script>$data\u2028(\ud800"
    history = History(model=hostile).user("Go.").step(hostile, {}, hostile).work(12)
    history.step("use", {"value": "<img src=x onerror=window.ran=1>"}, "ok")
    page = page_of(command, save(tmp_path, json.dumps(history.request), "<b>log.json"))
    assert "</script><!--<img src=x" in page.text("main") and "<b>log.json" in page.text("main")
    assert page.each("img, b, main script") == [] and page.run("window.ran") is None


@pytest.mark.parametrize("command", ["inspect", "compare"])
def test_nothing_runs_off_a_phones_screen(page_of, tmp_path, command):
    path = save(tmp_path, CHINESE.read_bytes(), "a-very-long-name" * 8 + ".json")
    page = page_of(command, path, SHOP, "--price", "0.0123,0.5", width=360)
    edges = page.each("main *", "each.getBoundingClientRect().right")
    assert len(edges) > 100 and max(edges) <= 360
    page.choose("#conversation", page.each("#conversation option", "each.text.includes('long')").index(True))
    assert str(path) in page.text("main")
    assert all(
        page.each(
            "svg text", "((box) => box.x >= 0 && box.x + box.width <= each.parentNode.clientWidth)(each.getBBox())"
        )
    )


@pytest.mark.parametrize("command", ["inspect", "compare"])
def test_one_lone_message_makes_a_page(page_of, tmp_path, command):
    text = page_of(command, save(tmp_path, [{"role": "user", "content": "Hi"}])).text("main")
    assert "Turn 1" in text and "NaN" not in text and "undefined" not in text


def test_pages_of_many_conversations_say_what_they_leave_out(page_of, tmp_path):
    path = save(tmp_path, json_lines(History().user(f"Task {number}.").say("Done.").request for number in range(41)))
    assert "The 30 costliest of 41" in page_of("inspect", path).text("#turns")
    assert "the largest conversations" in page_of("compare", path).text("#explorer")
