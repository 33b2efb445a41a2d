import pytest
from histories import FORMATS, History, text_of


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("recall", [True, False])
def test_a_chat_gets_its_matches_through_the_proxy(connect, provider, format, recall):
    history = History(format).user("Hello.").say("Hi.").user("The locker combination is 4471.").chatter(80)
    history.say("Right.").user("What is the locker combination?")
    connect(budget=3000, strategy="truncate", recall=recall).ask([], extra_body=history.request)
    assert ("user said: The locker combination is 4471." in text_of(provider.requests[-1].body)) == recall
