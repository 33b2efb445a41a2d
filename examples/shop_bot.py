"""A shop's support bot: streamed chats that survive a restart, refunds that staff approve, and deletion of a customer.

    pip install fastapi uvicorn openai
    OPENAI_API_KEY=… STAFF_TOKEN=… uvicorn --app-dir examples shop_bot:app
    curl -N localhost:8000/shops/tea/chat -H 'x-customer: li' --json '{"id": "1", "text": "订单 A1 的茶壶碎了，请退款"}'

The `x-customer` header stands in for your login: as it is, anyone can claim to be any customer.
"""

import json
import os
import secrets
import sqlite3
from contextlib import closing
from functools import partial
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException
from fastapi.responses import JSONResponse, StreamingResponse
from openai import AsyncOpenAI
from pydantic import BaseModel, Field

from contextkeel import Keel, Run, RunBusy, RunPaused, RunStopped, ToolError, idempotency_key, tool
from contextkeel.runs import CallStarted, Finished, Paused, ReplyStarted, RunError, TextDelta

TASK = {"model": os.environ.get("MODEL", "gpt-5"), "system": "你是网店客服。先查订单再回答，用中文，简短礼貌。"}
STAFF_TOKEN = os.environ["STAFF_TOKEN"]
ORDERS = {
    ("tea", "li"): {"A1": {"商品": "紫砂壶", "金额": 680}, "A2": {"商品": "龙井", "金额": 45}},
    ("tea", "wang"): {"B1": {"商品": "茶盘", "金额": 260}},
}

app, client = FastAPI(), AsyncOpenAI()
keel = Keel(store=os.environ.get("CONTEXTKEEL_STORE", "chats.sqlite3"))


def in_books(statement, *values):
    """The shop's own records, which it keeps even when a customer's chats are deleted."""
    with closing(sqlite3.connect("refunds.sqlite3")) as books, books:
        books.execute("CREATE TABLE IF NOT EXISTS refunds (key TEXT, order_id TEXT UNIQUE, yuan INTEGER)")
        return books.execute(statement, values).fetchone()


@tool(idempotent=True)
def look_up(order_id: str, orders: dict) -> dict:
    """查询顾客的订单。"""
    if order_id not in orders:
        raise ToolError("这位顾客没有这个订单。")
    return orders[order_id]


def find_refund(**arguments) -> str | None:
    found = in_books("SELECT yuan FROM refunds WHERE key = ?", idempotency_key())
    return found and f"已退款 {found[0]} 元。"


@tool(needs_approval=lambda yuan: yuan > 100, check=find_refund)
def refund(order_id: str, yuan: Annotated[int, Field(gt=0)], orders: dict) -> str:
    """给订单退款。"""
    if yuan > look_up(order_id, orders)["金额"]:
        raise ToolError("退款不能超过订单金额。")
    try:
        in_books("INSERT INTO refunds VALUES (?, ?, ?)", idempotency_key(), order_id, yuan)
    except sqlite3.IntegrityError:
        raise ToolError("这个订单已经退过款。") from None
    return find_refund()


def tenant_of(shop: str, customer: str) -> str:
    return f"{shop}/{customer}"  # a shop's name comes from a path, so it holds no slash


async def chat_of(shop: str, customer: Annotated[str, Header(alias="x-customer")]):
    """One run is one customer's whole chat. What `partial` fixes, the model can neither see nor change."""
    tools = [partial(each, orders=ORDERS.get((shop, customer), {})) for each in (look_up, refund)]
    async with keel.run("chat", tools=tools, tenant=tenant_of(shop, customer)) as run:
        yield run


def is_staff(authorization: Annotated[str, Header()] = "") -> None:
    if not secrets.compare_digest(authorization.encode(), f"Bearer {STAFF_TOKEN}".encode()):
        raise HTTPException(401, "仅限员工。")


Chat, STAFF = Annotated[Run, Depends(chat_of)], [Depends(is_staff)]


@app.exception_handler(RunBusy)
@app.exception_handler(RunError)
def conflict(request, error):
    return JSONResponse({"detail": str(error)}, 409)


class Message(BaseModel):
    id: str = Field(min_length=1)  # a browser that lost its connection sends the same one again
    text: str = Field(pattern=r"\S")


@app.post("/shops/{shop}/chat")
async def chat(message: Message, run: Chat):
    await run.aadd(message.text, id=message.id)
    return StreamingResponse(
        (f"data: {json.dumps(each)}\n\n" async for each in updates(run)), media_type="text/event-stream"
    )


async def updates(run: Run):
    """Only what is meant for the customer: a pause's own message is for staff."""
    try:
        async for event in run.astream(client, **TASK):
            match event:
                case ReplyStarted():
                    yield {"clear": event.step}
                case TextDelta():
                    yield {"step": event.step, "text": event.text}
                case CallStarted():
                    yield {"notice": "正在处理…"}
                case Paused():
                    yield {"notice": "已转人工审核，请稍候。"}
                case Finished():
                    yield {"answer": event.answer}
    except RunStopped:
        yield {"notice": "系统繁忙，请稍后重试。"}


@app.get("/shops/{shop}/waiting", dependencies=STAFF)
def waiting(run: Chat):
    calls = (call for call in run.calls if call.status == "awaiting approval")
    return [{"key": call.key, "tool": call.name, "arguments": call.arguments} for call in calls]


class Decision(BaseModel):
    key: str
    approve: bool
    reason: str = ""


@app.post("/shops/{shop}/decision", dependencies=STAFF)
async def decide(decision: Decision, run: Chat):
    await (run.aapprove(decision.key) if decision.approve else run.adeny(decision.reason, decision.key))
    try:
        return {"answer": await run.acomplete(client, **TASK)}
    except RunPaused as paused:  # the decision is saved all the same
        return {"needs_approval": paused.needs_approval, "detail": str(paused)}


@app.delete("/shops/{shop}/customers/{customer}", dependencies=STAFF)
def delete_customer(shop: str, customer: str):
    return {"deleted_chats": keel.forget(tenant_of(shop, customer)).runs}
