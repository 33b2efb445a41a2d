"""What coding agents put in the user's role, and the state that they keep in the history."""

import json
import random

import pytest
from histories import History, filler, fit, items_of, text_of

from contextkeel import Keel
from contextkeel.testing import judge


def rules(version, count=120):
    return "\n".join(f"- Rule {n}: {filler(9, n)}" + f" (edition {version})" * (n % 10 == 5) for n in range(count))


TASK = "\n".join(f"Step {n} of the task: {filler(8, 500 + n)}" for n in range(40))
THINKING = {"thinking": {"type": "adaptive"}}


def blocks(format, *texts):
    return [{"type": "input_text" if format == "responses" else "text", "text": text} for text in texts]


def tagged(text):
    return f"<house-rules>\n{text}\n</house-rules>"


OPENINGS = {
    "a message of its own": lambda h, text: h.user(text).user(TASK),
    "a block": lambda h, text: h.user(blocks(h.format, text, TASK)),
    "a tagged block": lambda h, text: h.user(blocks(h.format, tagged(text), TASK)),
    "a tag after the task": lambda h, text: h.user(f"{TASK}\n{tagged(text)}"),
    "the same string": lambda h, text: h.user(f"{text}\n\n{TASK}"),
    "acknowledged": lambda h, text: h.user(text).say("Understood.").user(TASK),
}


@pytest.mark.parametrize("opening", OPENINGS)
def test_guidance_and_the_task_outlast_cuts_and_short_turns(format, opening):
    keel, history = Keel(budget=9000), OPENINGS[opening](History(format), rules(1))
    for turn in ("Go on.", "Yes, and add tests.", "继续"):
        shown = text_of(fit(keel, history.work(30, 300)))
        assert shown.count(rules(1)) == 1 and shown.count(TASK) == 1
        history.say("Shall I go on?").user(turn)


@pytest.mark.parametrize("opening", ["a message of its own", "a tagged block", "acknowledged"])
def test_only_the_newest_version_of_guidance_is_shown(format, opening):
    history = OPENINGS[opening](History(format), rules(1)).work(20, 300).say("Done.")
    shown = text_of(fit(Keel(budget=9000), OPENINGS[opening](history, rules(2)).work(30, 300)))
    assert shown.count(rules(2)) == 1 and shown.count(TASK) == 1 and "edition 1" not in shown


def test_a_new_version_of_one_file_leaves_the_others_in_its_block():
    personal = "My own rules:\nAnswer in French.\nNever push.\nSign every commit."
    history = History().user(blocks("chat", tagged(f"{personal}\n{rules(1)}"), "Start.")).work(20, 300).say("Done.")
    history.user(blocks("chat", tagged(rules(2)), "Go on.")).work(30, 300)
    shown = text_of(fit(Keel(budget=9000), history))
    assert personal in shown and rules(2) in shown and "edition 1" not in shown


@pytest.mark.parametrize("reminder", ["Keep your plan up to date.", "This is step {}.", "<hint>Mind {}.</hint>"])
def test_a_reminder_after_every_step_is_not_the_request(format, reminder):
    history = History(format).user(TASK)
    for step in range(80):
        history.work(1, 100).user(reminder.format(step))
    view = fit(Keel(budget=4000), history)
    assert TASK in text_of(view) and items_of(view)[-3:] == history.items[-3:]
    assert text_of(items_of(view)[0]).count(reminder[:10]) <= 1


def test_an_event_names_guidance_that_cannot_fit(format):
    events = []
    history = History(format).user(rules(1, 400)).user(TASK).work(20)
    assert TASK in text_of(fit(Keel(budget=3000, on_event=events.append), history))
    dropped = [event.data for event in events if event.kind == "instructions_dropped"]
    assert dropped == [{"what": "guidance", "count": 1, "messages": [int(format == "chat")]}]


def source(number):
    return (
        f"pkg/module_{number}.py\n```\n" + "".join(f"def f{number}_{n}():\n    return {n}\n" for n in range(40)) + "```"
    )


def test_pasted_files_are_whole_or_plainly_absent_and_the_newest_is_there():
    keel, conventions = Keel(budget=6000), f"CONVENTIONS.md\n```\n{rules(1, 30)}\n```"
    for added in range(8, 25):
        files = random.Random(added).sample(range(added), added)
        history = History().user(f"For reference:\n{conventions}").say("Ok.")
        history.user("The files:\n" + "\n\n".join(map(source, files))).say("Ok.").user("Fix module_3.py.")
        shown = text_of(fit(keel, history))
        whole = [number for number in files if source(number) in shown]
        assert conventions in shown and 3 in whole and len(whole) > 5 and added - 1 in whole
        for number in set(files) - set(whole):
            assert f"def f{number}_" not in shown and f"pkg/module_{number}.py <" in shown


