import json

import pytest
from recovery.talking import chat_history

from contextkeel.testing import Fault

IMAGES = {
    "chat": {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
    "anthropic": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
    "responses": {"type": "input_image", "image_url": "data:image/png;base64,AAAA"},
}


@pytest.fixture
def is_async():
    return False


@pytest.mark.parametrize("wait", ["0", "Mon, 01 Jan 2001 00:00:00 GMT", "1700000000000", "99999999"])
def test_a_wait_that_cannot_be_meant_gives_backoff(provider, connect, wait):
    provider.faults = [Fault(status=429, message="Slow down", headers={"retry-after": wait})] * 3
    talk = connect()
    start = talk.clock.now()
    assert talk.ask().text == "OK."
    assert talk.clock.now() - start >= 0.75 * (1 + 2 + 4)


def test_the_cap_is_lowered_to_what_the_credit_allows(provider, connect):
    provider.faults = [Fault(status=402, message="Your max_tokens is 9000, but you can only afford 3000")]
    talk = connect()
    assert talk.ask(cap=9000).text == "OK."
    assert json.loads(provider.requests[-1].raw) == talk.request(cap=3000)


def test_a_limit_on_images_is_met(provider, connect, format):
    refusal = Fault(status=400, message="At most 3 images are allowed")
    provider.faults = lambda request: refusal if request.raw.count(b"AAAA") > 3 else None
    history = chat_history(6, words=3)
    for message in history[::2]:
        message["content"] = [IMAGES[format]]
    assert connect().ask(history).text == "OK."
    assert [request.status for request in provider.requests if request.route == "reply"] == [400, 200]
    assert any(0 < request.raw.count(b"AAAA") <= 3 for request in provider.requests)


def test_a_limit_on_messages_is_met(provider, connect):
    refusal = Fault(status=400, message="消息数量不能超过 20 条")
    provider.faults = lambda request: refusal if request.raw.count(b'"role"') > 20 else None
    assert connect().ask(chat_history(30, words=3)).text == "OK."
    assert len(provider.requests) == 2
