"""A real MCP server: `mcp_server.py LOG` over stdio, or `mcp_server.py LOG PORT` over HTTP."""

import os
import sys

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("shop", log_level="CRITICAL")


def note(line):
    with open(sys.argv[1], "a") as log:
        log.write(line + "\n")


@server.tool()
def refund(order: int, context: Context) -> str:
    """Refund an order."""
    if order < 0:
        raise ToolError("No such order.")
    note(context.request_context.meta["contextkeel/idempotency_key"])
    return f"refunded {order}"


@server.tool(name="orders.ship")
def ship(order: int, idempotency_key: str) -> str:
    note(idempotency_key)
    return f"shipped {order}"


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def photo() -> Image:
    return Image(data=b"\x89PNG\r\n\x1a\n" + bytes(50_000), format="png")


@server.tool()
def die() -> str:
    os._exit(1)


if len(sys.argv) > 2:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
else:
    server.run()
