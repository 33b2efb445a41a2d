import pickle
import subprocess
import sys

import pytest
from runs.scenes import Bank, Crash, calling, complete

from contextkeel.errors import StoreError
from contextkeel.runs import Run, RunBusy, RunError, RunPaused, RunTakenOver, ToolError, idempotency_key, tool
from contextkeel.testing import Call, Provider


def start(store, function, *invoices, id="job"):
    with Run(id, store=store, tools=[function]) as run:
        run.add("Pay.", calling(*[("pay", {"invoice": invoice}) for invoice in invoices]))
        return [message["content"] for message in run.call_tools()]


def resume(store, *functions):
    with Run("job", store=store, tools=functions) as run:
        return [message["content"] for message in run.call_tools()]


def test_finished_calls_are_replayed_started_ones_are_unknown_and_the_rest_run_once(store):
    bank = Bank(after=[None, Crash])
    with pytest.raises(Crash):
        start(store, bank.pay, 1, 2, 3)
    with Run("job", store=store, tools=[bank.pay]) as run:
        assert [call.status for call in run.calls] == ["done", "unknown", "not started"]
        with pytest.raises(RunPaused, match=r'pay\({"invoice":2}\).*runs resolve job.*--result') as caught:
            run.call_tools()
        assert pickle.loads(pickle.dumps(caught.value)).call.arguments == {"invoice": 2}
        run.resolve("seen on the statement")
    assert resume(store, bank.pay) == ["paid 1", "seen on the statement", "paid 3"]
    assert bank.paid == [1, 2, 3]


@pytest.mark.parametrize(("when", "result"), [("before", "paid 1"), ("after", "found 1")])
def test_a_check_settles_a_crash_under_the_same_key(store, when, result):
    bank = Bank(**{when: [Crash]})
    with pytest.raises(Crash):
        start(store, bank.checked_pay, 1)
    assert resume(store, bank.checked_pay) == [result]
    assert bank.paid == [1] and len(set(bank.keys)) == 1


@pytest.mark.parametrize(("when", "result"), [("before", "paid 1"), ("after", "found 1")])
def test_a_check_settles_an_exception_too(disk, when, result):
    bank = Bank(**{when: [TimeoutError()]})
    assert (start(disk, bank.checked_pay, 1), bank.paid) == ([result], [1])


def test_a_tool_that_keeps_raising_pauses(disk):
    bank = Bank(before=[TimeoutError()] * 2)
    with pytest.raises(RunPaused, match="twice"):
        start(disk, bank.checked_pay, 1)
    assert (resume(disk, bank.checked_pay), bank.paid) == (["paid 1"], [1])


def test_an_exception_after_a_charge_never_reaches_the_model(disk):
    bank, provider = Bank(after=[TimeoutError("slow bank")]), Provider(replies=[Call("pay", {"invoice": 1})] * 2)
    for _ in range(2):
        with pytest.raises(RunPaused, match="TimeoutError: slow bank"):
            complete(disk, provider, [bank.pay])
    assert (bank.paid, len(provider.requests)) == ([1], 1)


@pytest.mark.parametrize(("check", "why"), [(lambda invoice: 1 / 0, "ZeroDivision"), (lambda invoice: False, "False")])
def test_a_check_that_cannot_tell_pauses(disk, check, why):
    bank = Bank(after=[TimeoutError()])
    with pytest.raises(RunPaused, match=why):
        start(disk, tool(bank.pay, check=check), 1)
    assert bank.paid == [1]


def test_an_idempotent_tool_is_rerun_and_its_exception_goes_to_the_model(disk):
    bank = Bank(before=[Crash, None, OSError("no route")])
    pay = tool(bank.pay, idempotent=True, parallel=False)
    with pytest.raises(Crash):
        start(disk, pay, 1, 2)
    assert resume(disk, pay) == ["paid 1", "Error: OSError: no route"]
    assert bank.keys[0] == bank.keys[1] != bank.keys[2]


