import base64
import random
from contextlib import suppress

import pytest
from histories import History, filler
from recovery.talking import SDK_ERRORS, chat_history

from contextkeel import Keel
from contextkeel.testing import Fault, Reply

NOISE = base64.b64encode(random.Random(0).randbytes(3_000_000)).decode()


def replies(provider):
    return [request for request in provider.requests if request.route == "reply"]


def other_history(turns):
    return [
        {"role": "user", "content": "Another user."},
        {"role": "assistant", "content": "Yes?"},
        *chat_history(turns),
    ]


def reporting(figure):
    return lambda request: Reply("Hm.", input_tokens=max(1, int(figure(request))))


def uncached_only(provider, block=0):
    """`block` is the size of the cache's blocks, where it has any."""

    def figure(request):
        cached = ([0] + [earlier.tokens for earlier in replies(provider)[:-1]])[-1]
        return request.tokens - (cached - cached % block if block else cached)

    return figure


HONEST_FIGURES = {
    "a third of ours": lambda provider: lambda request: request.tokens / 3,
    "twice ours": lambda provider: lambda request: request.tokens * 2,
    "first too high": lambda provider: lambda request: request.tokens * (3 if len(replies(provider)) == 1 else 1),
    "one too high": lambda provider: lambda request: request.tokens * (3 if len(replies(provider)) == 5 else 1),
    "one too low": lambda provider: lambda request: request.tokens / (3 if len(replies(provider)) == 7 else 1),
    "a hidden prompt": lambda provider: lambda request: request.tokens + 4000,
    "a hidden prompt that starts": lambda provider: lambda r: r.tokens + 4000 * (len(replies(provider)) > 1),
    "a hidden prompt that ends": lambda provider: lambda r: r.tokens + 4000 * (len(replies(provider)) < 6),
    "uncached only": uncached_only,
    "uncached blocks only": lambda provider: uncached_only(provider, 256),
    "a cache that starts late": lambda provider: (
        lambda request: request.tokens if request.tokens < 2500 else uncached_only(provider)(request)
    ),
    "only the opening is cached": lambda provider: lambda request: request.tokens - 2048 * (request.tokens > 3000),
}


@pytest.mark.parametrize("words", [20, 60, 200])
@pytest.mark.parametrize("figure", HONEST_FIGURES)
@pytest.mark.parametrize("format", ["chat"])
def test_honest_usage_that_differs_from_our_count_changes_nothing(provider, connect, figure, words):
    provider.replies = reporting(HONEST_FIGURES[figure](provider))
    talk = connect(window=200_000)
    for turns in range(1, 20):
        talk.ask(chat_history(turns, words)[:-2])
    assert {event.kind for event in talk.events} == {"usage"}
    assert len(replies(provider)) == 19


def test_tool_schemas_that_are_counted_more_cheaply_change_nothing(provider, connect, stream):
    tools = History(connect().format).with_tools(
        *(f"tool_{n}_{filler(5, n)}"[:40].replace(" ", "_").replace(".", "") for n in range(60))
    )
    provider.replies = reporting(lambda request: 512 + len(request.text) / 4)
    talk = connect(window=200_000)
    for turns in range(8):
        talk.ask(chat_history(turns, 10), tools=tools.fields["tools"], stream=stream)
    assert {event.kind for event in talk.events} == {"usage"}


@pytest.mark.parametrize("format", ["chat"])
@pytest.mark.parametrize("form", ["tags", "field"])
def test_a_server_that_drops_old_thinking_is_not_truncating(provider, connect, form):
    talk, history = connect(window=200_000), []
    provider.replies = reporting(lambda request: 500 + 12 * len(request.body["messages"]))
    for turn in range(12):
        history.append({"role": "user", "content": filler(10, turn) if turn else filler(400)})
        talk.ask(history)
        thought = filler(900, turn)
        said = {"content": f"<think>{thought}</think>Yes."} if form == "tags" else {"reasoning_content": thought}
        history.append({"role": "assistant", "content": "Yes.", **said})
    assert {event.kind for event in talk.events} == {"usage"}


