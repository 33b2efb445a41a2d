import asyncio
from itertools import groupby

import openai
import pytest
from runs.scenes import Bank, async_client_of, client_of
from servers import until

from contextkeel import Keel, Run, RunStopped, tool
from contextkeel.runs import Finished, Paused, ReplyStarted, RunError, TextDelta
from contextkeel.testing import Call, Fault, Provider, Reply

TASK = {"model": "m", "prompt": "Pay."}
WORDS = "One two three four five six."


def kinds(events):
    return " ".join(kind for kind, _ in groupby(event.kind for event in events))


def shown(events):
    """What a reader has on its screen, if it follows the manual."""
    texts = {}
    for event in events:
        if isinstance(event, ReplyStarted):
            texts[event.step] = ""
        elif isinstance(event, TextDelta):
            texts[event.step] += event.text
    return list(texts.values())


@pytest.mark.parametrize("how", ["sync", "async", "sync client on a loop"])
def test_text_calls_and_a_pause_come_as_events(disk, api, how):
    bank, keel = Bank(), Keel(store=disk.path)
    provider = Provider(replies=[Reply("I will pay.", reasoning="Hm.", calls=[Call("pay", {"invoice": 1})]), WORDS])
    run = keel.run("job", tools=[tool(bank.pay, needs_approval=True)])

    async def on_a_loop():
        client, events = (async_client_of if how == "async" else client_of)(provider, api), []
        async with run:
            for _ in range(3):
                async for event in run.astream(client, api=api, **TASK):
                    events.append(event)
                    if isinstance(event, Paused):
                        await run.aapprove(event.call)
        return events

    def blocking():
        with run:
            for _ in range(3):
                for event in run.stream(client_of(provider, api), api=api, **TASK):
                    yield event
                    if isinstance(event, Paused):
                        run.approve(event.call)

    events = list(blocking()) if how == "sync" else asyncio.run(on_a_loop())
    reply = "reply_started text reply_saved"
    assert kinds(events) == f"{reply} paused call_started call_finished {reply} finished"
    assert shown(events) == ["I will pay.", WORDS] and sum(event.kind == "text" for event in events) > 6
    assert events[-2:] == [Finished(2, WORDS)] * 2 and bank.paid == [1]
    assert next(event for event in events if event.kind == "call_finished").call.result == "paid 1"
    assert all(request.stream for request in provider.requests) and not provider.refused


@pytest.mark.parametrize("is_async", [False, True])
def test_text_comes_before_the_reply_ends_and_leaving_records_none_of_it(disk, is_async):
    provider, seen = Provider(replies=[WORDS, "Anew."], faults=[Fault.stall(after_events=3)]), []

    async def main(url):
        async with Keel(store=disk.path).run("job") as run, openai.AsyncOpenAI(api_key="k", base_url=url) as client:
            async for event in run.astream(client, **TASK):
                seen.append(event)
                if event.kind == "text":
                    break
            assert len(run.messages) == 1
            seen.extend([event async for event in run.astream(client, **TASK)])
            await asyncio.to_thread(until, lambda: provider.requests[0].disconnected, "the stream to be closed")

    def blocking(url):
        with Keel(store=disk.path).run("job") as run, openai.OpenAI(api_key="k", base_url=url) as client:
            for event in run.stream(client, **TASK):
                seen.append(event)
                if event.kind == "text":
                    break
            assert len(run.messages) == 1
            until(lambda: provider.requests[0].disconnected, "the stream to be closed")
            seen.extend(run.stream(client, **TASK))

    with provider.serve() as url:
        asyncio.run(main(f"{url}/v1")) if is_async else blocking(f"{url}/v1")
    assert seen[1].text.strip() == "One" and shown(seen) == ["Anew."]


def test_a_stream_that_breaks_is_never_recorded_by_half(disk, api):
    provider = Provider(replies=[WORDS] * 4, faults=[Fault.cut(after_events=6)] * 3)
    with Run("job", store=disk) as run:
        with pytest.raises(RunStopped):
            list(run.stream(client_of(provider, api), api=api, **TASK))
        assert len(run.messages) == 1
    with Keel(store=disk.path).run("job") as run:  # which joins the pieces
        events = list(run.stream(client_of(provider, api), api=api, **TASK))
    assert shown(events) == [WORDS] and run.answer == WORDS


def test_a_server_that_gives_no_finish_reason(disk):
    with Keel(store=disk.path).run("job") as run:
        *_, last = run.stream(client_of(Provider(replies=[WORDS], faults=[Fault(finish_reason=False)])), **TASK)
    assert last.answer == WORDS


def test_a_stream_left_at_a_call_has_not_begun_it_and_cannot_go_on_after_a_change(disk):
    bank, provider = Bank(), Provider(replies=[Call("pay", {"invoice": 1}), "Paid."])
    with Run("job", store=disk, tools=[bank.pay]) as run:
        events = run.stream(client_of(provider), **TASK)
        next(event for event in events if event.kind == "call_started")
        assert run.complete(client_of(provider), **TASK) == "Paid."
        with pytest.raises(RunError, match="middle of this stream"):
            next(events)
    assert bank.paid == [1]


def test_a_reader_who_leaves_just_before_a_call_begins_does_not_pause_the_run(disk):
    bank, provider = Bank(), Provider(replies=[Call("pay", {"invoice": 1}), "Paid."])

    async def leave(run):
        async for event in run.astream(async_client_of(provider), **TASK):
            if event.kind == "call_started":
                asyncio.current_task().cancel()  # it lands on the next wait, which is for the intent's write

    async def main():
        async with Run("job", store=disk, tools=[bank.pay]) as run:
            await asyncio.wait([task := asyncio.create_task(leave(run))])
            assert task.cancelled() and not bank.paid
            return await run.acomplete(async_client_of(provider), **TASK)

    assert asyncio.run(main()) == "Paid." and bank.paid == [1]
