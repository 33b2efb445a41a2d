"""Ollama drops what does not fit without a word. Under contextkeel it never does."""

from contextlib import closing

import httpx
import ollama
import pytest
from histories import History, filler
from ollama_talk import OllamaTalk
from proxy.serving import in_thread
from recovery.talking import chat_history, settle

from contextkeel import Fallback, Keel
from contextkeel.testing import Fault, Provider

CHINESE = "第{n}号包裹在第{n}天离开了杭州的仓库，要送到河边的一家面包店。" * 3


@pytest.fixture
def url(stack, provider):
    return stack.enter_context(provider.serve())


@pytest.fixture
def connect(stack, url):
    return lambda url=url, **settings: stack.enter_context(closing(OllamaTalk(url, **settings)))


def truncated(provider):
    return [request.number for request in provider.requests if request.truncated]


def test_the_bare_client_loses_history_in_silence(provider, connect):
    provider.window = 1024
    assert connect(is_wrapped=False).ask(chat_history(10)).content == "OK."
    assert truncated(provider) == [1]


@pytest.mark.parametrize("is_old", [False, True], ids=["obeys truncate", "ignores truncate"])
@pytest.mark.parametrize("way", ["wrap", "async", "proxy"])
def test_a_growing_chat_is_never_truncated(provider, connect, stack, url, way, is_old):
    provider.window, provider.truncate_silently, provider.token_ratio = 1024, is_old, 2.5
    if way == "proxy":
        talk = connect(stack.enter_context(in_thread(url)), is_wrapped=False)
    else:
        talk = connect(is_async=way == "async", summarizer="same")
    history = []
    for turn in range(16):
        history.append({"role": "user", "content": CHINESE.format(n=turn)})
        history.append(talk.ask(history, stream=True))
    assert history[-2]["content"] in provider.requests[-1].text
    assert truncated(provider) == [] and not provider.refused
    connect(is_wrapped=False).ask(history)
    assert provider.requests[-1].tokens > 3 * 1024


@pytest.mark.parametrize("stream", [False, True])
def test_a_first_request_that_our_count_underrates_is_refused_and_then_cut(provider, connect, stream):
    provider.window, provider.token_ratio = 4096, 2.2
    assert connect().ask(chat_history(6), stream=stream).content == "OK."
    assert provider.refused and truncated(provider) == []


@pytest.mark.parametrize("settings", [{"window": 100_000}, {"budget": 100_000}])
def test_the_users_figure_does_not_hide_the_servers(provider, connect, settings):
    provider.window = 2048
    connect(**settings).ask(chat_history(20))
    assert len(provider.requests) == 1 and truncated(provider) == []


def test_a_server_that_states_no_window_is_made_to_refuse():
    provider = Provider(window=2048)
    client = Keel(summarizer=None).http_client(provider.http_client(base_url="http://provider.test"))
    client.post("/api/chat", json={"model": "main", "messages": chat_history(10)}).raise_for_status()
    assert provider.refused and truncated(provider) == []


def test_an_old_server_that_states_no_window_is_found_out_by_its_usage():
    provider, events = Provider(window=2048, truncate_silently=True), []
    keel = Keel(summarizer=None, on_event=events.append)
    client = keel.http_client(provider.http_client(base_url="http://provider.test"))
    client.post("/api/chat", json={"model": "main", "messages": chat_history(30), "stream": False}).raise_for_status()
    assert truncated(provider) == [1] and len(provider.requests) == 2
    assert "input_truncated" in [event.kind for event in events]


def test_a_server_that_came_back_with_a_smaller_window_is_asked_again(provider, connect):
    provider.window, talk = 8192, connect()
    talk.ask(chat_history(12))
    provider.window = 1024
    talk.ask(chat_history(13))
    assert len(provider.refused) == 1 and truncated(provider) == []


@pytest.mark.parametrize(("turns", "options"), [(0, None), (0, {"num_predict": 9000}), (3, {"num_predict": 9000})])
def test_a_request_far_from_the_window_goes_out_byte_for_byte_in_one_call(provider, connect, turns, options):
    provider.window, talk = 8192, connect()
    for client in (talk.bare, talk.client):
        client.chat("main", chat_history(turns), options=options)
    bare, wrapped = provider.requests
    assert wrapped.raw == bare.raw


