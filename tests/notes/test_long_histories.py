import re

import pytest
from histories import filler
from notes.scene import NOTES

from contextkeel.testing import Fault

PIXELS = "iVBORw0KGgo" * 3000
IMAGES = {
    "chat": {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXELS}"}},
    "anthropic": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXELS}},
    "responses": {"type": "input_image", "image_url": f"data:image/png;base64,{PIXELS}"},
}


def marked_rounds(history, rounds, words):
    for number in range(rounds):
        history.step("read", {}, f"mark{number}x {filler(words, number)}")
    return {f"mark{number}x" for number in range(rounds)}


def marks_in(*requests):
    return set(re.findall(r"mark\d+x", " ".join(request.text for request in requests)))


@pytest.mark.parametrize("window", ["given", "stated", "vague"])
def test_three_windows_of_history_reach_a_summariser_with_a_quarter_of_one(scene, window):
    scene.provider.window = {"m": 8000, "small": 2000}
    scene.provider.overflow = "The input is too long." if window == "vague" else None
    for turn in range(10):
        scene.history.say(f"mark{turn}x {filler(400, turn)}", thinking=filler(600)).user([IMAGES[scene.format]])
    scene.history.say("Seen.").user("And now?")
    scene.connect(window=8000, summarizer="small", notes={"window": 2000} if window == "given" else {})
    assert NOTES in scene.send().text and len(scene.replies) == 1
    answered = [request for request in scene.asked if not request.refused]
    assert (answered == scene.asked) == (window == "given") and 2 < len(scene.asked) <= 20
    assert len(marks_in(*answered, scene.replies[0])) == 10 and all(NOTES in later.text for later in answered[1:])
    assert "[image]" in answered[0].text and not any(PIXELS[:30] in request.text for request in scene.asked)


def test_a_function_that_refuses_a_long_prompt_gets_shorter_ones(scene):
    taken = []

    def summarize(prompt):
        if len(prompt) > 6000:
            raise ValueError("maximum context length exceeded")
        return taken.append(prompt) or NOTES

    marks = marked_rounds(scene.history, 40, 100)
    sent = scene.connect(summarizer=summarize).send()
    assert NOTES in sent.text and all(mark in "".join([*taken, sent.text]) for mark in marks)


@pytest.mark.parametrize("step_by_step", [False, True])
def test_every_cut_round_reaches_the_summariser(scene, step_by_step):
    scene.connect(strategy="summary")
    for number in range(40):
        scene.history.step("read", {}, f"mark{number}x {filler(250, number)}")
        if step_by_step or number == 39:
            sent = scene.send()
    assert len(marks_in(sent)) < 15 and len(marks_in(sent, *scene.asked)) == 40
    assert {event["omitted_passages"] for event in scene.events("notes")} == {0} and not scene.provider.refused


def test_calls_are_bounded_and_what_found_no_place_is_reported(scene):
    marks = marked_rounds(scene.history, 600, 30)
    sent = scene.connect(strategy="summary", notes={"window": 1000}).send()
    (event,) = scene.events("notes")
    assert event["calls"] == len(scene.asked) <= 20 and "W-20931" in scene.asked[0].text
    assert event["omitted_passages"] == len(marks - marks_in(sent, *scene.asked)) > 0


def test_rounds_cut_during_an_outage_reach_the_next_notes_or_are_reported(scene):
    scene.faults = [Fault.overloaded()]
    scene.connect().work_until_cut()
    scene.work_until_cut()
    assert scene.reasons == ["overloaded"] and "<turns-at-the-end" in scene.asked[1].text
    assert scene.events("notes")[0]["omitted_passages"] > 0


def test_a_summariser_that_refuses_every_size_is_given_up_on(scene):
    scene.faults = lambda request: Fault(status=400, message="The input is too long.")
    scene.connect(summarizer="small").work_until_cut()
    assert scene.reasons == ["context_overflow"] and len(scene.asked) <= 20


def test_one_declined_chunk_does_not_wipe_out_the_notes_so_far(scene):
    scene.notes = [NOTES, "I cannot help with that."]
    marked_rounds(scene.history, 40, 200)
    assert NOTES in scene.connect().send().text and scene.events("notes")[0]["omitted_passages"] > 10
