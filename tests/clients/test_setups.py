import pytest
from clients.harness import run_session
from clients.script import Audit
from clients.setups import (
    ClaudeWithSubscription,
    CodexWithProfile,
    CodexWithSubscription,
    GeminiWithKeyAlone,
    OpencodeWithCatalogue,
)


@pytest.mark.parametrize(
    "setup",
    [
        ClaudeWithSubscription,
        CodexWithSubscription,
        CodexWithProfile,
        OpencodeWithCatalogue,
        GeminiWithKeyAlone,
    ],
)
def test_the_credential_reaches_the_provider_through_the_proxy(setup, tmp_path):
    session = run_session(setup(), Audit(steps=1, turns=1), tmp_path)
    (run,), replies = session.runs, [request for request in session.requests if request.route == "reply"]
    assert run.returncode == 0, run.stdout + run.stderr
    assert [request.status for request in replies] == [200, 200]  # any other credential gets 401
    assert "contextkeel: requests 2," in run.stderr
    assert session.script.gaps(session.requests) == session.changed_files == []
