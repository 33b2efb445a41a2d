"""examples/shop_bot.py as its users meet it: behind uvicorn, and killed in the middle."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx2
from servers import until

from contextkeel.testing import Call, Fault, Provider, Reply

EXAMPLES = Path(__file__).parents[2] / "examples"
STAFF = {"authorization": "Bearer secret"}


def test_a_refund_waits_through_a_restart_and_one_customer_is_deleted(tmp_path, stack):
    look_ups = Reply("我 查一下。", calls=[Call("look_up", {"order_id": id}) for id in ("A1", "B1")])
    refund = Call("refund", {"order_id": "A1", "yuan": 680})
    provider = Provider(
        replies=[look_ups, refund, "半句 话 没 说完", "王先生 您好。", "已退款。", "不客气。", "您好。"]
    )
    provider.faults = [None, None, Fault.stall(after_events=2)]
    model_url = stack.enter_context(provider.serve())
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))  # it outlives each process
    shop = f"http://127.0.0.1:{listener.getsockname()[1]}/shops/tea"
    browser = stack.enter_context(httpx2.Client(timeout=120, trust_env=False, headers={"connection": "close"}))

    def start():
        settings = {"OPENAI_BASE_URL": f"{model_url}/v1", "OPENAI_API_KEY": "test", "STAFF_TOKEN": "secret"}
        settings |= {"NO_PROXY": "127.0.0.1", "CONTEXTKEEL_STORE": "chats.sqlite3"}
        words = ["-m", "uvicorn", "--app-dir", EXAMPLES, "shop_bot:app", "--fd", str(listener.fileno())]
        options = {"cwd": tmp_path, "env": {**os.environ, **settings}, "pass_fds": [listener.fileno()]}
        process = stack.enter_context(subprocess.Popen([sys.executable, *words], **options))
        stack.callback(process.kill)
        return process

    def send(method, path, customer, headers=None, **options):
        """A run is released just after its response has ended, so the next request may find it busy."""

        def attempt():
            request = browser.build_request(
                method, shop + path, headers={"x-customer": customer, **(headers or {})}, **options
            )
            response = browser.send(request, stream=True)
            stack.callback(response.close)
            if response.headers["content-type"] == "application/json" and b"one writer" in response.read():
                return None
            return response

        return until(attempt, "the run to be free")

    def say(customer, id, text):
        lines = send("POST", "/chat", customer, json={"id": id, "text": text}).iter_lines()
        yield from (json.loads(line.removeprefix("data: ")) for line in lines if line)

    def refunds():
        with closing(sqlite3.connect(tmp_path / "refunds.sqlite3")) as books:
            return books.execute("SELECT order_id, yuan FROM refunds").fetchall()

    first = start()
    updates = list(say("li", "1", "紫砂壶碎了，请退款"))
    assert "".join(each.get("text", "") for each in updates) == "我 查一下。" and "人工审核" in updates[-1]["notice"]
    assert "680" in provider.requests[-1].text and "茶盘" not in provider.requests[-1].text
    half = say("wang", "1", "你好")
    assert (next(half), next(half)["text"].strip()) == ({"clear": 1}, "半句")
    first.kill()
    first.wait()

    start()
    again = list(say("wang", "1", "你好"))
    assert (again[0], again[-1]) == ({"clear": 1}, {"answer": "王先生 您好。"})
    assert provider.requests[-1].text.count("你好") == 1 and not (tmp_path / "refunds.sqlite3").exists()
    [call] = send("GET", "/waiting", "li", STAFF).json()
    decision = {"key": call["key"], "approve": True}
    assert send("POST", "/decision", "li", json=decision).status_code == 401
    assert send("POST", "/decision", "li", STAFF, json=decision).json() == {"answer": "已退款。"}
    late = send("POST", "/decision", "li", STAFF, json={**decision, "approve": False})
    assert late.status_code == 409 and "already approved" in late.text and refunds() == [("A1", 680)]

    assert send("DELETE", "/customers/wang", "", STAFF).json() == {"deleted_chats": 1}
    assert list(say("li", "2", "谢谢"))[-1] == {"answer": "不客气。"} and "紫砂壶碎了" in provider.requests[-1].text
    assert list(say("wang", "1", "在吗"))[-1] == {"answer": "您好。"} and "王先生" not in provider.requests[-1].text
