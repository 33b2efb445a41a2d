"""A barrier lets calls through only if they all run at once, so nothing here depends on timing."""

import asyncio
import threading

import pytest
from runs.scenes import Crash, calling
from servers import until

from contextkeel import ApprovalNeeded, Run, ToolError, idempotency_key, tool
from contextkeel.runs.snapshots import read_run


@pytest.fixture(params=["sync", "async"])
def results(request, disk):
    def blocking(tools, calls):
        with Run("job", store=disk, tools=tools) as run:
            run.add(*(["Go.", calling(*calls)] if calls else []))
            return run.call_tools()

    async def waiting(tools, calls):
        async with Run("job", store=disk, tools=tools) as run:
            await run.aadd(*(["Go.", calling(*calls)] if calls else []))
            return await run.acall_tools()

    def results(tools, *calls):
        messages = blocking(tools, calls) if request.param == "sync" else asyncio.run(waiting(tools, calls))
        return [message["content"] for message in messages]

    return results


def statuses(store):
    return [call.status for call in read_run(store, "", "job").progress.calls]


def test_safe_calls_overlap_and_others_keep_their_place(results):
    barriers, order, keys = {"a": threading.Barrier(12, timeout=60), "b": threading.Barrier(2, timeout=60)}, [], set()

    @tool(idempotent=True)
    def look(group: str, number: int) -> str:
        barriers[group].wait()
        order.append(group)
        keys.add(idempotency_key())
        if number == 3:
            raise ToolError("none")
        return f"{group}{number}"

    def write() -> str:
        order.append("write")
        return "written"

    before, after = ([("look", {"group": g, "number": n}) for n in range(count)] for g, count in (("a", 12), ("b", 2)))
    got = results([look, write], *before, ("write", {}), ("write", {}), *after)
    assert got == [*("Error: none" if n == 3 else f"a{n}" for n in range(12)), "written", "written", "b0", "b1"]
    assert order == ["a"] * 12 + ["write"] * 2 + ["b"] * 2 and len(keys) == 14


def test_coroutines_overlap_too(results):
    barrier = threading.Barrier(3, timeout=60)

    @tool(idempotent=True)
    async def look(number: int) -> int:
        await asyncio.to_thread(barrier.wait)
        return number

    assert results([look], *(("look", {"number": number}) for number in range(3))) == ["0", "1", "2"]


def test_a_crash_leaves_each_call_in_its_own_state(results, disk):
    runs, crashes = [], [Crash]

    @tool(idempotent=True)
    def look(number: int) -> int:
        runs.append(number)
        if number == 0 and crashes:
            until(lambda: statuses(disk)[1] == "done", "the later call's result")
            raise crashes.pop()
        return number

    with pytest.raises(Crash):
        results([look], ("look", {"number": 0}), ("look", {"number": 1}), ("other", {}))
    assert statuses(disk) == ["unknown", "done", "not started"]
    assert results([look])[:2] == ["0", "1"] and sorted(runs) == [0, 0, 1]


def test_a_safe_call_still_waits_for_its_approval(results, disk):
    look = tool(lambda number: number, name="look", idempotent=True, needs_approval=lambda number: number == 2)
    with pytest.raises(ApprovalNeeded):
        results([look], *(("look", {"number": number}) for number in range(4)))
    assert statuses(disk) == ["done", "done", "awaiting approval", "not started"]


def test_cancelling_the_run_cancels_its_calls(disk):
    async def main():
        started, ended = asyncio.Barrier(3), asyncio.Queue()

        @tool(idempotent=True)
        async def wait() -> None:
            try:
                await started.wait()
                await asyncio.Event().wait()
            finally:
                ended.put_nowait(None)

        async with Run("job", store=disk, tools=[wait]) as run:
            await run.aadd("Go.", calling(("wait", {}), ("wait", {})))
            task = asyncio.create_task(run.acall_tools())
            await started.wait()
            task.cancel()
            await asyncio.gather(ended.get(), ended.get(), asyncio.wait([task]))

    asyncio.run(main())
    assert statuses(disk) == ["unknown", "unknown"]
