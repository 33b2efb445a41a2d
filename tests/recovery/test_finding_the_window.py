import asyncio

import httpx2
import pytest
from recovery.talking import Talk, chat_history, settle

from contextkeel.testing import Provider


def finish_look_ups(talk):
    async def others():
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    if talk.runner:
        talk.runner.run(others())
    settle()


def test_the_window_comes_from_metadata_after_a_first_reply_and_is_asked_for_once(provider, connect):
    provider.window, provider.window_metadata = 4000, True
    talk = connect()
    talk.ask(chat_history(6))
    finish_look_ups(talk)
    talk.ask(chat_history(30))
    finish_look_ups(talk)
    assert [request.route for request in provider.requests] == ["reply", "models", "reply"]
    assert not provider.refused


@pytest.mark.parametrize(("settings", "turns"), [({}, 1), ({"window": 50_000}, 10), ({"budget": 50_000}, 10)])
def test_nothing_is_asked_for_a_small_request_or_a_known_limit(provider, connect, settings, turns):
    talk = connect(**settings)
    talk.ask(chat_history(turns))
    finish_look_ups(talk)
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("path", "page"),
    [
        ("/v1/models", {"data": [{"id": "any.gguf", "meta": {"n_ctx": 4096, "n_ctx_train": 9999}}]}),
        ("/v1/models", {"data": [{"id": "other", "context_length": 999}, {"id": "main", "context_length": 4096}]}),
        ("/api/ps", {"models": [{"name": "main:latest", "context_length": 4096}]}),
        ("/props", {"default_generation_settings": {"n_ctx": 4096}}),
        ("/api/v1/models", {"models": [{"key": "main", "loaded_instances": [{"config": {"context_length": 4096}}]}]}),
        ("/nowhere", None),
    ],
)
def test_each_servers_metadata_is_read_and_other_pages_do_no_harm(path, page):
    simulator = Provider().transport()

    def answer(request):
        if request.method == "POST":
            return simulator.handle_request(request)
        if request.url.path == path:
            return httpx2.Response(200, json=page)
        if request.url.path == "/api/ps":
            raise httpx2.ReadError("reset")
        return httpx2.Response(200, text="<html>")

    options = {"http_client": httpx2.Client(transport=httpx2.MockTransport(answer))}
    talk = Talk("chat", "http://provider.test", client_options=options)
    assert talk.ask(chat_history(6)).text == "OK."
    finish_look_ups(talk)
    assert [data["value"] for data in talk.events_of("limit_learned")] == ([4096] if page else [])


@pytest.mark.parametrize(("format", "is_async"), [("chat", False), ("chat", True)])
def test_the_catalogue_sets_a_budget_but_never_refuses_a_request(provider, connect):
    talk = connect()
    talk.ask(chat_history(40), model="gpt-4")
    assert provider.requests[0].tokens < 8192
    assert talk.ask(model="gpt-4", system="Obey rule 17. " * 2000).text == "OK."
    finish_look_ups(talk)
