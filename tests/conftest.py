import os
from contextlib import ExitStack

import pytest
from histories import FORMATS

from contextkeel.testing import Provider


@pytest.fixture(params=FORMATS)
def format(request):
    return request.param


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def provider():
    return Provider()


@pytest.fixture(autouse=True)
def private_state_folder(tmp_path_factory, monkeypatch):
    """No test may open the default store of whoever runs it."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))


def pytest_collection_modifyitems(config, items):
    """Tests against a real model are run on request. They take minutes, and a server that someone has started."""
    for marker, variable in (("real_server", "CONTEXTKEEL_TEST_URL"), ("real_ollama", "CONTEXTKEEL_TEST_OLLAMA_URL")):
        if not os.environ.get(variable):
            config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(marker)])
            items[:] = [item for item in items if not item.get_closest_marker(marker)]


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CONTEXTKEEL_TEST_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
