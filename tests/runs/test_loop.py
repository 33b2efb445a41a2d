import asyncio
import threading

import openai
import pytest
from runs.scenes import Bank, Crash, async_client_of, client_of, complete
from servers import until

from contextkeel.errors import SettingsError
from contextkeel.runs import Run, RunBusy, RunError, RunPaused, RunStopped, idempotency_key, tool
from contextkeel.testing import Call, Fault, Provider, Reply


def pay(invoice, **named):
    return Call("pay", {"invoice": invoice}, **named)


def test_a_run_resumes_after_a_crash_then_keeps_its_answer(store, api):
    bank = Bank(after=[None, Crash])
    provider = Provider(replies=[Reply("Paying.", reasoning="Three.", calls=[pay(1), pay(2), pay(3)]), "付好了"])
    with pytest.raises(Crash):
        complete(store, provider, [bank.checked_pay], api, system="Be brief.")
    assert [complete(store, provider, [bank.checked_pay], api) for _ in range(2)] == ["付好了"] * 2
    assert bank.paid == [1, 2, 3]
    assert len(provider.requests) == 2 and not provider.refused
    assert provider.requests[1].format == api
    assert all(text in provider.requests[1].text for text in ("Be brief.", "paid 1", "found 2", "paid 3"))


def test_equal_calls_with_one_provider_id_each_run_and_each_keep_their_result(disk, api):
    results = iter(["first", "second", "third", "fourth"])
    provider = Provider(replies=[*[Call("build", id="c0")] * 4, "Built."])
    assert complete(disk, provider, [tool(lambda: next(results), name="build")], api) == "Built."
    assert all(text in provider.requests[-1].text for text in ("first", "second", "third", "fourth"))


def test_when_the_provider_fails_the_error_says_what_is_done_and_how_to_go_on(disk, api):
    bank = Bank()
    provider = Provider(replies=[pay(1), "Paid."], faults=[None, Fault(status=401, message="Bad key sk-secret")])
    with pytest.raises(RunStopped, match=r"partly done.*401.*1 step, tool calls pay x1.*keel\.run\('job'\)") as caught:
        complete(disk, provider, [bank.pay], api)
    assert caught.value.__cause__.status_code == 401
    assert complete(disk, provider, [bank.pay], api) == "Paid."
    assert bank.paid == [1] and provider.requests[-1].text.count("Do it.") == 1


@pytest.mark.parametrize(
    "broken",
    [
        Reply("HALF an ans", stop="length"),
        Reply("HALF", calls=[pay(1)], stop="length"),
        Reply("HALF", calls=[pay(1)], stop="content_filter"),
        Reply(reasoning="HALF"),
    ],
)
def test_a_broken_reply_runs_nothing_and_is_not_kept(disk, api, broken):
    bank, provider = Bank(), Provider(replies=lambda request: broken)
    with pytest.raises(RunStopped, match="was not used"):
        complete(disk, provider, [bank.pay], api)
    assert len(provider.requests) <= 2
    provider.replies = ["Whole."]
    assert complete(disk, provider, [bank.pay], api) == "Whole."
    assert not bank.keys and "HALF" not in provider.requests[-1].text


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_half_written_arguments_spoil_the_whole_reply(disk, api):
    bank = Bank()
    provider = Provider(replies=[Reply(calls=[pay(1), Call("pay", '{"invoice": 2')]), pay(3), "Paid."])
    assert complete(disk, provider, [bank.pay], api) == "Paid."
    assert bank.paid == [3]


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_arguments_that_are_not_json_go_back_to_the_model(disk, api):
    bank = Bank()
    provider = Provider(replies=[Call("pay", "{invoice: two}"), pay(2), "Paid."])
    assert complete(disk, provider, [bank.pay], api) == "Paid."
    assert "must be a JSON object" in provider.requests[1].text and bank.paid == [2]


def test_our_own_output_cap_is_raised_once(disk):
    provider = Provider(replies=["word " * 5000] * 2)
    assert complete(disk, provider, api="anthropic") == "word " * 5000
    assert [request.body["max_tokens"] for request in provider.requests] == [4096, 16384]


def test_a_paused_turn_goes_on(disk):
    provider = Provider(replies=[Reply("Searching.", stop="pause_turn"), "Found."], prefill=True)
    assert complete(disk, provider, api="anthropic") == "Found."


def test_the_step_limit_counts_the_whole_run(disk):
    bank, provider = Bank(), Provider(replies=[pay(1), pay(2), pay(3), "Paid."])
    for _ in range(2):
        with pytest.raises(RunStopped, match="max_steps=2"):
            complete(disk, provider, [bank.pay], max_steps=2)
    assert bank.paid == [1, 2]
    assert complete(disk, provider, [bank.pay], max_steps=4) == "Paid."


