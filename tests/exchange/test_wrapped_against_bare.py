"""Whatever one conversation meets, another's requests within their budget go out as a bare client's would."""

import random
from contextlib import suppress
from hashlib import sha256

import pytest
from histories import FORMATS, filler
from recovery.talking import SDK_ERRORS, Talk, settle

from contextkeel import Keel
from contextkeel.recovery.clock import InstantClock
from contextkeel.testing import Fault, Provider, Reply

STATE_NO_LIMIT = [
    Fault.reset(),
    Fault.overloaded(),
    Fault.rate_limit(retry_after=3),
    Fault.quota(),
    Fault.cut(after_events=4),
    Fault(status=400, message="Bad request."),
    Fault(status=400, message="The context length was exceeded."),
    Fault(status=400, message="Each tool_use must have a corresponding tool_result."),
    Fault(status=413, message="Too large"),
]
STATE_A_LIMIT = [
    Fault(status=400, message="prompt is too long: 9000 tokens > 2000 maximum"),
    Fault(status=429, message="Request too large on tokens per min (TPM): Limit 1500, Requested 9000."),
    Fault(status=400, message="max_tokens: 200 > 100, which is the maximum allowed number of output tokens"),
]


def echo(request, figure=1):
    return Reply(f"Seen {sha256(request.raw).hexdigest()[:12]}.", input_tokens=int(request.tokens * figure))


def client_of(provider, format, key, keel=None):
    talk = Talk(format, "https://provider.test", client_options={"http_client": provider.http_client(), "api_key": key})
    talk.client = keel.wrap(talk.bare) if keel else talk.bare
    return talk


@pytest.mark.parametrize("seed", range(30))
def test_a_calm_conversation_is_untouched_by_troubled_ones(seed, tmp_path):
    draw, format, provider, control = random.Random(seed), FORMATS[seed % 3], Provider(), Provider(replies=echo)
    limits, clock = draw.choice([{}, {"window": 60_000}, {"budget": 40_000}]), InstantClock()
    keel = Keel(**limits, clock=clock, store=draw.choice([None, tmp_path / "store.db"]))
    calm, bare = client_of(provider, format, "ours", keel), client_of(control, format, "ours")
    troubled = [
        (client_of(provider, format, "ours", keel), STATE_NO_LIMIT, []),
        (client_of(provider, format, "theirs", keel), STATE_NO_LIMIT + STATE_A_LIMIT * 2, []),
    ]
    system, opening, history = draw.choice([None, filler(500)]), draw.choice([None, "Hello", filler(1500)]), []

    def with_question(history):
        """Conversations may share their system prompt and first message, and then go their own ways."""
        if opening and not history:
            history += [{"role": "user", "content": opening}, {"role": "assistant", "content": "Go on."}]
        history.append({"role": "user", "content": filler(draw.choice([5, 300, 2000]), draw.random())})
        return history

    for _ in range(7):
        for talk, faults, theirs in troubled:
            provider.faults = [draw.choice(faults)] * draw.choice([0, 1, 2, 7])
            provider.replies = lambda r: echo(r, draw.choice([0.02, 0.3, 1, 3, 1024 / r.tokens, 2048 / r.tokens]))
            with suppress(*SDK_ERRORS):
                talk.ask(with_question(theirs), system=system, cap=200, stream=draw.random() < 0.5)
            settle()
            theirs.append({"role": "assistant", "content": "Noted."})
        provider.faults, provider.replies, options = (
            [],
            echo,
            {"system": system, "cap": 200, "stream": draw.random() < 0.5},
        )
        before = len(provider.requests)
        heard = calm.ask(with_question(history), **options)
        assert heard.text == bare.ask(history, **options).text
        assert [r.raw for r in provider.requests[before:] if r.route == "reply"] == [control.requests[-1].raw]
        history.append({"role": "assistant", "content": heard.text})
        clock.advance(draw.choice([0, 10, 1000]))
