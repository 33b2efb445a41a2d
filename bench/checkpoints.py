"""Runs beside LangGraph's checkpointers: a step on SQLite, and a hundred runs at once on PostgreSQL.

A step is a reply with one call, and the tool's 1 KB result. No model is called. Both sides sync each write to disk.
With durability="async", LangGraph goes on before a write has finished. The sides take turns, and each is given its
best round. `--usual` adds LangGraph's usual message list on SQLite, which needs half a minute and gigabytes.

python bench/checkpoints.py [--steps 1000] [--runs 100] [--rounds 2] [--usual]
"""

import argparse
import asyncio
import json
import random
import sqlite3
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from contextkeel.runs import Run
from contextkeel.stores import open_store

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import servers

PROMPT = "Read every page."
SHORT_STEPS = 5  # of each of the runs that go at once
POOL = {"min_size": 8, "max_size": 8, "kwargs": {"autocommit": True, "prepare_threshold": 0}}


def fetch(page: int) -> str:
    return random.Random(page).randbytes(512).hex()


async def afetch(page: int) -> str:
    return fetch(page)


def reply(name, page):
    function = {"name": name, "arguments": json.dumps({"page": page})}
    return {"role": "assistant", "tool_calls": [{"id": f"c{page}", "type": "function", "function": function}]}


def our_run(store, id, steps):
    with Run(id, store=store, tools=[fetch]) as run:
        run.add(PROMPT)
        for page in range(steps):
            run.add(reply("fetch", page))
            run.call_tools()
        assert run.messages[2 * steps]["content"] == fetch(steps - 1)


async def our_async_run(store, id, steps):
    async with Run(id, store=store, tools=[afetch]) as run:
        await run.aadd(PROMPT)
        for page in range(steps):
            await run.aadd(reply("afetch", page))
            await run.acall_tools()
        assert run.messages[2 * steps]["content"] == fetch(steps - 1)


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(lambda old, writes: [*old, *(each for write in writes for each in write)])]


def graph_of(state_type, steps, *, is_async=False):
    def model(state):
        page = len(state["messages"]) // 2
        return {"messages": [AIMessage("", tool_calls=[{"id": f"c{page}", "name": "fetch", "args": {"page": page}}])]}

    def tools(state):
        [call] = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(fetch(**call["args"]), tool_call_id=call["id"])]}

    def route(state):
        return "model" if len(state["messages"]) < 2 * steps else END

    def node(function):
        async def on_the_loop(state):  # a plain function would cost it a thread
            return function(state)

        return on_the_loop if is_async else function

    graph = StateGraph(state_type).add_sequence([("model", node(model)), ("tools", node(tools))])
    return graph.add_edge(START, "model").add_conditional_edges("tools", node(route))


def their_run(invoke, id, steps, durability):
    config = {"configurable": {"thread_id": id}, "recursion_limit": 2 * steps + 10}
    return invoke({"messages": [HumanMessage(PROMPT)]}, config, durability=durability)


def check(finals, steps):
    assert all(final["messages"][2 * steps].content == fetch(steps - 1) for final in finals)


