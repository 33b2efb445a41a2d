"""Traced requests, and what a trace holds of them."""

import json
import random

import httpx2
from histories import History

from contextkeel import Keel
from contextkeel.traces import read_trace
from contextkeel.traces.writer import writer_for

URL = "https://provider.test/v1/chat/completions"


def turns_in(folder):
    return sorted((turn for each in read_trace(folder) for turn in each.turns), key=lambda turn: turn.time)


def sent_in(folder):
    calls = sorted((call for turn in turns_in(folder) for call in turn.calls), key=lambda call: call.time)
    return [call.body for call in calls]


def size_of(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def as_a_new_process(folder):
    """The folder's writer loses all that it had in memory."""
    writer_for(folder).forget("nobody")


def noise(size, seed):
    """Text that compresses only by half."""
    return random.Random(str(seed)).randbytes(size // 2).hex(" ", 4)


def ask(text):
    return History().user(text).request


def traced(folder, **settings):
    return Keel(**{"trace": folder, "summarizer": None, **settings})


def poster(keel, provider):
    """Gives a function that sends bytes, or a request, as they are."""
    client = keel.http_client(httpx2.Client(transport=provider.transport()))

    def post(body, url=URL, **headers):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        return client.post(url, content=content, headers={"content-type": "application/json", **headers})

    return post
