"""A server at a URL, over streamable HTTP or the older SSE transport."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from seamline.wire import LOOPBACK, MAX_EVENT_BYTES, USER_AGENT
from seamline_plugins.tools.mcp.config import Server
from seamline_plugins.tools.mcp.failure import ServerFailure

CONNECT_SECONDS = 30


class Remote:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.url = server.url or ""
        self.address = urlsplit(self.url).netloc.rpartition("@")[2]  # The rest of the URL may hold a key.
        self.status = 200  # Of the latest answer. The SDK's errors do not say.
        self._read: Any
        self._write: Any

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if self.server.is_sse:
                streams = sse_client(self.url, httpx_client_factory=self._client, max_sse_event_size=MAX_EVENT_BYTES)
            else:
                client = await stack.enter_async_context(self._client())
                streams = streamable_http_client(self.url, http_client=client, max_sse_event_size=MAX_EVENT_BYTES)
            self._read, self._write = await stack.enter_async_context(streams)
            yield

    async def send(self, message: SessionMessage) -> None:
        await self._write.send(message)

    async def received(self) -> AsyncIterator[SessionMessage | Exception]:
        async for message in self._read:
            yield message

    @property
    def refusal(self) -> ServerFailure | None:
        if self.status < 300:
            return None
        fix = f"Check its url, or try transport: {'http' if self.server.is_sse else 'sse'}."
        if self.status in (401, 403):
            fix = "Give it a valid token in its headers."
        elif self.status == 429 or self.status >= 500:
            fix = "Try again later."
        return ServerFailure(f"at {self.address} answered {self.status}.", fix)

    def explain(self, cause: str) -> ServerFailure:
        what = f"at {self.address} {cause.replace(self.url, self.address)}"
        return self.refusal or ServerFailure(what, "Check that it runs, and that its url is the MCP endpoint.")

    def _client(self, headers: object = None, timeout: object = None, auth: object = None) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers={"user-agent": USER_AGENT} | {name.lower(): value for name, value in self.server.headers.items()},
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),  # Calls have a limit of their own.
            trust_env=urlsplit(self.url).hostname not in LOOPBACK,
            event_hooks={"response": [self._note]},
        )

    async def _note(self, response: httpx2.Response) -> None:
        if response.request.method == "POST" or self.server.is_sse:  # A server need not have the other methods.
            self.status = response.status_code
