"""The MCP server, over stdio or over HTTP with a token. All clients share one session, whose log has every call."""

import asyncio
import hmac
import itertools
import sys
import threading
from collections.abc import AsyncIterator
from concurrent.futures import CancelledError
from contextlib import AsyncExitStack, suppress
from typing import Any, TextIO

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from seamline import Context, __version__
from seamline._util import logger
from seamline.llm import Image, Text, ToolCall, ToolResult
from seamline.serving import ListenConfig, serve
from seamline.sessions import Session
from seamline.text import to_json, well_formed
from seamline.wire import MAX_EVENT_BYTES


class ToolServer:
    """Answers MCP requests. The session that it opens on first use is closed with `exits`."""

    def __init__(self, ctx: Context, workspace: str, exits: AsyncExitStack) -> None:
        self.ctx = ctx
        self.workspace = workspace
        self.exits = exits
        self.call_numbers = itertools.count(1)
        self.session: Session | None = None
        self.open_lock = asyncio.Lock()
        self.mcp = Server("seamline", version=__version__, on_list_tools=self.list_tools, on_call_tool=self.call_tool)

    async def list_tools(self, request: object, params: object) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=spec.name,
                description=spec.description,
                input_schema={"type": "object"} | spec.parameters,
                annotations=types.ToolAnnotations(read_only_hint=self.ctx.tools.is_read_only(spec.name)),
            )
            for spec in self.ctx.tools.specs()
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(self, request: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        call = ToolCall(f"mcp_{next(self.call_numbers)}", params.name, to_json(params.arguments or {}).decode())
        async with self.open_lock:  # Open on first use. Clients start servers that they may never call.
            if not self.session:
                self.session = await self.exits.enter_async_context(self.ctx.sessions.open(cwd=self.workspace))
        result = await self._run(self.session, call)
        return types.CallToolResult(content=list(map(_to_mcp_content, result.content)), is_error=bool(result.is_error))

    async def _run(self, session: Session, call: ToolCall) -> ToolResult:
        session.log_call(call)
        await (session.flush() if self.ctx.tools.is_read_only(call.name) else session.sync())
        running = asyncio.create_task(self.ctx.tools.call(session, call))
        try:
            session.log_result(result := await asyncio.shield(running))
        except asyncio.CancelledError:
            # The call has a separate task: the SDK cancels at every await, which would interrupt killing a command.
            running.cancel()
            session.log_interruption(call.id)
            raise
        await session.flush()
        return result


def _to_mcp_content(block: Text | Image) -> types.ContentBlock:
    if isinstance(block, Image):
        return types.ImageContent(data=block.data, mime_type=block.media_type)
    return types.TextContent(text=well_formed(block.text))


async def serve_stdio(server: Server[Any], stdout: TextIO) -> None:
    if sys.stdin.isatty():
        logger.info("Waiting for an MCP client on stdin. To serve over HTTP: --set mcp-server.transport=http")
    lines: Any = _stdin_lines()
    async with stdio_server(lines, anyio.wrap_file(stdout)) as (read, write):
        await server.run(read, write, server.create_initialization_options())


async def _stdin_lines() -> AsyncIterator[str]:
    """Read stdin in a daemon thread. The SDK's reader would keep the process alive until the client's next line."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str](1)
    stdin = open(0, encoding="utf-8", errors="replace", newline="\n", closefd=False)  # noqa: SIM115

    def read() -> None:
        line = None
        with suppress(RuntimeError, CancelledError):  # The loop has ended.
            while line != "":
                line = stdin.readline(MAX_EVENT_BYTES)
                asyncio.run_coroutine_threadsafe(lines.put(line), loop).result()

    threading.Thread(target=read, daemon=True).start()
    while line := await lines.get():
        yield line


async def serve_http(server: Server[Any], config: ListenConfig, ctx: Context) -> None:
    token = config.token_or_new()
    app = server.streamable_http_app(host=config.host, max_request_body_size=MAX_EVENT_BYTES)
    with config.listen(ctx.id) as listener:
        token_hint = "" if config.token else f" with the header Authorization: Bearer {token}"
        logger.info("Serving MCP at %s/mcp%s", config.url(listener), token_hint)
        ctx.secrets.add([token])  # Only now, or the token would be masked in the line above.
        await serve(_require_token(app, token), listener)


def _require_token(app: ASGIApp, token: str) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), token.encode()):
                body = {"error": "Send the server's token in the header Authorization: Bearer TOKEN."}
                return await JSONResponse(body, 401, {"www-authenticate": "Bearer"})(scope, receive, send)
        return await app(scope, receive, send)

    return guarded
