import pytest
from runs.scenes import client_of, command

from contextkeel import Run, RunStopped
from contextkeel.testing import Call, Provider


def turn(store, provider, text, id):
    with Run("chat", store=store) as run:
        run.add(text, id=id)
        return run.complete(client_of(provider), model="m", system="Be kind.")


def test_a_message_that_is_sent_again_is_answered_once(disk, tmp_path):
    provider = Provider(replies=["One.", "Two."])
    assert [turn(disk, provider, "Yes.", id) for id in "aabb"] == ["One.", "One.", "Two.", "Two."]
    command(disk.path, "export", "chat", tmp_path / "chat.json")
    command(disk.path, "import", tmp_path / "chat.json")
    assert turn(disk, provider, "Yes.", "b") == "Two." and provider.requests[-1].text.count("Yes.") == 2


def test_the_default_limit_is_for_a_turn(disk, monkeypatch):
    monkeypatch.setattr("contextkeel.runs.task._STEPS_IN_A_TURN", 2)
    provider = Provider()
    assert [turn(disk, provider, "Hello.", id) for id in "abc"] == ["OK."] * 3
    provider.replies = lambda request: Call("recall")
    with pytest.raises(RunStopped, match="2 steps without an answer"):
        turn(disk, provider, "Hello.", "d")