def test_a_different_prompt_or_format_is_never_ignored(disk):
    provider = Provider(replies=["One.", "Two."])
    complete(disk, provider, system="Old.")
    for change, error in [
        ({"prompt": "Else."}, "prompt"),
        ({"system": "New."}, "system"),
        ({"api": "anthropic"}, "format"),
    ]:
        with pytest.raises(RunError, match=error):
            complete(disk, provider, **change)
    with Run("job", store=disk) as run:
        run.add("And again.")
    assert complete(disk, provider, system="New.") == "Two."
    assert [message["content"] for message in provider.requests[-1].body["messages"]] == [
        "New.",
        "Do it.",
        "One.",
        "And again.",
    ]


def test_options_reach_the_provider_and_chat_is_the_default(disk):
    provider = Provider()
    with Run("job", store=disk) as run:
        with pytest.raises(SettingsError, match="stream"):
            run.complete(client_of(provider), model="m", prompt="Hi", stream=True)
        run.complete(
            client_of(provider), model="m", prompt="Hi", seed=3, extra_headers={"x-a": "b"}, extra_body={"k": 1}
        )
    [request] = provider.requests
    assert (request.format, request.body["seed"], request.body["k"], request.headers["x-a"]) == ("chat", 3, 1, "b")
    assert request.body["tools"][0]["function"]["name"] == "recall"


@pytest.mark.parametrize(
    "hosted",
    [
        {"type": "mcp", "server_label": "mail", "server_url": "http://127.0.0.1/", "require_approval": "never"},
        {"type": "code_interpreter", "container": "cntr_1"},
    ],
)
def test_a_request_that_lets_the_provider_act_is_not_resent_unasked(disk, hosted):
    provider = Provider(replies=["Sent."], faults=[Fault.reset()])
    with Run("job", store=disk) as run:

        def go():
            return run.complete(client_of(provider), model="m", prompt="Mail it.", api="responses", tools=[hosted])

        with pytest.raises(RunPaused, match="the provider runs") as caught:
            go()
        assert isinstance(caught.value.__cause__, openai.APIConnectionError)
        with pytest.raises(RunPaused, match="the provider runs"):
            go()
        assert len(provider.requests) == 1
        run.resolve(retry=True)
        assert go() == "Sent."


def test_an_async_run_keeps_blocking_work_off_the_loop(store, api, monkeypatch):
    threads, claim = set(), store.claim

    def watched_claim(*arguments):
        writer = claim(*arguments)
        append = writer.append
        writer.append = lambda *record: (threads.add(threading.current_thread()), append(*record))[1]
        threads.add(threading.current_thread())
        return writer

    def blocking() -> str:
        threads.add(threading.current_thread())
        return idempotency_key()

    async def waiting() -> str:
        return idempotency_key()

    async def main():
        async with Run("job", store=store, tools=[blocking, waiting]) as run:
            run.state["plan"] = "both"
            return await run.acomplete(async_client_of(provider, api), model="m", prompt="Go.", api=api)

    monkeypatch.setattr(store, "claim", watched_claim)
    provider = Provider(replies=[Reply(calls=[Call("blocking"), Call("waiting")]), "Done."])
    assert asyncio.run(main()) == "Done."
    assert threads and threading.current_thread() not in threads and not provider.refused
    with Run("job", store=store) as run:
        assert run.state == {"plan": "both"}


def test_a_sync_run_takes_async_tools_but_no_async_client(disk):
    async def key() -> str:
        return f"key of {len(idempotency_key())}"

    provider = Provider(replies=[Call("key"), "Done."])
    complete(disk, provider, [key])
    assert "key of 36" in provider.requests[-1].text
    with Run("job", store=disk) as run, pytest.raises(SettingsError, match="acomplete"):
        run.complete(async_client_of(provider), model="m")


def test_a_cancelled_run_does_not_repeat_a_tool_that_is_still_on_its_thread(disk):
    started, go_on, effects = threading.Event(), threading.Event(), []
    provider = Provider(replies=[Call("send"), "Sent."])

    @tool(check=lambda: "was sent" if effects else None)
    def send() -> str:
        started.set()
        go_on.wait(30)
        effects.append("sent")
        return "sent"

    async def main():
        async with Run("job", store=disk, tools=[send]) as run:
            task = asyncio.create_task(run.acomplete(async_client_of(provider), model="m", prompt="Do it."))
            await asyncio.to_thread(started.wait, 30)
            with pytest.raises(RunBusy):
                await run.acall_tools()
            task.cancel()
            await asyncio.wait([task])
        async with Run("job", store=disk, tools=[send]) as run:
            with pytest.raises(RunPaused, match="may still be running"):
                await run.acall_tools()
        go_on.set()

    asyncio.run(main())
    until(lambda: effects, "the tool's thread")
    assert (complete(disk, provider, [send]), effects) == ("Sent.", ["sent"])


def test_a_call_that_looks_like_another_formats_does_not_change_the_runs(disk):
    bank, provider = Bank(), Provider(replies=["Hello.", "Paid."])
    complete(disk, provider)
    with Run("job", store=disk, tools=[bank.pay]) as run:
        run.add(
            {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "pay", "arguments": {"invoice": 1}}}]}
        )
        assert run.call_tools() == [{"role": "tool", "tool_call_id": "c", "content": "paid 1"}]