@pytest.mark.parametrize("mishap", ["resets", "vague overflow", "413", "truncation"])
def test_what_is_guessed_from_one_conversation_leaves_another_alone(provider, connect, mishap, stream):
    talk = connect(window=1_000_000)
    if mishap == "truncation":
        provider.replies = [Reply("Hm.", input_tokens=4096)]
    else:
        fault = {"resets": Fault.reset(), "413": Fault(status=413, message="Too large")}
        provider.faults = [fault.get(mishap, Fault(status=400, message="The context length was exceeded"))] * 2
    talk.ask(chat_history(80), stream=stream and mishap != "truncation")
    assert replies(provider)[-1].tokens < 0.8 * replies(provider)[0].tokens
    talk.ask(other_history(80), stream=stream)
    assert replies(provider)[-1].tokens > replies(provider)[0].tokens


@pytest.mark.parametrize(
    "message",
    [
        "messages.0.content.0.image.source.base64: image exceeds 0.1 MB maximum: 120000 bytes > 100000 bytes",
        "You can't include more than 5 documents in a request.",
    ],
)
def test_a_limit_on_one_attachment_or_one_sort_is_no_limit_on_other_conversations(provider, connect, format, message):
    def with_files(words):
        history = History(format).user(words)
        for _ in range(9):
            history.say("Next.").user([attachment(format, "pdf")])
        return history.say("Next.").user(filler(25_000, len(words))).items

    talk, provider.faults = connect(), [Fault(status=400, message=message)]
    with suppress(*SDK_ERRORS):
        talk.ask(with_files("Mine."))
    assert talk.events_of("shrink")
    talk.ask(theirs := with_files("Another's."))
    assert replies(provider)[-1].body == talk.request(theirs)


def test_one_keys_cap_reaches_its_other_conversations_but_no_other_key(provider, connect, stream):
    message = "Request too large for main on tokens per min (TPM): Limit 6000, Requested 20000."
    provider.faults = [Fault(status=429, message=message)]
    talk = connect(window=1_000_000)
    talk.ask(chat_history(60), stream=stream)
    talk.ask(other_history(60), stream=stream)
    assert replies(provider)[-1].tokens < 6000
    talk.client = talk.client.with_options(api_key="another-key")
    talk.ask(chat_history(60), stream=stream)
    assert replies(provider)[-1].raw == replies(provider)[0].raw


def attachment(format, kind):
    url = f"data:application/pdf;base64,{NOISE}"
    if kind == "audio":
        return {"type": "input_audio", "input_audio": {"data": NOISE, "format": "wav"}}
    return {
        "chat": {"type": "file", "file": {"filename": "a.pdf", "file_data": url}},
        "anthropic": {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": NOISE}},
        "responses": {"type": "input_file", "filename": "a.pdf", "file_data": url},
    }[format]


@pytest.mark.parametrize("place", ["alone", "after a long chat", "before a question", "before tool steps"])
@pytest.mark.parametrize(
    ("format", "kind"), [*((f, "pdf") for f in ("chat", "anthropic", "responses")), ("chat", "audio")]
)
def test_no_estimate_removes_what_the_current_request_carries(format, kind, place):
    history = History(format)
    if place == "after a long chat":
        history.user("Hello").chatter(150).say("Yes?")
    history.user([attachment(format, kind)])
    if place == "before a question":
        history.user("What does it say?")
    history.work(3 * (place == "before tool steps"))
    assert NOISE in str(Keel(budget=6000).fit(history.request, format=format).request)


def test_sealed_reasoning_counts_only_in_the_current_turn():
    history = History("responses", model="gpt-5")
    for turn in range(30):
        history.user(f"Question {turn}").say("Answer.", thinking=NOISE[turn : turn + 20_000])
    assert not Keel(budget=3000).fit(history.user("And now?").request).report.cut


@pytest.mark.parametrize(("model", "least", "most"), [("deepseek-chat", 800_000, None), ("gpt-5", 200_000, 272_000)])
def test_a_catalogues_figure_costs_little_of_the_real_window(model, least, most):
    budget = Keel().fit({"model": model, "messages": chat_history(20)}, format="chat").report.budget
    assert least < budget <= most if most else budget is None or budget > least


def test_fit_shows_what_wrap_sends_after_a_limit_was_learned(provider, connect, format, stream):
    provider.window = 4000
    talk = connect()
    talk.ask(chat_history(60), stream=stream)
    first, *_, last = replies(provider)
    assert talk.keel.fit(first.body, format=format).request == last.body != first.body
