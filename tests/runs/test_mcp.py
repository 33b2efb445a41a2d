import asyncio
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from runs.scenes import async_client_of, calling, command, complete
from servers import free_port, until

from contextkeel import ApprovalNeeded, KeelError, Run, RunPaused, SettingsError
from contextkeel.runs.mcp import MCPTools
from contextkeel.runs.tools import Tool
from contextkeel.testing import Call, Provider, Reply

SERVER = [sys.executable, Path(__file__).with_name("mcp_server.py")]


def answers(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


def test_over_stdio(disk, tmp_path):
    calls = [Call("refund", {"order": order}) for order in (7, -1, "x")] + [
        Call("orders_ship", {"order": 8}),
        Call("photo"),
    ]
    provider, log = Provider(replies=[Reply(calls=calls), Call("die")]), tmp_path / "log"
    approval = {"refund": lambda order: order > 0}
    with (
        pytest.raises(RunPaused, match=r"whether die\(\{\}\)"),
        MCPTools([*SERVER, log], needs_approval=approval) as tools,
    ):
        assert not any(Tool(each).idempotent for each in tools)
        with pytest.raises(ApprovalNeeded) as asked:
            complete(disk, provider, tools)
        assert not log.exists()
        command(disk.path, "resolve", "job", "--approve")
        complete(disk, provider, tools)
    refund_key, ship_key = log.read_text().split()
    assert refund_key == asked.value.call.key and len(ship_key) == 36 and ship_key != refund_key
    last = provider.requests[-1]
    assert all(text in last.text for text in ("refunded 7", "No such order.", "Bad arguments", "shipped 8"))
    assert b"idempotency" not in last.raw and b"data:image/png" in last.raw and last.tokens < 2000


def test_over_http_with_a_restart_of_the_server(disk, tmp_path, stack):
    port = free_port()
    url, provider = (
        f"http://127.0.0.1:{port}/mcp?key=hunter2",
        Provider(replies=[Call("shop_refund", {"order": 7}), "Done."]),
    )

    def start():
        process = stack.enter_context(subprocess.Popen([*SERVER, tmp_path / "log", str(port)]))
        stack.callback(process.kill)
        until(lambda: answers(port), "the server")
        return process

    async def main(process):
        async with MCPTools(url, trust_hints=True, prefix="shop_", only=["refund", "photo", "die"]) as tools:
            assert {Tool(each).name: Tool(each).idempotent for each in tools} == {
                "shop_refund": False,
                "shop_photo": True,
                "shop_die": False,
            }
            async with Run("dying", store=disk, tools=tools) as run:
                await run.aadd("Go.", calling(("shop_die", {})))
                with pytest.raises(RunPaused) as paused:
                    await run.acall_tools()
                assert "hunter2" not in str(paused.value)
            process.wait()
            start()
            async with Run("job", store=disk, tools=tools) as run:
                return await run.acomplete(async_client_of(provider), model="m", prompt="Refund.")

    with pytest.raises(KeelError, match="cannot be used") as refused, MCPTools(url):
        pass
    assert "hunter2" not in str(refused.value)
    assert asyncio.run(main(start())) == "Done." and "refunded 7" in provider.requests[-1].text
    with pytest.raises(SettingsError, match="no tool 'refnud'"), MCPTools(url, needs_approval=["refnud"]):
        pass


@pytest.mark.parametrize(
    ("server", "error"), [("python server.py", "list of words"), (["/no/such/program"], "cannot be used")]
)
def test_a_bad_server_is_named(server, error):
    with pytest.raises(KeelError, match=error), MCPTools(server):
        pass
