"""No input is known to make our code raise, so these tests plant the faults."""

import importlib
import sys

import pytest
from histories import History, filler

from contextkeel import Shorten, recall


@pytest.fixture
def plant(monkeypatch):
    def fail(*args, **kwargs):
        raise ArithmeticError("a secret from the request")

    def plant(package):
        """Every function under that name, wherever it has been imported."""
        importlib.import_module("contextkeel.compaction.record.compose")  # a first cut would load it too late
        for name, module in list(sys.modules.items()):
            for attribute, value in list(vars(module).items()) if name.startswith("contextkeel.") else ():
                path = f"{value.__module__}.{value.__name__}" if type(value) is type(fail) else ""
                if path.startswith(f"contextkeel.compaction.{package}"):
                    monkeypatch.setattr(module, attribute, fail)

    return plant


def check_degraded(provider, talk):
    assert not provider.refused and talk.events_of("degraded")
    assert "secret" not in str(talk.events)


@pytest.mark.parametrize(
    "package", ["outlines", "record.needs", "record.compose", "record.features", "notes", "shorten.shorten"]
)
def test_a_fault_in_a_cut_gives_a_plainer_view(provider, connect, format, plant, package):
    history = History(format).user("Count the pages.").work(60)
    history.step("read", {}, str([{"page": n, "text": filler(20, n)} for n in range(300)]))
    talk = connect(window=4000, summarizer=lambda prompt: "Pages were read.")
    plant(package)
    assert talk.ask(history.items).text == "OK."
    assert provider.requests[-1].tokens < 4000 and "Count the pages." in provider.requests[-1].text
    check_degraded(provider, talk)


@pytest.mark.parametrize("rule", [Shorten(max_tokens=100), Shorten(max_tokens=100, fields=["page"])])
def test_a_fault_in_shortening_leaves_the_start_of_the_result(provider, connect, format, plant, rule):
    talk = connect(window=100_000, results={"read": rule})
    plant("shorten.shorten")
    talk.ask(History(format).user("Go.").step("read", {}, "First words. " + filler(2000)).items)
    assert "First words." in provider.requests[-1].text and provider.requests[-1].tokens < 200
    check_degraded(provider, talk)


def test_a_fault_in_recall_is_told_to_the_model(provider, connect, format, plant):
    history, talk = History(format).user("Go.").work(2).step("recall", {"query": "cedar"}, recall()), connect()
    plant("search")
    talk.ask(history.items)
    assert "Recall failed" in provider.requests[-1].text
    check_degraded(provider, talk)
