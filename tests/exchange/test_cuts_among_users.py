import pytest
from histories import History, filler
from recovery.talking import chat_history

CACHED_PRICE, OUTPUT_PRICE = 0.1, 5  # of the price of input
NOTES = "The user is reading pages. " * 20


def is_for_notes(request):
    return request.stream  # the tests' own requests are not streamed


@pytest.mark.parametrize(
    ("one", "other", "secret"),
    [
        ("The user is Zelda Marsh, account 88214417.", "The user is Omar Quill, account 10395521.", "Zelda"),
        ("Account 88214417.", "Account 10395521.", "88214417"),
        ("Account 4417.", "Account 5521.", "4417"),
        ("The PIN is 73.", "The PIN is 19.", "73"),
        ("The login is zelda7.", "The login is omar9.", "zelda7"),
        ("The user is called April.", "The user is called June.", "April"),
        ("Their day off is Friday.", "Their day off is Monday.", "Friday"),
    ],
)
def test_notes_hold_nothing_from_another_users_prompt(provider, connect, one, other, secret):
    provider.replies = lambda r: f"{NOTES}\n{one if one in r.text else other}" if is_for_notes(r) else "OK."
    talk = connect(window=8000, summarizer="same")
    history = History(talk.format).user("Hello").chatter(85).items
    talk.ask(history, system=one)
    assert one in provider.requests[0].reply.text and "reading pages" in provider.requests[-1].text
    talk.ask(history, system=other)
    assert secret not in provider.requests[-1].text


@pytest.mark.parametrize("varies", ["clock", "cap"])
def test_a_clock_in_the_prompt_or_a_varying_cap_costs_no_cut(provider, connect, varies):
    provider.replies = lambda request: NOTES if is_for_notes(request) else "OK."
    talk = connect(window=16_000, summarizer="same")
    for turn, now in enumerate(["Sunday 31 May, 11:59 PM", "Monday 1 June, 12:00 AM", "Monday 1 June, 12:07 AM"] * 2):
        options = {"system": f"It is {now}."} if varies == "clock" else {"cap": 500 + 700 * turn}
        talk.ask(chat_history(50 + turn), **options)
        talk.settle()
    assert len(talk.events_of("cut")) == len(talk.events_of("notes")) == 1


def sliding(format, turn, steps):
    history = History(format).user("Read on.")
    for step in range(max(0, turn - steps), turn):
        history.call([(f"call_{step}", "read", {"page": step})]).results((f"call_{step}", filler(200, step)))
    return history.items


def masking(format, turn, steps):
    history = History(format).user("Read on.")
    for step in range(turn):
        result = filler(200, step) if step >= turn - steps else "(cleared)"
        history.call([(f"call_{step}", "read", {"page": step})], filler(100, -step)).results((f"call_{step}", result))
    return history.items


def cost_of_a_run(provider, talk, histories, model):
    provider.requests.clear()
    for history in histories:
        talk.ask(history, model=model)
    inputs = sum(r.tokens - (1 - CACHED_PRICE) * r.cached_tokens for r in provider.requests)
    return inputs + OUTPUT_PRICE * sum(len(r.reply.text) / 4 for r in provider.requests if r.reply)


@pytest.mark.parametrize("format", ["chat"])
@pytest.mark.parametrize(("client", "steps"), [(sliding, 28), (sliding, 40), (masking, 2), (masking, 8), (masking, 15)])
def test_a_client_that_rewrites_its_history_pays_no_more_than_for_all_of_it(provider, connect, format, client, steps):
    provider.replies = lambda request: NOTES if is_for_notes(request) else "OK."
    talk, histories = connect(budget=6000, summarizer="same"), [client(format, turn, steps) for turn in range(1, 70)]
    ours = cost_of_a_run(provider, talk, histories, "one")
    talk.client = talk.bare
    bare = cost_of_a_run(provider, talk, histories, "another")
    assert talk.events_of("cut") and ours <= bare