def test_plain_failures_go_to_the_model(disk):
    bank = Bank(before=[ToolError("Card declined.")])
    with Run("job", store=disk, tools=[bank.pay]) as run:
        run.add("Pay.", calling(("pay", {"invoice": 1}), ("pay", {"invoice": "x"}), ("pay", [1]), ("steal", {})))
        declined, mistyped, no_object, missing = (message["content"] for message in run.call_tools())
    assert declined == "Error: Card declined." and "invoice: Input should be a valid integer" in mistyped
    assert "JSON object" in no_object and "no tool named 'steal'" in missing and not bank.paid


def test_a_started_call_whose_tool_is_gone_pauses(disk):
    with pytest.raises(Crash):
        start(disk, Bank(after=[Crash]).pay, 1)
    with pytest.raises(RunPaused, match="no tool named 'pay'"):
        resume(disk)


def test_keys_differ_between_runs_and_exist_only_in_tools(disk):
    bank = Bank()
    start(disk, bank.pay, 1, 1)
    start(disk, bank.pay, 1)
    start(disk, bank.pay, 1, id="other")
    disk.forget("")
    start(disk, bank.pay, 1)
    assert len(set(bank.keys)) == 5
    with pytest.raises(RunError, match="inside a tool"):
        idempotency_key()


def test_resuming_while_the_tool_still_runs_never_runs_it_twice(backend, store):
    bank = Bank()

    def pay(invoice: int):
        with pytest.raises(RunBusy, match="'job' can have one writer"):
            resume(store, bank.checked_pay)
        backend.drop_owners()
        for _ in range(2):  # the doubt outlasts the owner that first met it
            with pytest.raises(RunPaused, match="may still be running"):
                resume(store, bank.checked_pay)
        return bank.pay(invoice)

    with pytest.raises(RunTakenOver):
        start(store, pay, 1)
    assert (resume(store, bank.checked_pay), bank.paid) == (["found 1"], [1])


@pytest.mark.parametrize("backend", ["postgres", "redis"], indirect=True)
def test_no_tool_runs_while_the_store_is_down(backend, store):
    bank = Bank()
    try:
        with Run("job", store=store, tools=[bank.pay]) as run:
            run.add("Pay.", calling(("pay", {"invoice": 1})))
            backend.kill()
            with pytest.raises(StoreError, match="Open it again"):
                run.call_tools()
    finally:
        backend.start()
    assert not bank.paid
    assert resume(store, bank.pay) == ["paid 1"]


@pytest.mark.parametrize("backend", ["redis"], indirect=True)
def test_no_tool_runs_while_redis_is_full(backend, store):
    bank = Bank()
    with Run("job", store=store, tools=[bank.pay]) as run:
        run.add("Pay.", calling(("pay", {"invoice": 1})))
        backend.client.config_set("maxmemory", 1)
        try:
            with pytest.raises(StoreError, match="maxmemory"):
                run.call_tools()
        finally:
            backend.client.config_set("maxmemory", 0)
    assert not bank.paid
    assert resume(store, bank.pay) == ["paid 1"]


ON_A_FULL_DISK = """
import resource, sys
from contextkeel.runs import Run
from contextkeel.stores import open_store
def pay(invoice: int):
    print("paid")
with Run("job", store=open_store(sys.argv[1]), tools=[pay]) as run:
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
    run.call_tools()
"""


def test_no_tool_runs_while_the_disk_is_full(disk):
    with Run("job", store=disk) as run:
        run.add("Pay.", calling(("pay", {"invoice": 1})))
    child = subprocess.run([sys.executable, "-c", ON_A_FULL_DISK, disk.path], capture_output=True, text=True)
    assert not child.stdout and "StoreError: Run 'job' could not be saved" in child.stderr
    assert resume(disk, Bank().pay) == ["paid 1"]
