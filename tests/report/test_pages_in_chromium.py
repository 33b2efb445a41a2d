import json
import shutil

import pytest
from cli.commands import EXAMPLES, errand, figures, json_lines, run, save
from histories import History
from playwright.sync_api import sync_playwright
from traces.scenes import traced

CHINESE = EXAMPLES / "shop-zh.json"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as launched:
        yield launched


@pytest.fixture
def page_of(browser, tmp_path):
    """Opens a command's page. Whatever the test does there must cause no error and load nothing else."""
    page, path, trouble, requests = browser.new_page(), tmp_path / "page.html", [], set()
    page.on("pageerror", trouble.append)
    page.on(
        "console", lambda message: trouble.append(message.text)
    )  # which includes loads that the page's policy blocks
    page.on("request", lambda request: requests.add(request.url))

    def page_of(*words):
        run(*words, "--html", path)
        page.goto(path.as_uri())
        return page

    yield page_of
    page.close()
    assert not trouble and requests == {path.as_uri()}


def test_the_inspection_shows_the_figures_and_follows_the_picked_turn(page_of):
    words = "inspect", EXAMPLES / "shop.json", CHINESE, "--window", 1200
    found, page = figures(*words), page_of(*words)
    assert f"{found['totals']['input_tokens']:,}" in page.inner_text(".figures")
    assert page.locator("svg").count() == 2 and "洗涤前请拉好所有拉链" in page.inner_text("#results")
    assert page.locator("#sources tbody tr").count() == len(found["sources"])
    for place, course in enumerate(sorted(found["conversations"], key=lambda each: -each["cost"])):
        page.select_option("#conversation", index=place)
        page.fill("#turn", "4")
        assert f"Turn 5: {course['turns'][4]['input_tokens']:,} tokens in" in page.inner_text("#readout")
        assert f"hit at turn {course['window_hit_at']}" in page.inner_text("#verdict")


def test_a_picked_turn_shows_the_original_beside_the_view(page_of, tmp_path):
    request = errand().request
    page = page_of("compare", save(tmp_path, request), "--budget", 800, "--save", 5)
    assert page.locator("#scores tbody tr").count() == 5 and "5%" in page.inner_text("#advice")
    page.fill("#turn", "1")
    assert page.inner_text("#original") == page.inner_text("#view") and "请为订单" in page.inner_text("#view")

    page.select_option("#strategy", label="truncate")
    page.click("#next-loss")
    assert "Turn 16 of 17" in page.inner_text("#readout") and page.inner_text("#readout .lost") == "card_7731"
    assert "card_7731" in page.inner_text("#original") and "card_7731" not in page.inner_text("#view")
    assert page.locator("#original .message").count() == 31 and "refund" in page.inner_text("#reply")
    left, right = (page.locator(pane).bounding_box() for pane in ("#original", "#view"))
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]

    page.select_option("#strategy", label="record")
    assert page.inner_text("#view .made mark") == "card_7731" and page.is_disabled("#next-loss")
    assert page.locator("#original .gone").count() + page.locator("#view .message:not(.made)").count() == 31


@pytest.mark.parametrize("command", ["inspect", "compare"])
def test_a_logs_text_stays_text(page_of, tmp_path, command):
    hostile = "</script><!--<img src=x onerror=window.ran=1><script>window.ran=1</script>$data\u2028(\ud800"
    history = History(model=hostile).user("Go.").step(hostile, {}, hostile).work(12)
    history.step("use", {"value": "<img src=x onerror=window.ran=1>"}, "ok")
    page = page_of(command, save(tmp_path, json.dumps(history.request), "<b>log.json"))
    assert "</script><!--<img src=x" in page.text_content("main") and "<b>log.json" in page.text_content("main")
    assert page.locator("img, b, main script").count() == 0 and page.evaluate("window.ran") is None


@pytest.mark.parametrize("command", ["inspect", "compare"])
def test_nothing_runs_off_a_phones_screen(page_of, command):
    page = page_of(command, CHINESE)
    page.set_viewport_size({"width": 360, "height": 740})
    edges = page.eval_on_selector_all("main *", "all => all.map(each => each.getBoundingClientRect().right)")
    assert len(edges) > 100 and max(edges) <= 360


@pytest.mark.parametrize("command", ["inspect", "compare"])
def test_one_lone_message_makes_a_page(page_of, tmp_path, command):
    text = page_of(command, save(tmp_path, [{"role": "user", "content": "Hi"}])).inner_text("main")
    assert "Turn 1" in text and "NaN" not in text and "undefined" not in text


def test_pages_of_large_logs_say_what_they_leave_out(page_of, tmp_path):
    short = [History().user(f"Task {number}.").say("Done.").request for number in range(40)]
    path = save(tmp_path, json_lines([History().user("Go.").work(170, words=5).request, *short]))
    assert "The 30 costliest of 41" in page_of("inspect", path).inner_text("#turns")
    text = page_of("compare", path, "--budget", 2500).inner_text("#explorer")
    assert "the 6 largest conversations" in text and "of this one's 171 turns" in text
    assert "messages are left off this page" in text


def test_a_trace_opens_where_a_text_left_the_view_and_keeps_it_as_text(page_of, tmp_path):
    text = "白驼山 </script><img src=x onerror=alert(1)> $title <!--"
    keel, history = traced(tmp_path / "trace", budget=700, strategy="truncate"), History(model=text).user("Go.")
    history.step("find", {}, text)
    with keel.scope(tenant=text):
        is_kept = ["白驼山" in str(keel.fit(history.work(1).request).request["messages"]) for _ in range(12)]
    page = page_of("trace", tmp_path / "trace", "--why", text)
    assert f"left the view at turn {is_kept.index(False) + 1}" in page.inner_text("#verdict")
    assert page.inner_text("#original .gone mark") == text and text not in page.inner_text("#view")
    page.click("#why button")
    assert page.inner_text("#view mark") == text and page.locator("#original .gone, img").count() == 0
    page = page_of("trace", tmp_path / "trace")
    assert page.locator("#turns tbody tr").count() == 12 and "cut " in page.inner_text("#readout")
