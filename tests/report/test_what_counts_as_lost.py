"""The measure, against views that are written by hand."""

import pytest
from cli.commands import errand, save
from histories import FORMATS, History, filler

from contextkeel.compaction.conversation import Reader
from contextkeel.report.logs import read_logs
from contextkeel.report.replay import Recording, WrappedReplay, Wrapping

RESULT = '{"customer": "Mei", "payment": "card_7731", "hotel": "北京饭店", "state": "delivered"}'


def last_moment(folder, arguments, kept):
    history = History(system="Refunds go through desk_42.").user("Refund me.").step("find", {}, RESULT)
    history.say(filler(400)).user("Go on.").call([("z", "refund", arguments)])
    script = Recording(next(read_logs(str(save(folder, history.request)))), Reader())
    return list(script.replay(lambda messages: [messages[0], {"role": "user", "content": kept}], 300))[-1]


def test_only_values_that_came_from_the_history_are_needed(tmp_path):
    arguments = {"to": "card_7731", "at": "北京饭店", "via": "desk_42", "new": "ref_9000"}
    moment = last_moment(tmp_path, arguments, "Go on.")
    assert moment.needed == moment.lost == ["card_7731", "北京饭店"]


@pytest.mark.parametrize(
    ("kept", "is_lost"),
    [
        (RESULT, False),
        ("customer=Mei payment=card_7731 hotel=北京饭店", False),
        ("card_7731", True),
        (RESULT.replace("7731", "77310"), True),
        (RESULT + filler(400), True),
    ],
    ids=["word for word", "rewritten", "without its context", "inside a longer value", "over the budget"],
)
def test_a_value_counts_only_whole_in_its_context_and_within_the_budget(tmp_path, kept, is_lost):
    assert last_moment(tmp_path, {"to": "card_7731"}, kept).lost == (["card_7731"] if is_lost else [])


@pytest.mark.parametrize("strategy", ["record", "truncate"])
@pytest.mark.parametrize("format", FORMATS)
def test_fitting_only_around_cuts_gives_the_views_of_fitting_every_turn(tmp_path, format, strategy):
    script = Recording(next(read_logs(str(save(tmp_path, errand(format, steps=40).request)))), Reader())
    sparing, thorough = (Wrapping(budget=1400, strategy=strategy, summarizer=None, recall=False) for _ in range(2))
    replays = WrappedReplay(script, 1400, sparing).moments(), script.replay(script.viewer(thorough), 1400)
    few, every = ([(m.view.messages, m.charge, m.lost, m.is_cut) for m in replay] for replay in replays)
    assert few == every and sum(is_cut for *_, is_cut in few) > 1
