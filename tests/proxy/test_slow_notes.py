import threading

from histories import History
from notes.scene import NOTES, PROMPT, is_for_notes
from proxy.serving import plain_talk

from contextkeel import Notes


def test_a_client_that_cannot_wait_for_notes_is_answered_in_time_and_pays_once(stack, provider, start, format):
    released = threading.Event()
    provider.replies = lambda request: released.wait() and NOTES if is_for_notes(request) else "Done."
    url = start(window=4000, summarizer="same", notes=Notes(prompt=PROMPT))
    talk, history = plain_talk(format, url, timeout=3, max_retries=0), History(format).user("Go.").work(38)
    stack.callback(talk.close)
    stack.callback(released.set)
    history.send(talk.client)
    assert NOTES not in provider.requests[-1].text
    released.set()
    assert any(history.send(talk.client) and NOTES in provider.requests[-1].text for _ in range(200))
    assert len(list(filter(is_for_notes, provider.requests))) == 1
