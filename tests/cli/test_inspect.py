import os
import subprocess

import pytest
from cli.commands import EXAMPLES, PROGRAM, errand, figures, run, save
from histories import ALL_FORMATS, History, filler

from contextkeel.testing import judge


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_each_turns_tokens_are_close_to_what_the_provider_counts(tmp_path, format):
    history = errand(format)
    turns = figures("inspect", save(tmp_path, history.request))["conversations"][0]["turns"]
    field = history.dialect.history_field
    for earlier, turn in zip([{"input_tokens": 0}, *turns], turns, strict=False):
        sent = {**history.request, field: history.request[field][: turn["messages"]]}
        assert turn["input_tokens"] == pytest.approx(judge(sent, format).tokens, rel=0.1, abs=20)
        assert turn["cached_tokens"] == earlier["input_tokens"]
        assert sum(turn["layers"].values()) == turn["input_tokens"]


def test_cost_follows_the_given_prices_with_and_without_caching(tmp_path):
    found = figures("inspect", save(tmp_path, errand().request), "--price", "3,15,0.3,3.75")
    totals, last = found["totals"], found["conversations"][0]["turns"][-1]["input_tokens"]
    sent, output = totals["input_tokens"], totals["output_tokens"]
    assert found["unit"] == "USD" and totals["cost"] == pytest.approx((3 * sent + 15 * output) / 1e6)
    # Each token is written to the cache once, and read from then on.
    assert totals["cost_cached"] == pytest.approx((3.75 * last + 0.3 * (sent - last) + 15 * output) / 1e6)


def test_prices_and_the_window_come_from_the_catalogue_and_are_never_guessed(tmp_path):
    path = save(tmp_path, errand().request)
    unknown, known = figures("inspect", path), figures("inspect", path, "--model", "gpt-4o")
    assert (unknown["unit"], unknown["conversations"][0]["window"]) == ("relative", None)
    assert "$" not in run("inspect", path).out
    assert known["conversations"][0]["window"] == 128_000
    assert known["totals"] == figures("inspect", path, "--price", "2.5,10,1.25")["totals"]


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_parallel_results_are_put_down_to_their_own_tools(tmp_path, format):
    history = History(format).with_tools("small", "large").user("Go.")
    history.call([("a", "small", {}), ("b", "large", {})]).results(("b", filler(900)), ("a", filler(90)))
    found = figures("inspect", save(tmp_path, history.say("Done.").user("More?").request))
    large, small = found["largest_results"]
    assert (large["tool"], small["tool"]) == ("large", "small") and 8 < large["tokens"] / small["tokens"] < 11
    assert large["sent_tokens"] == 2 * large["tokens"] == found["sources"][0]["sent_tokens"]
    assert {source["layer"] for source in found["sources"]} == {"system", "schemas", "user", "assistant", "tool"}
    assert sum(source["sent_tokens"] for source in found["sources"]) == found["totals"]["input_tokens"]


def test_a_log_without_a_system_prompt_shows_none(tmp_path):
    assert "system prompt" not in run("inspect", save(tmp_path, errand().items)).out


def test_the_turn_that_hits_the_window_is_found_or_foreseen(tmp_path):
    path = save(tmp_path, History().user("Go.").work(60).request)
    course = figures("inspect", path, "--window", 3000)["conversations"][0]
    sizes, hit = [turn["input_tokens"] + turn["output_tokens"] for turn in course["turns"]], course["window_hit_at"]
    assert sizes[hit - 2] <= 3000 < sizes[hit - 1]
    shown = run("inspect", path, "--window", 3000).out
    assert f"is hit at turn {hit}" in shown and f"\n{hit:>4} " in shown and "░█" in shown
    early = figures("inspect", save(tmp_path, History().user("Go.").work(10).request), "--window", 3000)
    assert early["conversations"][0]["window_due_at"] == pytest.approx(hit, abs=2)


def test_steady_growth_has_one_largest_jump_and_not_one_a_turn(tmp_path):
    messages = [{"role": role, "content": "Hello."} for role in ("user", "assistant")] * 50
    assert len(figures("inspect", save(tmp_path, messages))["conversations"][0]["jumps"]) == 1


FAULTS = {
    "unanswered_call": lambda history: history.call([("a", "read", {})]).user("Well?"),
    "stray_result": lambda history: history.say("Yes.").results(("z", "from nowhere")),
    "empty": lambda history: history.say("Yes.").user(""),
}


@pytest.mark.parametrize("format", ALL_FORMATS)
@pytest.mark.parametrize("kind", FAULTS)
def test_faults_in_the_history_are_listed(tmp_path, format, kind):
    path = save(tmp_path, FAULTS[kind](History(format).user("Go.")).say("Done.").request)
    (fault,) = figures("inspect", path)["faults"]
    assert fault["kind"] == kind and f"message {fault['message']}: {fault['text']}" in run("inspect", path).out


def test_bad_calls_and_a_history_on_the_server_are_faults_but_a_last_open_call_is_not(tmp_path):
    def kinds(request):
        return [fault["kind"] for fault in figures("inspect", save(tmp_path, request))["faults"]]

    calls = [("a", "read", '{"page": '), ("a", "read", {})]
    assert kinds(History().user("Go.").call(calls).request) == ["bad_arguments", "repeated_id"]
    assert kinds(History("responses", previous_response_id="resp_1").user("Go.").request) == ["partial"]


def test_a_terminal_without_unicode_still_gets_a_chart():
    command, ascii_only = [*PROGRAM, "inspect", EXAMPLES / "shop-zh.json"], {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert b"---#" in subprocess.run(command, capture_output=True, env=ascii_only, check=True).stdout
