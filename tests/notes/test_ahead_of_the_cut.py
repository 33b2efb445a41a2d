"""Notes and cuts are prepared in the background, and no turn of a growing conversation waits for them."""

import subprocess
import sys
import threading

import pytest
from histories import History, filler, items_of, record_of
from notes.scene import NOTES, Scene, is_for_notes, output_cap
from recovery.talking import settle, tool_result

from contextkeel import Keel, Notes
from contextkeel.compaction.cutter import Cutter
from contextkeel.effects import BACKGROUND
from contextkeel.testing import Call, Reply


def held_back(scene):
    """Notes come only once the event is set, so a turn that waited for them would hang."""
    released = threading.Event()
    scene.stack.callback(released.set)
    scene.notes = lambda request: released.wait() and NOTES
    return released


def step(scene, words=250, **options):
    scene.history.step("read", {}, filler(words, len(scene.history.items)))
    return scene.send(**options)


def test_notes_are_asked_for_before_the_cut_and_not_in_a_short_conversation(scene):
    scene.connect()
    while step(scene).tokens < 2000:
        assert not scene.asked
    while not scene.asked:
        assert step(scene).body == scene.history.request
    assert not scene.events("cut")
    record = record_of(scene.work_until_cut().body)
    assert NOTES in record and "this record's end" in record and len(scene.asked) == 1


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_cut_goes_ahead_of_slow_notes_and_is_replaced_once(scene, is_async):
    scene.is_async, released = is_async, held_back(scene)
    scene.connect(socket=True)
    while not scene.events("cut"):
        sent = step(scene, settles=False)
    assert NOTES not in sent.text
    released.set()
    scene.talk.settle()
    first, second = step(scene, 20), step(scene, 20)
    assert NOTES in first.text and record_of(first.body) == record_of(second.body)
    assert len(scene.events("cut")) == 2 and len(scene.asked) == 1


def test_replicas_that_take_turns_pay_once(scene, tmp_path):
    released, talks = held_back(scene), [scene.connect(store=tmp_path / "s.db").talk for _ in range(3)]
    asked, answer = threading.Event(), scene.notes
    scene.notes = lambda request: asked.set() or answer(request)
    for turn in range(9):
        scene.talk = talks[turn % 3]
        step(scene, settles=False)
        # A real turn takes longer than a claim does.
        while any(thread.name == BACKGROUND for thread in threading.enumerate()) and not asked.wait(0.01):
            pass
    assert asked.is_set()
    released.set()
    settle()
    assert NOTES in scene.work_until_cut().text and len(scene.asked) == 1


def test_notes_that_are_under_way_when_a_tenant_is_forgotten_are_not_kept(scene):
    started, released = threading.Event(), threading.Event()
    answers = [NOTES, "The user wants it all sent by rail."]
    keel = Keel(budget=1500, summarizer=lambda _: started.set() or (released.wait() and answers.pop(0)))
    with keel.scope(tenant="acme"):
        while not started.wait(0.05):
            keel.fit(scene.history.work(1).request)
        keel.forget("acme")
        released.set()
        settle()
        record = record_of(keel.fit(scene.history.work(30).request).request)
    assert NOTES not in record and "by rail" in record


def test_nor_are_they_stored_when_another_process_forgets_the_tenant(scene, tmp_path):
    started, released, store = threading.Event(), threading.Event(), tmp_path / "store.db"
    keel = Keel(budget=1500, store=store, summarizer=lambda _: started.set() or (released.wait() and NOTES))
    with keel.scope(tenant="acme"):
        while not started.wait(0.05):
            keel.fit(scene.history.work(1).request)
    assert Keel(store=store).forget("acme").cuts_and_limits
    released.set()
    settle()
    assert not Keel(store=store).forget("acme").cuts_and_limits


def test_a_program_that_ends_is_not_held_up():
    program = """
import threading, contextkeel
called = threading.Event()
keel = contextkeel.Keel(budget=2000, summarizer=lambda _: called.set() or threading.Event().wait())
messages = []
while not called.wait(0.01):
    messages += [{"role": "assistant", "content": "Go on."}, {"role": "user", "content": "more words " * 50}]
    keel.fit({"model": "m", "messages": messages})
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


def test_a_budget_that_is_to_save_money_gets_notes_once_they_are_paid_for(scene):
    scene.provider.window = 200_000
    scene.connect(window=200_000, budget=8000).work_until_cut()
    assert not scene.asked
    assert NOTES in [scene.work_until_cut() for _ in range(4)][-1].text


@pytest.mark.parametrize(("budget", "notes", "asked"), [(40_000, {}, 2625), (40_000, {"max_tokens": 800}, 600)])
def test_notes_grow_with_the_room(budget, notes, asked):
    prompts = []
    keel = Keel(budget=budget, notes=Notes(**notes), summarizer=lambda prompt: prompts.append(prompt) or NOTES)
    keel.fit(History().user("Go.").work(60, words=700).request)
    assert any(f"under {tokens} tokens" in prompts[0] for tokens in (asked - 1, asked))


@pytest.fixture
def drafts(monkeypatch):
    """The threads on which cuts were drawn up."""
    threads, draft = [], Cutter.draft
    monkeypatch.setattr(Cutter, "draft", lambda *given: threads.append(threading.current_thread()) or draft(*given))
    return threads


def test_a_large_cut_is_made_ahead_and_used_only_when_the_view_no_longer_fits(scene, drafts):
    scene.provider.window = 30_000
    scene.connect(window=30_000)
    while (sent := step(scene, 900)) and not scene.events("cut"):
        assert sent.body == scene.history.request
    assert drafts and threading.current_thread() not in drafts
    assert NOTES in sent.text and sent.tokens < 17_000 and items_of(sent.body)[-4:] == scene.history.items[-4:]
    assert step(scene).cached_tokens > 0.95 * sent.tokens and not scene.provider.refused


def test_thinking_since_a_cut_was_made_ahead_is_detached_with_it(stack, drafts):
    scene = Scene("anthropic", stack)
    scene.provider.window = 30_000
    scene.provider.replies = lambda request: NOTES if is_for_notes(request) else Reply("Yes.", reasoning="Let me see.")
    talk, history = scene.connect(window=30_000).talk, []
    for turn in range(36):
        history.append({"role": "user", "content": filler(900, turn)})
        history += talk.ask(history, cap=1100, thinking={"type": "enabled", "budget_tokens": 1024}).messages
        talk.settle()
    assert scene.events("cut") and threading.current_thread() not in drafts and not scene.provider.refused


def test_the_question_starts_no_turn_in_a_loop_that_holds_reasoning(scene):
    thinking = {
        "chat": {},
        "anthropic": {"cap": 1100, "thinking": {"type": "enabled", "budget_tokens": 1024}},
        "responses": {"store": False, "include": ["reasoning.encrypted_content"], "reasoning": {"effort": "low"}},
    }[scene.format]
    reply, scene.provider.window = Reply(reasoning="Let me see.", calls=[Call("write")]), 8000
    scene.provider.replies = lambda request: NOTES if is_for_notes(request) else reply
    talk, history = scene.connect(window=8000).talk, scene.history.items
    while not scene.asked:
        heard = talk.ask(history, tools=True, **thinking)
        history += [*heard.messages, tool_result(scene.format, heard.calls[0][0], filler(500, len(history)))]
        talk.settle()
    (asked,) = scene.asked
    last = items_of(asked.body)[-1]
    assert last["role"] != "user" or [block["type"] for block in last["content"]] == ["tool_result"]
    assert "tool_choice" not in asked.body and output_cap(asked) and scene.events("notes")
    assert not scene.provider.refused