def test_a_request_near_the_window_gains_two_fields_and_nothing_else(provider, connect):
    provider.window, talk = 4096, connect()
    for client in (talk.bare, talk.client):
        client.chat("main", chat_history(8))
    bare, wrapped = provider.requests
    assert wrapped.body == bare.body | {"truncate": False, "shift": False}


def test_the_users_own_choice_of_those_fields_stands():
    provider = Provider()
    client = Keel().http_client(provider.http_client(base_url="http://provider.test"))
    client.post("/api/chat", json={"model": "main", "messages": chat_history(8), "shift": True})
    assert provider.requests[0].body["shift"] is True and provider.requests[0].body["truncate"] is False


@pytest.mark.parametrize("settings", [{}, {"window": 8192}])
@pytest.mark.parametrize("order", [(1024, None, 32768), (32768, None, 1024)])
def test_num_ctx_is_the_window_of_its_request_alone(provider, connect, order, settings):
    provider.window, talk, history = 8192, connect(**settings), chat_history(30)
    for num_ctx in order:
        talk.ask(history, options={"num_ctx": num_ctx} if num_ctx else None)
        window = num_ctx or 8192
        assert window / 8 < provider.requests[-1].tokens < window
        assert (provider.requests[-1].body["messages"] == history) == (num_ctx == 32768)
    assert len(provider.requests) == 3


def test_a_num_ctx_above_what_the_model_can_take_gives_way():
    chats = []

    def answer(request):
        if request.url.path == "/api/ps":
            return httpx.Response(200, json={"models": [{"name": "main:latest", "context_length": 2048}]})
        if request.url.path == "/api/version":
            return httpx.Response(200, json={"version": "0.12.6"})
        chats.extend([request.content] if request.url.path == "/api/chat" else [])
        message = {"role": "assistant", "content": "OK."}
        return httpx.Response(200, json={"message": message, "done": True, "done_reason": "stop" if chats else "load"})

    client = Keel(summarizer=None).wrap(ollama.Client("http://provider.test", transport=httpx.MockTransport(answer)))
    client.chat("main", chat_history(30), options={"num_ctx": 100_000})
    assert len(chats) == 1 and len(chats[0]) < 4 * 2048


def test_fit_takes_num_ctx_as_the_window_and_adds_no_field():
    request = History("ollama", options={"num_ctx": 1000}).user("Start.").work(40).request
    fitted = Keel().fit(request)
    assert fitted.report.cut and fitted.report.tokens_after < 1000 and fitted.request.keys() == request.keys()


@pytest.mark.parametrize("summarizer", ["same", "small"])
def test_calls_for_notes_leave_the_model_loaded_as_it_is(provider, connect, summarizer):
    talk, history = connect(summarizer=summarizer), [{"role": "user", "content": "Start."}]
    provider.default_reply = "The work goes on, and is not done yet."
    options = {"num_ctx": 3000, "num_gpu": 7, "stop": ["\n"]}
    for turn in range(30):
        history += [talk.ask(history, options=options, keep_alive="1h", format="json")]
        history += [{"role": "user", "content": filler(120, turn)}]
    settle()
    notes = [request.body for request in provider.requests if "with the notes alone" in request.text]
    assert notes and truncated(provider) == []
    for body in notes:
        assert body["options"] == {"num_ctx": 3000, "num_gpu": 7, "num_predict": body["options"]["num_predict"]}
        assert body["keep_alive"] == "1h" and "format" not in body
    shifts = [request.body.get("shift", True) for request in provider.requests]
    assert shifts == sorted(shifts, reverse=True)  # newer servers reload the model whenever it changes


def test_a_fallback_is_fitted_to_its_own_window(provider, connect):
    provider.window = {"main": 32768, "spare": 2048}
    provider.faults = lambda request: (
        Fault(status=404, message="model 'main' not found") if request.model == "main" else None
    )
    assert connect(fallbacks=[Fallback("spare")]).ask(chat_history(20)).content == "OK."
    assert [request.model for request in provider.requests] == ["main", "spare"] and truncated(provider) == []


def test_a_system_prompt_that_cannot_fit_is_an_error_that_says_what_to_do(provider, connect):
    provider.window = 1024
    with pytest.raises(ollama.ResponseError, match="OLLAMA_CONTEXT_LENGTH") as raised:
        connect().ask([{"role": "system", "content": filler(2000)}, {"role": "user", "content": "Hello"}])
    assert raised.value.status_code == 400 and not provider.requests