@pytest.mark.parametrize("role", ["system", "user"])
@pytest.mark.parametrize("thinking", [None, "Let me see."])
def test_the_newest_step_is_whole_before_a_reminder(format, role, thinking):
    history = History(format, **(THINKING if thinking and format == "anthropic" else {})).user("Read it.")
    for _ in range(20):
        history.step("read", {}, filler(300), thinking)
    history.call([("last", "read", {})], "Now the last.", thinking).results(("last", rules(1)))
    history.items.append({"role": role, "content": "<note>Be brief.</note>"})
    view = Keel(budget=4000).fit(history.signed, format=format).request
    assert judge(view, format).problems == [] and rules(1) in text_of(view) and "Be brief." in text_of(view)


def test_every_leading_system_item_is_untouched():
    head = [{"type": "additional_tools", "role": "developer", "tools": [{"type": "custom", "name": "run"}]}]
    head += [{"type": "message", "role": "developer", "content": blocks("responses", filler(99, n))} for n in range(4)]
    history = History("responses")
    history.items += head
    request = history.user("Go.").work(40).request
    assert Keel(budget=2000).fit(request).request["input"][:5] == head


@pytest.mark.parametrize("by", ["client", "provider"])
def test_a_tool_that_a_search_loaded_stays_loaded_for_anthropic(by):
    tools = [
        {"name": name, "input_schema": {"type": "object"}, "defer_loading": name == "mail"} for name in ("find", "mail")
    ]
    history, found = (
        History("anthropic", tools=tools, **THINKING).user("Go."),
        [{"type": "tool_reference", "tool_name": "mail"}],
    )
    if by == "client":
        history.step("find", {}, found, "Hm.")
    else:
        result = {"type": "tool_search_tool_search_result", "tool_references": found}
        history.say("Found.", "Hm.").items[-1]["content"] += [
            {"type": "server_tool_use", "id": "s1", "name": "tool_search_tool_regex", "input": {}},
            {"type": "tool_search_tool_result", "tool_use_id": "s1", "content": result},
        ]
        history.user("Go on.")
    for _ in range(40):
        history.step("mail", {}, filler(90), "Hm.")
    view = fit(Keel(budget=2000), history)
    assert view["tools"] == tools and json.dumps(view["messages"]).count(json.dumps(found[0])) == 1


def test_a_tool_that_a_search_loaded_stays_loaded_for_responses():
    search = [
        {"type": "tool_search_call", "execution": "client", "call_id": "s", "arguments": {"query": "mail"}},
        {
            "type": "tool_search_output",
            "execution": "client",
            "call_id": "s",
            "tools": [{"type": "function", "name": "mail"}],
        },
    ]
    history = History("responses").user("Go.")
    history.items += search * 2
    view = Keel(budget=2000).fit(history.work(40).request).request
    assert judge(view, "responses").ok and [item for item in view["input"] if item in search] == search


def test_what_precedes_a_providers_compaction_is_neither_counted_nor_cut():
    block = {"type": "compaction", "content": "The user wants order A-17 refunded."}
    history = History("anthropic").user("Go.").work(100).say("Going on.")
    history.items[-1]["content"].insert(0, block)
    keel, request = Keel(budget=2000), history.user("Yes.").request
    assert keel.fit(request).request is request

    messages = fit(keel, history.work(40))["messages"]
    assert messages[1] == {"role": "assistant", "content": [block]} and "user: Yes." in text_of(messages[2])


def test_the_output_settings_of_a_system_message_outlast_a_cut():
    history = History("anthropic").user("Go.")
    history.items.append({"role": "system", "content": "The shell is zsh.", "output_config": {"effort": "low"}})
    messages = Keel(budget=2000).fit(history.work(40).request).request["messages"]
    assert messages[1] == {"role": "system", "content": [], "output_config": {"effort": "low"}}
    assert "The shell is zsh." in text_of(messages[0])


def test_a_request_that_repeats_an_element_stays_word_for_word():
    request = "Answer in this form:\n" + "<think>your thoughts</think>\n<act>a call</act>\n" * 3 + "What is due?"
    assert request in text_of(fit(Keel(budget=2000), History().user(request).work(40)))
