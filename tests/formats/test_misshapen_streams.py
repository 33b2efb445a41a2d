"""Whatever a server puts in the fields of its events, our own code does not raise."""

import json
import random

import httpx2
import pytest
from recovery.talking import FORMATS, sdk_client

from contextkeel import Keel
from contextkeel.recovery.clock import InstantClock
from contextkeel.testing import Provider

ODD = [None, 7, True, "", "x", [], [7], {}, {"a": []}]
PATHS = {"chat": "chat/completions", "anthropic": "messages", "responses": "responses"}


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def with_an_odd_field(stream, rng):
    lines = stream.split("\n")
    at = rng.choice([n for n, line in enumerate(lines) if line.startswith("data: {")])
    event = json.loads(lines[at][6:])
    holder, key = rng.choice(list(places(event)))
    holder[key] = rng.choice(ODD)
    return "\n".join([*lines[:at], f"data: {json.dumps(event)}", *lines[at + 1 :]])


@pytest.mark.parametrize("name", FORMATS)
def test_an_odd_field_ends_in_a_response(name):
    rng, url = random.Random(0), f"http://127.0.0.1/v1/{PATHS[name]}"
    history = {"input" if name == "responses" else "messages": [{"role": "user", "content": "Hello"}]}
    request = {"model": "m", "stream": True, **history, **({"max_tokens": 99} if name == "anthropic" else {})}
    good = Provider().http_client().post(url, json=request, headers={"authorization": "Bearer k"})
    assert good.status_code == 200

    def answer(_):
        return httpx2.Response(
            200, text=with_an_odd_field(good.text, rng), headers={"content-type": "text/event-stream"}
        )

    bare = sdk_client(name, "http://127.0.0.1", http_client=httpx2.Client(transport=httpx2.MockTransport(answer)))
    client = Keel(window=10_000, clock=InstantClock()).wrap(bare)
    resource = (
        client.chat.completions if name == "chat" else client.messages if name == "anthropic" else client.responses
    )
    for _ in range(250):
        with resource.with_streaming_response.create(**request) as response:
            assert response.read()
