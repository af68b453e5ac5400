"""The tools as an MCP server. All its clients share one session, whose log has every call."""

import asyncio
import hmac
import itertools
import sys
import threading
from collections.abc import AsyncIterator
from concurrent.futures import CancelledError
from contextlib import AsyncExitStack, asynccontextmanager, suppress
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


@asynccontextmanager
async def server_for(ctx: Context, workspace: str) -> AsyncIterator[Server[Any]]:
    async with AsyncExitStack() as exits:
        served = _Served(ctx, workspace, exits)
        yield Server("seamline", version=__version__, on_list_tools=served.list_tools, on_call_tool=served.call_tool)


class _Served:
    def __init__(self, ctx: Context, workspace: str, exits: AsyncExitStack) -> None:
        self.ctx = ctx
        self.workspace = workspace
        self.exits = exits
        self.numbers = itertools.count(1)
        self.session: Session | None = None
        self.opening = asyncio.Lock()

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
        call = ToolCall(f"mcp_{next(self.numbers)}", params.name, to_json(params.arguments or {}).decode())
        async with self.opening:  # On first use, since clients start their servers whether or not they need them.
            self.session = self.session or await self.exits.enter_async_context(
                self.ctx.sessions.open(cwd=self.workspace)
            )
        result = await self._run(self.session, call)
        return types.CallToolResult(content=list(map(_content, result.content)), is_error=bool(result.is_error))

    async def _run(self, session: Session, call: ToolCall) -> ToolResult:
        session.log_call(call)
        await (session.flush() if self.ctx.tools.is_read_only(call.name) else session.sync())
        running = asyncio.create_task(self.ctx.tools.call(session, call))
        try:
            session.log_result(result := await asyncio.shield(running))
        except asyncio.CancelledError:
            # The SDK cancels again at every await, which would cut short the killing of a command.
            running.cancel()
            session.log_interruption(call.id)
            raise
        await session.flush()
        return result


def _content(block: Text | Image) -> types.ContentBlock:
    if isinstance(block, Image):
        return types.ImageContent(data=block.data, mime_type=block.media_type)
    return types.TextContent(text=well_formed(block.text))


async def over_stdio(server: Server[Any], stdout: TextIO) -> None:
    if sys.stdin.isatty():
        logger.info("This waits for an MCP client on stdin. To serve over HTTP: --set mcp-server.transport=http")
    lines: Any = _lines()
    async with stdio_server(lines, anyio.wrap_file(stdout)) as (read, write):
        await server.run(read, write, server.create_initialization_options())


async def _lines() -> AsyncIterator[str]:
    """In a daemon thread. The SDK's own reader would keep the process alive until the client's next line."""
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


async def over_http(server: Server[Any], config: ListenConfig, ctx: Context) -> None:
    token = config.token_or_new()
    app = server.streamable_http_app(host=config.host, max_request_body_size=MAX_EVENT_BYTES)
    with config.listen(ctx.id) as listener:
        made = "" if config.token else f" with the header Authorization: Bearer {token}"
        logger.info("Serving MCP at %s/mcp%s", config.url(listener), made)
        ctx.secrets.add([token])  # Not before, or that line would mask it too.
        await serve(_guarded(app, token), listener)


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), token.encode()):
                body = {"error": "Send the server's token in the header Authorization: Bearer TOKEN."}
                return await JSONResponse(body, 401, {"www-authenticate": "Bearer"})(scope, receive, send)
        return await app(scope, receive, send)

    return guarded
