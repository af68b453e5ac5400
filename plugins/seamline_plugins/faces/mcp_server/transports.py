"""Stdio, and HTTP with a token."""

import asyncio
import hmac
import logging
import secrets
import socket
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any, TextIO

import anyio
import uvicorn
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from seamline.wire import LOOPBACK, MAX_EVENT_BYTES
from seamline_plugins.faces.mcp_server.config import Config

_log = logging.getLogger("seamline")


async def over_stdio(server: Server[Any], stdout: TextIO) -> None:
    if sys.stdin.isatty():
        _log.info("This waits for an MCP client on stdin. To serve over HTTP: --set mcp-server.transport=http")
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


async def over_http(server: Server[Any], config: Config) -> None:
    token = config.token.get_secret_value() if config.token else secrets.token_urlsafe(24)
    app = server.streamable_http_app(host=config.host, max_request_body_size=MAX_EVENT_BYTES)
    settings = uvicorn.Config(_guarded(app, token), log_config=None, log_level="critical", timeout_graceful_shutdown=1)
    with config.listen() as listener:
        host = f"[{config.host}]" if ":" in config.host else config.host
        made = "" if config.token else f" with the header Authorization: Bearer {token}"
        _log.info("Serving MCP at http://%s:%d/mcp%s", host, listener.getsockname()[1], made)
        if config.host not in LOOPBACK:
            _log.warning("Other machines can reach it, and it has no TLS. Put a proxy that has in front of it.")
        await _Uvicorn(settings).serve_until_cancelled(listener)


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), token.encode()):
                body = {"error": "Send the server's token in the header Authorization: Bearer TOKEN."}
                return await JSONResponse(body, 401, {"www-authenticate": "Bearer"})(scope, receive, send)
        return await app(scope, receive, send)

    return guarded


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are the command's own, and reach this as a cancellation."""
        yield

    async def serve_until_cancelled(self, listener: socket.socket) -> None:
        serving = asyncio.create_task(self.serve([listener]))
        try:
            await asyncio.shield(serving)
        finally:
            self.should_exit = True
            await serving
