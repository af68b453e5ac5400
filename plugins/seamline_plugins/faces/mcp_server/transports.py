"""Stdio, and HTTP with a token."""

import asyncio
import hmac
import sys
import threading
from collections.abc import AsyncIterator
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, TextIO

import anyio
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from seamline import Context
from seamline._util import logger
from seamline.serving import serve
from seamline.wire import MAX_EVENT_BYTES
from seamline_plugins.faces.mcp_server.config import Config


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


async def over_http(server: Server[Any], config: Config, ctx: Context) -> None:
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