def timed(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def ours_on_sqlite(path, steps):
    with closing(open_store(path)) as store:
        our_run(store, "warm", 1)
        return timed(lambda: our_run(store, "job", steps))


def theirs_on_sqlite(state_type, durability, path, steps):
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        connection.execute("PRAGMA synchronous = FULL")
        saver = SqliteSaver(connection)
        their_run(graph_of(state_type, 1).compile(saver).invoke, "warm", 1, durability)
        agent = graph_of(state_type, steps).compile(saver)
        return timed(lambda: check([their_run(agent.invoke, "job", steps, durability)], steps))


def ours_on_threads(url, ids):
    with closing(open_store(url)) as store, ThreadPoolExecutor(len(ids)) as threads:
        list(threads.map(lambda id: our_run(store, f"warm {id}", 1), ids[:8]))
        return timed(lambda: list(threads.map(lambda id: our_run(store, id, SHORT_STEPS), ids)))


async def ours_on_a_loop(url, ids):
    with closing(open_store(url)) as store:
        await asyncio.gather(*(our_async_run(store, f"warm {id}", 1) for id in ids[:8]))
        started = time.perf_counter()
        await asyncio.gather(*(our_async_run(store, id, SHORT_STEPS) for id in ids))
        return time.perf_counter() - started


def theirs_on_threads(state_type, url, ids):
    with ConnectionPool(url, **POOL) as pool, ThreadPoolExecutor(len(ids)) as threads:
        pool.wait()
        PostgresSaver(pool).setup()
        graph = graph_of(state_type, SHORT_STEPS)
        agents = {id: graph.compile(PostgresSaver(pool)) for id in ids}  # one checkpointer would serialize them
        return timed(
            lambda: check(
                threads.map(lambda id: their_run(agents[id].invoke, id, SHORT_STEPS, "sync"), ids), SHORT_STEPS
            )
        )


async def theirs_on_a_loop(state_type, durability, url, ids):
    async with AsyncConnectionPool(url, open=False, **POOL) as pool:
        await pool.wait()
        await AsyncPostgresSaver(pool).setup()
        graph = graph_of(state_type, SHORT_STEPS, is_async=True)
        agents = {id: graph.compile(AsyncPostgresSaver(pool)) for id in ids}
        started = time.perf_counter()
        check(
            await asyncio.gather(*(their_run(agents[id].ainvoke, id, SHORT_STEPS, durability) for id in ids)),
            SHORT_STEPS,
        )
        return time.perf_counter() - started


def on_a_loop(function, *arguments):
    return lambda *more: asyncio.run(function(*arguments, *more))


ON_SQLITE = {
    "contextkeel": ours_on_sqlite,
    "LangGraph, DeltaChannel": partial(theirs_on_sqlite, DeltaState, "sync"),
    "LangGraph, DeltaChannel, async durability": partial(theirs_on_sqlite, DeltaState, "async"),
}
ON_POSTGRES = {
    "contextkeel, asyncio": on_a_loop(ours_on_a_loop),
    "LangGraph, asyncio, MessagesState": on_a_loop(theirs_on_a_loop, MessagesState, "sync"),
    "LangGraph, asyncio, DeltaChannel": on_a_loop(theirs_on_a_loop, DeltaState, "sync"),
    "contextkeel, threads": ours_on_threads,
    "LangGraph, threads, DeltaChannel": partial(theirs_on_threads, DeltaState),
}


def report(seconds, cells):
    best = min(min(times) for name, times in seconds.items() if name.startswith("LangGraph"))
    for name, times in seconds.items():
        print(f"| {name} | {cells(name, min(times))} | {best / min(times):.1f} |", flush=True)


def one_long_run(options):
    usual = {"LangGraph, MessagesState": partial(theirs_on_sqlite, MessagesState, "sync")} if options.usual else {}
    seconds, sizes = defaultdict(list), {}
    for name, side in [*ON_SQLITE.items()] * options.rounds + [*usual.items()]:
        with tempfile.TemporaryDirectory() as folder:
            seconds[name].append(side(Path(folder, "store.sqlite3"), options.steps))
            sizes[name] = sum(path.stat().st_size for path in Path(folder).iterdir())
    print(f"| {options.steps} steps on SQLite | ms a step | MB | speed against LangGraph's best |\n|---|---|---|---|")
    report(seconds, lambda name, time_s: f"{time_s * 1000 / options.steps:.2f} | {sizes[name] / 1e6:.1f}")


def many_runs(options):
    seconds, ids = defaultdict(list), [f"run {number}" for number in range(options.runs)]
    with servers.server("postgres") as server:
        for name, side in [*ON_POSTGRES.items()] * options.rounds:
            seconds[name].append(side(server.empty_store(), ids))
    print(f"\n| {options.runs} runs at once on PostgreSQL | steps a second | against LangGraph's best |\n|---|---|---|")
    report(seconds, lambda name, time_s: f"{options.runs * SHORT_STEPS / time_s:.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--usual", action="store_true")
    options = parser.parse_args()
    if options.steps:
        one_long_run(options)
    if options.runs:
        many_runs(options)


if __name__ == "__main__":
    main()
