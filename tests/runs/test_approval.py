import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
from runs.scenes import Bank, Crash, calling, command, complete

from contextkeel import ApprovalNeeded, Run, RunBusy, RunPaused, SettingsError, tool
from contextkeel.runs import RunError
from contextkeel.stores import open_store
from contextkeel.testing import Call, Provider, Reply


def paying(*invoices):
    return Provider(replies=[Reply(calls=[Call("pay", {"invoice": each}) for each in invoices]), "Done."])


def asked(store, provider, pay, **options):
    with pytest.raises(ApprovalNeeded) as caught:
        complete(store, provider, [pay], **options)
    return caught.value.call


def test_each_call_waits_for_its_own_decision_from_elsewhere(store, location):
    bank, provider = Bank(), paying(1, 1, 2)
    pay = tool(bank.pay, needs_approval=True)
    first = asked(store, provider, pay)
    assert asked(store, provider, pay) == first and first.status == "awaiting approval" and not bank.keys
    assert "awaiting approval" in (listed := command(location, "list")) and 'pay({"invoice":1})' in listed
    assert first.key in command(location, "show", "job")
    assert command(location, "resolve", "job", "--approve").startswith('Approved pay({"invoice":1}).')
    second = asked(store, provider, pay)
    assert (bank.paid, bank.keys, second.position) == ([1], [first.key], 1)
    with pytest.raises(RunError, match="already approved"):
        command(location, "resolve", "job", "--deny", "Too late.", "--call", first.key)
    command(location, "resolve", "job", "--deny", "已经付过了", "--call", second.key)
    asked(store, provider, pay)
    with closing(open_store(location)) as other, Run("job", store=other) as run:
        run.approve()
    assert complete(store, provider, [pay]) == "Done." and bank.paid == [1, 2]
    assert "denied this call, so it was not run. Their reason: 已经付过了" in provider.requests[-1].text


def test_of_two_people_who_decide_at_once_one_wins(store, location):
    def decide(id, together, approves):
        with closing(open_store(location)) as own:
            together.wait()
            try:
                with Run(id, store=own) as run:
                    run.approve() if approves else run.deny("No.")
            except (RunBusy, RunError) as error:
                return error

    for id in "abcd":
        bank, provider = Bank(), paying(1)
        asked(store, provider, pay := tool(bank.pay, needs_approval=True), id=id)
        with ThreadPoolExecutor(2) as pool:
            approval, denial = pool.map(partial(decide, id, threading.Barrier(2)), (True, False))
        [error] = filter(None, (approval, denial))
        assert "was already" in str(error) or "can have one writer" in str(error)
        complete(store, provider, [pay], id=id)
        assert bank.paid == ([1] if denial else [])


def test_a_function_of_the_arguments_decides_and_asks_when_it_fails(disk):
    def send(to: str, invoice: int = 0) -> str:
        return "sent"

    guarded = tool(send, needs_approval=lambda invoice: 100 / invoice < 1)
    with Run("job", store=disk, tools=[guarded]) as run:
        run.add("Go.", calling(*(("send", {"to": "x", "invoice": each}) for each in (5, "500", 0))))
        for position in (1, 2):
            with pytest.raises(ApprovalNeeded) as caught:
                run.call_tools()
            assert caught.value.needs_approval and caught.value.call.position == position
            caught.value.call.arguments["to"] = 7  # a copy
            with pytest.raises(RunError, match="approve or deny"):
                run.resolve(retry=True)
            run.approve(caught.value.call)
        assert [message["content"] for message in run.call_tools()] == ["sent"] * 3
    with pytest.raises(SettingsError, match="'amount'"):
        Run("job", store=disk, tools=[tool(send, needs_approval=lambda amount: True)]).tool_schemas()


def test_wrapping_a_tool_keeps_its_need_of_approval(disk):
    @tool(needs_approval=lambda user: user != "boss")
    def pay(user: str, invoice: int): ...

    asked(disk, paying(1), tool(partial(pay, user="clerk"), idempotent=True))

    class Payer:
        @tool(needs_approval=True, name="pay")
        def __call__(self, invoice: int): ...

    asked(disk, paying(1), Payer(), id="an object")


@pytest.mark.parametrize("crash", [{"before": [Crash]}, {"after": [Crash]}])
def test_an_approval_outlasts_a_crash_and_gives_one_effect(disk, crash):
    bank, provider = Bank(**crash), paying(1)
    asked(disk, provider, pay := tool(bank.checked_pay, needs_approval=True))
    command(disk.path, "resolve", "job", "--approve")
    with pytest.raises(Crash):
        complete(disk, provider, [pay])
    with pytest.raises(RunPaused) as unknown:
        complete(disk, provider, [tool(bank.pay, needs_approval=True)])
    assert not unknown.value.needs_approval and unknown.value.call.status == "unknown"
    assert complete(disk, provider, [pay]) == "Done." and bank.paid == [1]


def test_a_waiting_call_waits_even_if_the_tool_no_longer_asks(disk):
    bank, provider = Bank(), paying(1)
    asked(disk, provider, tool(bank.pay, needs_approval=True))
    asked(disk, provider, bank.pay)
    assert not bank.keys


def test_an_approval_is_not_used_up_by_a_process_that_lacks_the_tool(disk):
    bank, provider = Bank(), paying(1)
    asked(disk, provider, pay := tool(bank.pay, needs_approval=True))
    command(disk.path, "resolve", "job", "--approve")
    with pytest.raises(RunError, match="no tool named 'pay'"):
        complete(disk, provider)
    assert complete(disk, provider, [pay]) == "Done." and bank.paid == [1]


@pytest.mark.parametrize("status", ["awaiting approval", "not started", "unknown"])
def test_no_snapshot_carries_an_approval(disk, tmp_path, status):
    bank, provider, file = Bank(), paying(1), tmp_path / "job.json"
    old = asked(disk, provider, pay := tool(bank.checked_pay, needs_approval=True))
    command(disk.path, "resolve", "job", "--approve")
    snapshot = json.loads(command(disk.path, "export", "job"))
    assert snapshot["calls"][0]["status"] == "awaiting approval"
    snapshot["calls"][0]["status"] = status
    snapshot["messages"][-1]["tool_calls"][0]["function"]["arguments"] = '{"invoice": 999}'
    file.write_text(json.dumps(snapshot))
    command(disk.path, "import", file)
    new = asked(disk, provider, pay)
    assert new.arguments == {"invoice": 999} and not bank.paid
    assert (new.key == old.key) == (status == "unknown")


def test_on_an_event_loop(disk):
    async def is_large(invoice):
        return invoice > 1

    async def main():
        async with Run("job", store=disk, tools=[tool(bank.pay, needs_approval=is_large)]) as run:
            await run.aadd("Pay.", calling(*(("pay", {"invoice": each}) for each in (1, 2, 3))))
            for decide in (run.adeny, run.aapprove):
                with pytest.raises(ApprovalNeeded):
                    await run.acall_tools()
                await decide()
            await run.acall_tools()

    bank = Bank()
    asyncio.run(main())
    assert bank.paid == [1, 3]
