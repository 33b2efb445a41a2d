import json
import re
from itertools import product

import pytest
from histories import ALL_FORMATS, FORMATS, History, filler, fit, items_of, record_of, text_of

from contextkeel import Keel, Shorten


def sent_result(result, **settings):
    history = History().user("Look.").step("fetch", {}, result)
    return items_of(fit(Keel(**{"budget": 2000, **settings}), history))[-1]["content"]


@pytest.mark.parametrize(("format", "as_blocks"), [*product(ALL_FORMATS, [False]), *product(FORMATS, [True])])
def test_head_and_end_survive_and_the_missing_size_is_stated(format, as_blocks):
    text = f"FIRST {filler(60_000)} LAST"
    kind = "input_text" if format == "responses" else "text"
    history = History(format).user("Look.").step("f", {}, [{"type": kind, "text": text}] if as_blocks else text)
    view = items_of(fit(Keel(budget=2000), history))
    shown = text_of(view[-1])
    assert view[:2] == history.items[:2] and "FIRST" in shown and "LAST" in shown
    assert abs(int(re.search(r"<(\d+) chars left out", shown)[1]) + len(shown) - len(text)) < 150


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_many_parallel_results_share_the_room(format):
    history = History(format).user("Look.").call([(f"c{n}", "f", {}) for n in range(20)])
    history.results(*[(f"c{n}", f"R{n}x {filler(400, n)}") for n in range(20)])
    shown = text_of(items_of(fit(Keel(budget=4000), history))[2:])
    assert all(f"R{n}x" in shown for n in range(20))


def test_errors_survive_at_the_end_and_in_the_middle():
    assert sent_result("\n".join(["a b " * 12_500, "c d " * 12_500, "e f " * 12_500 + "Error: disk full"])).endswith(
        "disk full"
    )
    log = [f"step {n} ok" for n in range(5000)]
    log[2500] = "ValueError: bad row 2500"
    assert "ValueError: bad row 2500" in sent_result("\n".join(log))


def test_the_error_flag_survives():
    history = History("anthropic").user("Look.").step("f", {}, filler(9000))
    history.items[-1]["content"][0]["is_error"] = True
    assert items_of(fit(Keel(budget=900), history))[-1]["content"][0]["is_error"] is True
    assert "call f() → FAILED" in record_of(fit(Keel(budget=900), history.work(3)))


def test_shortened_json_still_parses():
    rows = [{"id": n, "名称": f"商品{n}"} for n in range(10_000)]
    kept = json.loads(sent_result(json.dumps({"status": "ok", "rows": rows, "next": "p2"})))
    (gap,) = [row for row in kept["rows"] if isinstance(row, str)]
    assert (kept["status"], kept["next"], kept["rows"][0], kept["rows"][-1]) == ("ok", "p2", rows[0], rows[-1])
    assert int(gap.split()[0]) + len(kept["rows"]) - 1 == 10_000


def test_only_the_ends_of_a_huge_page_are_parsed_and_the_rest_is_counted():
    rows = "".join(f"<p>row {n} {'wide ' * 100}</p>" for n in range(20_000))
    shown = sent_result(f"<html><h1>FIRST</h1>{rows}<p>LAST</p>")
    assert shown.startswith("# FIRST") and shown.endswith("LAST") and "<p>" not in shown
    assert int(re.search(r"<(\d+) chars left out", shown)[1]) == pytest.approx(len(rows), rel=0.02)


def test_a_page_loses_its_markup_and_keeps_its_links():
    page = f"<html><style>{'a{b:c}' * 5000}</style><script>evil()</script><h1>价格</h1><p>See <a href='/p/7'>this</a>."
    assert sent_result(page) == "# 价格\nSee this (/p/7)."


def test_repeated_lines_are_folded():
    assert sent_result("start\n" + "waiting\n" * 9000 + "done") == "start\nwaiting [×9000]\ndone"


@pytest.mark.parametrize(
    "make",
    [
        lambda: "[" * 10_000 + "]" * 10_000,
        lambda: '{"a":' * 900 + json.dumps(filler(5000)) + "}" * 900,
        lambda: "x" * 1_000_000,
        lambda: " " * 1_000_000 + "end",
        lambda: "<div>" * 200_000,
        lambda: "a='" + "(" * 500_000,
        lambda: json.dumps([{"n": n} for n in range(300_000)]),
    ],
)
def test_hostile_shapes_give_a_valid_view_both_new_and_old(make):
    keel, history = Keel(budget=1500), History().user("Look.").step("fetch", {}, make())
    fit(keel, history)
    assert "<record>" in record_of(fit(keel, history.work(20)))


@pytest.mark.parametrize("format", ALL_FORMATS)
@pytest.mark.parametrize("later_steps", [0, 3])
def test_old_arguments_are_whole_or_plainly_absent(format, later_steps):
    body = "OPENING " + filler(3000)
    history = History(format).user("Save.").step("write", {"path": "a/b.py", "body": body}, "ok").work(later_steps)
    shown = text_of(fit(Keel(budget=1200), history))
    assert "OPENING" not in shown
    assert f"call write(path=a/b.py, body=<{len(body)} chars left out by contextkeel>) → ok" in shown


def test_per_tool_rules_apply_from_the_first_send():
    order = json.dumps({"order": {"id": "A1", "note": "x", "items": [{"sku": "S1", "price": 1}]}})
    assert (
        sent_result(order, results={"fetch": Shorten(fields=["id", "items.sku"])})
        == '{"order":{"id":"A1","items":[{"sku":"S1"}]}}'
    )
    assert sent_result("abc", results={"fetch": str.upper}) == "ABC"
    assert sent_result("abc", results={"other": str.upper}) == "abc"
    assert 100 < len(sent_result(filler(500), results={"fetch": Shorten(max_tokens=50)})) < 400
