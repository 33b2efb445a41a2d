"""An MCP server's tools, for a run."""

import asyncio
import inspect
import re
from base64 import b64decode
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from contextkeel.errors import KeelError, SettingsError
from contextkeel.formats.files import Attachment
from contextkeel.jsonio import Json
from contextkeel.runs.arguments import Function, without_parameters
from contextkeel.runs.drivers import adrive, doing
from contextkeel.runs.errors import ToolError
from contextkeel.runs.ledger import idempotency_key
from contextkeel.runs.tools import tool

try:
    import mcp
    from anyio.from_thread import start_blocking_portal
    from mcp import types
except ImportError as missing:
    raise SettingsError(f"MCP tools need an extra: pip install '.[mcp]' in contextkeel's clone ({missing}).") from None

KEY_IN_META = "contextkeel/idempotency_key"
_KEEP_OPEN = "keep_open_on_network_error"
_KEY_PARAMETERS = ("idempotency_key", "idempotencyKey")


class MCPTools:
    """Connects in `with` or `async with`, and gives the server's tools. Any number of runs may share them.

    `server` is a URL, a command as a list of words, or an `mcp.Client` that is not yet open. The other options name
    tools as the server does. `trust_hints` believes the server when it calls a tool read-only or idempotent.
    """

    def __init__(
        self,
        server: "str | Sequence[str] | mcp.StdioServerParameters | mcp.Client",
        *,
        needs_approval: bool | Collection[str] | Mapping[str, bool | Function] = False,
        idempotent: Collection[str] = (),
        checks: Mapping[str, Function] | None = None,
        trust_hints: bool = False,
        only: Collection[str] | None = None,
        prefix: str = "",
        timeout_s: float = 300,
    ) -> None:
        if any(isinstance(each, str) or callable(each) for each in (needs_approval, idempotent, only)):
            raise SettingsError("needs_approval, idempotent and only each take a list of tools' names.")
        if not isinstance(trust_hints, bool):
            raise SettingsError("trust_hints must be True or False.")
        self._server, self._trust_hints, self._prefix, self._timeout_s = server, trust_hints, prefix, timeout_s
        self._approves_all, self._idempotent, self._checks, self._only = (
            needs_approval is True,
            idempotent,
            checks or {},
            only,
        )
        rules = {} if isinstance(needs_approval, bool) else needs_approval
        self._approvals = rules if isinstance(rules, Mapping) else dict.fromkeys(rules, True)
        self._stack = ExitStack()

    def __enter__(self) -> list[Function]:
        try:
            listed = self._connect(self._new_client())
            names = {each.name for each in listed}
            if unknown := {*self._approvals, *self._idempotent, *self._checks, *(self._only or ())} - names:
                raise SettingsError(f"The MCP server has no tool {min(unknown)!r}. It has: {', '.join(sorted(names))}.")
            return [self._as_tool(each) for each in listed if self._only is None or each.name in self._only]
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *error: object) -> None:
        self._stack.close()  # told of the block's error, the client would raise it inside an ExceptionGroup

    async def __aenter__(self) -> list[Function]:
        try:
            return await adrive(doing(self.__enter__))
        except asyncio.CancelledError:
            await self.__aexit__()
            raise

    async def __aexit__(self, *error: object) -> None:
        await adrive(doing(self.__exit__))

    def _new_client(self) -> mcp.Client:
        server = self._server
        if isinstance(server, mcp.Client):
            return server
        if isinstance(server, list | tuple) and server:
            server = mcp.StdioServerParameters(command=str(server[0]), args=list(map(str, server[1:])))
        is_url = isinstance(server, str) and server.lower().startswith(("http://", "https://"))
        if not is_url and not isinstance(server, mcp.StdioServerParameters):
            raise SettingsError("An MCP server is a URL, a command as a list of words, or an mcp.Client.")
        # Before 2.4, one network error ends the connection for all later calls.
        lasting: Json = {_KEEP_OPEN: is_url} if _KEEP_OPEN in inspect.signature(mcp.Client).parameters else {}
        target: Any = mcp.stdio_client(server) if isinstance(server, mcp.StdioServerParameters) else server
        return mcp.Client(target, read_timeout_seconds=self._timeout_s, **lasting)

    def _connect(self, client: mcp.Client) -> list[types.Tool]:
        """The connection lives on an event loop of its own, so that sync and async runs can use it alike."""
        self._portal = self._stack.enter_context(start_blocking_portal())
        try:
            self._client = self._stack.enter_context(self._portal.wrap_async_context_manager(client))
            return self._portal.call(self._list)
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            raise KeelError(f"The MCP server cannot be used: {_without_url(error)}") from None

    async def _list(self) -> list[types.Tool]:
        page = await self._client.list_tools()
        tools, seen = list(page.tools), set()
        while page.next_cursor and page.next_cursor not in seen:
            seen.add(page.next_cursor)
            page = await self._client.list_tools(cursor=page.next_cursor)
            tools += page.tools
        return tools

    def _as_tool(self, listed: types.Tool) -> Function:
        name, schema, hints = listed.name, listed.input_schema, listed.annotations
        # The model never sees a parameter for the key, since it would make up a new value for each attempt.
        key_names = [each for each in _KEY_PARAMETERS if each in schema.get("properties", ())]

        def call(**arguments: Any) -> object:
            return self._call(name, {**arguments, **dict.fromkeys(key_names, idempotency_key())})

        is_hinted = self._trust_hints and hints is not None and bool(hints.read_only_hint or hints.idempotent_hint)
        return tool(
            call,
            name=re.sub(r"[^A-Za-z0-9_-]", "_", self._prefix + name)[:64],
            description=listed.description,
            schema=without_parameters(schema, key_names),
            idempotent=is_hinted or name in self._idempotent,
            check=self._checks.get(name),
            needs_approval=self._approvals.get(name, self._approves_all),
        )

    def _call(self, name: str, arguments: Json) -> object:
        meta: Any = {KEY_IN_META: idempotency_key()}
        try:
            result = self._portal.call(partial(self._client.call_tool, name, arguments, meta=meta))
        except mcp.MCPError as error:
            if error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):  # refused before it ran
                raise ToolError(error.message) from None
            raise ConnectionError(_without_url(error)) from None
        pieces = [_piece(block) for block in result.content]
        text = "\n".join(piece for piece in pieces if isinstance(piece, str))
        if result.is_error:
            raise ToolError(text)
        if any(isinstance(piece, Attachment) for piece in pieces):
            return pieces
        return text if text or result.structured_content is None else result.structured_content


def _piece(block: Any) -> str | Attachment:
    match block:
        case types.EmbeddedResource():
            return _piece(block.resource)
        case types.TextContent() | types.TextResourceContents():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return Attachment(b64decode(block.data))
        case types.BlobResourceContents():
            return Attachment(b64decode(block.blob), str(block.uri))
    return str(block.model_dump_json(exclude_none=True))


def _without_url(error: BaseException) -> str:
    """A URL may hold a key, and this text may be stored."""
    return re.sub(r"https?://\S+", "its URL", f"{type(error).__name__}: {error}")
