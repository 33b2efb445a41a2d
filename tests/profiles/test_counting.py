import base64
import json
import random

import pytest
import toktok
from histories import History, filler, fit, items_of
from openai.types.chat import ChatCompletionMessage

from contextkeel import InvalidRequest, Keel

draw = random.Random(7)
IMAGE = base64.b64encode(draw.randbytes(750_000)).decode()


def tokens(history):
    return Keel(budget=10**7).fit(history.request).report.tokens_before


def drawn(first, last):
    return "".join(chr(draw.randint(first, last)) for _ in range(10_000))


TEXTS = {
    "han": drawn(0x4E00, 0x9FA5),
    "kana": drawn(0x3041, 0x3093),
    "hangul": drawn(0xAC00, 0xD7A3),
    "emoji": drawn(0x1F600, 0x1F640),
    "hex": draw.randbytes(5000).hex(),
    "json": json.dumps([{"a": n} for n in range(1000)], separators=(",", ":")),
}


@pytest.mark.parametrize("script", TEXTS)
def test_no_script_is_undercounted(script):
    (reference,) = toktok.batch_count([TEXTS[script]], "o200k_base")
    assert reference <= tokens(History().user(TEXTS[script])) <= reference + 30


def test_schemas_and_call_arguments_count():
    history = History(response_format={"type": "json_schema", "json_schema": {"description": filler(200)}}).user("Go.")
    history.with_tools(*[f"tool_{n}" for n in range(30)])
    for n in range(10):
        history.step("write", {"text": filler(90, n)}, "ok")
    report = Keel(budget=1800).fit(history.request).report
    assert report.cut and report.before["tools"] > 800 and report.before["assistant"] > 900
    fit(Keel(budget=1800), history)


def test_an_image_is_priced_as_an_image_and_the_same_bytes_as_text_are_not():
    part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{IMAGE}"}}
    block = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": IMAGE}}
    assert 500 < tokens(History().user([part])) < 2000
    assert 500 < tokens(History("anthropic").user("Go.").step("shot", {}, [block])) < 2000
    assert tokens(History().user(IMAGE)) > 300_000


def test_odd_content_never_raises():
    history = History().user([{"type": "hologram", "data": [1]}]).step("f", "{", "<|endoftext|> \ud83d \0")
    assert tokens(history) > 20


def test_the_sdks_own_reply_objects_are_read():
    history = History().user("Go.").chatter(30)
    history.items += [ChatCompletionMessage(role="assistant", content="Fine."), {"role": "user", "content": "Ok."}]
    assert items_of(fit(Keel(budget=600), history))[-2] == {"role": "assistant", "content": "Fine."}


@pytest.mark.parametrize("request_", ["text", [], {}, {"messages": "hi"}, {"messages": [], "x": {1, object()}}])
def test_what_is_not_a_request_is_refused_by_name(request_):
    with pytest.raises(InvalidRequest, match="request"):
        Keel().fit(request_)
