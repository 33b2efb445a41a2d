import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest
from cli.commands import EXAMPLES, PROGRAM, errand, figures, refusal, run, save
from histories import ALL_FORMATS, History, filler

from contextkeel import Keel
from contextkeel.testing import Fault, Provider

PRICE = ["--price", "3,15,0.3,3.75"]


def rows(*words):
    return {row["strategy"]: row for row in figures("compare", *words)["strategies"]}


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_the_record_keeps_the_value_that_truncation_loses(tmp_path, format):
    path = save(tmp_path, errand(format).request)
    found = rows(path, "--budget", 800)
    assert list(found) == ["full history", "truncate", "anchor", "score", "record"]
    full, truncate, record = found["full history"], found["truncate"], found["record"]
    assert [(row["lost_values"], row["broken_steps"]) for row in (full, truncate, record)] == [(0, 0), (1, 1), (0, 0)]
    assert full["cuts"] == 0 < record["cuts"] and record["sent_tokens"] < full["sent_tokens"]
    totals = figures("inspect", path)["totals"]
    assert (full["sent_tokens"], full["cost"]) == (totals["input_tokens"], pytest.approx(totals["cost_cached"]))


def test_the_table_says_what_its_figures_stand_for():
    out = run("compare", EXAMPLES / "shop.json").out
    assert "Lost values stand in for task completion" in out
    assert all(word in out for word in ("lost", "broken", "tokens sent", "cost", "cuts", "record"))


def test_logs_that_say_nothing_and_budgets_that_cannot_be_met_do_not_look_like_success(tmp_path):
    path = save(tmp_path, errand().request)
    out = run("compare", path, "--budget", 100_000).out
    assert "No turn was scored" in out and "0.0%" not in out
    assert rows(path, "--budget", 20)["record"]["lost"] == 1
    assert "cannot be cut exceed the budget" in run("compare", path, "--budget", 20).out


def bill(history, keel):
    """By the simulated provider's own counts and cache, with none of the command's code."""
    provider, request, total = Provider(), history.request, 0
    client = provider.http_client()
    for stop, reply in enumerate(request["messages"]):
        if reply["role"] == "assistant":
            view = keel.fit({**request, "messages": request["messages"][:stop]}).request
            client.post("http://provider.test/v1/chat/completions", json=view).raise_for_status()
            sent = provider.requests[-1]
            total += 0.3 * sent.cached_tokens + 3.75 * (sent.tokens - sent.cached_tokens)
    return total


def test_the_recommended_budget_reaches_its_saving_on_the_providers_bill(tmp_path):
    history = History().user("Read it all.").work(70, words=200)
    path, input_only = save(tmp_path, history.request), ["--price", "3,0,0.3,3.75"]
    found = figures("compare", path, "--save", "25%", *input_only)
    advice, full = found["advice"], bill(history, Keel(budget=10**6))
    assert advice["reached"] and found["budget"] == advice["budget"]
    assert f"budget={advice['budget']} and summarizer=None" in advice["text"]
    saving = 1 - bill(history, Keel(budget=advice["budget"], summarizer=None)) / full
    assert saving >= 0.25 and saving == pytest.approx(advice["saving"], abs=0.015)
    assert 1 - bill(history, Keel(budget=2 * advice["budget"])) / full < 0.25  # it gives up no more than it must


def test_a_saving_that_is_out_of_reach_is_not_promised(tmp_path):
    advice = figures("compare", save(tmp_path, errand(steps=40).request), "--save", 95)["advice"]
    assert not advice["reached"] and 0 < advice["saving"] < 0.95 and "No budget tried saves 95%" in advice["text"]
    short = save(tmp_path, History().user(filler(50)).say("Yes.").request)
    assert figures("compare", short, "--save", 10)["advice"]["budget"] is None


def chat_that_refers_back():
    history = History().user("Hello.")
    for n in range(40):
        history.say(f"Noted. {filler(12)}").user(f"Parcel P-{n}07 goes to depot D{n}9. Where does P-{n // 3}07 go?")
    return history.say("Done.")


@pytest.mark.parametrize("history", [errand(steps=40), chat_that_refers_back()], ids=["with tools", "a chat"])
def test_the_replay_sends_what_a_wrapped_client_would(tmp_path, history):
    provider, request = Provider(), history.request
    client = Keel(budget=1500, summarizer=None).http_client(provider.http_client())
    for stop, reply in enumerate(request["messages"]):
        if reply["role"] == "assistant":
            client.post(
                "http://provider.test/v1/chat/completions", json={**request, "messages": request["messages"][:stop]}
            )
    sent = [each.body for each in provider.requests if each.route == "reply"]
    assert ("recall" in json.dumps(sent[-1].get("tools"))) == ("tools" in request)
    # The provider counts a little differently, which may move a cut by a turn.
    counted = sum(Keel().fit(body).report.tokens_after for body in sent)
    assert rows(save(tmp_path, request), "--budget", 1500)["record"]["sent_tokens"] == pytest.approx(counted, rel=0.05)


def test_a_long_conversation_with_many_cuts_is_sampled_and_said_to_be(tmp_path, monkeypatch):
    monkeypatch.setattr("contextkeel.report.sampling.MOST_TURNS", 100)
    monkeypatch.setattr("contextkeel.report.sampling.SAMPLES", 2)
    words = "compare", save(tmp_path, History().user("Go.").work(150, words=30).request), "--budget", 800
    estimate, exact = figures(*words), figures(*words, "--every-turn")
    assert (estimate["sampled_conversations"], exact["sampled_conversations"]) == (1, 0)
    assert any("estimates" in warning for warning in estimate["warnings"])
    for estimated, row in zip(estimate["strategies"], exact["strategies"], strict=True):
        assert estimated["cost"] == pytest.approx(row["cost"], rel=0.1)


def test_a_notes_model_adds_two_strategies_and_its_calls_are_billed(tmp_path, monkeypatch):
    monkeypatch.setenv("CONTEXTKEEL_NOTES_KEY", "for-notes")
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-host")
    notes = "The order is delivered, and its payment is card_7731."
    provider = Provider(api_key="for-notes", default_reply=notes)
    path = save(tmp_path, errand(steps=30).request)
    with provider.serve() as url:
        found = rows(path, "--budget", 1500, *PRICE, "--notes-model", "writer", "--base-url", url + "/v1")
    calls = [request for request in provider.requests if request.route == "reply"]
    assert calls and {request.model for request in calls} == {"writer"}
    assert found["summary"]["lost"] == found["record + notes"]["lost"] == 0 < found["truncate"]["lost"]
    assert found["record + notes"]["sent_tokens"] > found["record"]["sent_tokens"] + calls[-1].tokens / 2
    assert found["record + notes"]["cost"] > found["record"]["cost"]
    assert "for-another-host" not in json.dumps([dict(request.headers) for request in provider.requests])


def test_a_notes_model_that_fails_stops_the_comparison(tmp_path):
    path = save(tmp_path, errand(steps=30).request)
    with Provider(faults=lambda request: Fault.auth()).serve() as url:
        assert "status 401" in refusal("compare", path, "--budget", 1500, "--notes-model", "m", "--base-url", url)


def test_a_terminal_shows_progress_while_the_json_stays_clean():
    screen, terminal = pty.openpty()
    command, environment = [*PROGRAM, "compare", EXAMPLES / "shop.json", "--json"], {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as stream, suppress(OSError):  # how Linux ends a terminal
            while piece := stream.read(4096):
                shown += piece
        assert json.load(process.stdout)["turns"] == 14
    assert b"Replaying" in shown and b"100%" in shown
