"""The transports to an MCP server: a program on stdio, and a URL over streamable HTTP or the older SSE."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import Context
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from seamline import Secrets
from seamline._util import logger
from seamline.network import explain_failure, make_client
from seamline.sessions import Session
from seamline.subprocess import Launch, Process, Subprocess
from seamline.text import from_json, inert, one_line, to_json
from seamline.wire import MAX_EVENT_BYTES, USER_AGENT
from seamline_plugins.tools.mcp.config import NeedsLogin, Server, ServerFailure
from seamline_plugins.tools.mcp.login import ServerLogin
from seamline_plugins.tools.mcp.oauth import StoredLoginAuth

GRACE_SECONDS = 1
TAIL_BYTES = 4000
QUOTED_CHARACTERS = 500
CONNECT_SECONDS = 30


class StdioTransport:
    """A server that is a program. It starts through `subprocess`, so it gets no model key and ends with Seamline."""

    http_failure: ServerFailure | None = None  # Always None. `HttpTransport` has the same attribute.
    sender_context: Context | None = None  # Likewise.

    def __init__(self, name: str, server: Server, subprocess: Subprocess, session: Session) -> None:
        self.name = name
        self.server = server
        self.subprocess = subprocess
        self.session = session
        self.secrets = Secrets(server.env)
        self.process: Process
        self.output_tail = b""  # The end of its stderr, and of any stdout that is not a message.
        self.failure: ServerFailure | None = None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        self.process = await self._spawn()
        self.stderr_reader = asyncio.create_task(self._read_stderr())
        try:
            yield
            with suppress(TimeoutError, OSError):
                async with asyncio.timeout(GRACE_SECONDS):
                    await self.process.close_stdin()
                    await self.process.wait()
        finally:
            self.stderr_reader.cancel()
            await self.process.kill()

    async def send(self, message: SessionMessage) -> None:
        with suppress(OSError):  # The server has exited, and `receive` will report that.
            await self.process.write(to_json(message.message.model_dump(by_alias=True, exclude_unset=True)) + b"\n")

    async def receive(self) -> AsyncIterator[SessionMessage | Exception]:
        line = bytearray()
        while data := await self.process.stdout.read(1 << 16):
            *ends, rest = data.split(b"\n")
            for end in ends:
                if message := self._parse(bytes(line + end)):
                    yield message
                line.clear()
            line += rest
            if len(line) > MAX_EVENT_BYTES:
                self.failure = ServerFailure(f"sent a message of over {MAX_EVENT_BYTES >> 20} MiB.", "Ask it for less.")
                return
        ending = "closed its output"
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                status = await self.process.wait()
                ending = f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"
                await self.stderr_reader
        self.failure = ServerFailure(f"{ending}.{self.recent_output}", "Run its command by hand to see why.")

    def explain(self, cause: str) -> ServerFailure:
        fix = "Check that its command starts an MCP server."
        return self.failure or ServerFailure(f"{cause}{self.recent_output}", fix)

    @property
    def recent_output(self) -> str:
        words = " ".join(self._mask(self.output_tail).split())
        if len(words) > QUOTED_CHARACTERS:
            words = "…" + words[-QUOTED_CHARACTERS:]
        return f" It last said: {inert(words)}\n " if words else ""

    async def _spawn(self) -> Process:
        command = os.path.expanduser(self.server.command or "")
        launch = Launch(cwd=self.server.cwd, env=self.server.env, stdin=True)
        try:
            return await self.subprocess.spawn(self.session, [command, *self.server.args], launch)
        except (OSError, ValueError) as error:
            cause = f"{error.strerror}: {error.filename}" if isinstance(error, OSError) else error
            fix = "Put its arguments in args." if " " in command else f"Install {command}, or mend its command or cwd."
            fix = " ".join(filter(None, [fix, self.subprocess.limitation("home")]))
            raise ServerFailure(f"cannot be started ({cause}).", fix) from None

    def _parse(self, line: bytes) -> SessionMessage | None:
        """Parse one line. Skip a banner, and any stray output that precedes the message on its line."""
        start, fields = max(0, line.find(b'{"')), None
        try:  # Use `from_json` first, because it accepts a lone surrogate.
            fields = from_json(line[start:].decode(errors="replace"))
            return SessionMessage(types.jsonrpc_message_adapter.validate_json(to_json(fields), by_name=False))
        except ValueError:
            self._record_output(line + b"\n")
        match fields:
            case {"jsonrpc": _, "id": int(id) | str(id), **rest} if "method" not in rest:  # A caller awaits this id.
                error = types.ErrorData(code=types.PARSE_ERROR, message=f"(malformed) {one_line(self._mask(line))}")
                return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=id, error=error))
        return None

    async def _read_stderr(self) -> None:
        while data := await self.process.stderr.read(1 << 16):
            self._record_output(data)

    def _record_output(self, data: bytes) -> None:
        self.output_tail = (self.output_tail + data)[-TAIL_BYTES:]
        logger.debug("%s: %s", self.name, self._mask(data)[:TAIL_BYTES].rstrip())

    def _mask(self, data: bytes) -> str:
        """Mask the server's secrets. A server may print its token in an error, and the model sees that text."""
        return self.secrets.masked(data.decode(errors="replace"))


class HttpTransport:
    def __init__(self, server: Server, login: ServerLogin | None = None) -> None:
        self.server = server
        self.login = login
        self.url = server.url or ""
        self.address = urlsplit(self.url).netloc.rpartition("@")[2]  # The rest of the URL may hold a key.
        self.status = 200  # The latest HTTP status, which the SDK's errors omit.
        self.connection_failure: str | None = None  # Why the latest request had no response. They omit that too.
        self._read: Any
        self._write: Any

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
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

    async def receive(self) -> AsyncIterator[SessionMessage | Exception]:
        async for message in self._read:
            yield message

    @property
    def sender_context(self) -> Context | None:
        """The context that sent the HTTP request whose response held the latest message."""
        return getattr(self._read, "last_context", None)

    @property
    def http_failure(self) -> ServerFailure | None:
        if self.connection_failure:
            return ServerFailure(f"failed: {self.connection_failure}", "")
        if self.status < 300:
            return None
        fix = f"Check its url, or try transport: {'http' if self.server.is_sse else 'sse'}."
        if self.status == 403 and self.login:
            fix = f"Give it a valid token in its headers, or log in as a user with access. Run: {self.login.command()}"
            return NeedsLogin(f"at {self.address} answered 403.", fix)
        if self.status in (401, 403):
            fix = "Give it a valid token in its headers."
            if self.server.can_log_in:  # Only a server that an editor names has no login.
                fix += " Or move it from the editor to an mcp-client row of your profile, and log in to it there."
        elif self.status == 429 or self.status >= 500:
            fix = "Try again later."
        return ServerFailure(f"at {self.address} answered {self.status}.", fix)

    def explain(self, cause: str) -> ServerFailure:
        cause = f"at {self.address} {cause.replace(self.url, self.address)}"
        return self.http_failure or ServerFailure(cause, "Check that it runs, and that its url is the MCP endpoint.")

    def _client(self, headers: object = None, timeout: object = None, auth: object = None) -> httpx2.AsyncClient:
        """Build the HTTP client. The SDK passes the arguments, which are ignored."""
        client = make_client(
            _ReportingClient,
            headers={"user-agent": USER_AGENT} | {name.lower(): value for name, value in self.server.headers.items()},
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),  # Calls have their own timeout.
            auth=self.login and StoredLoginAuth(self.login),
        )
        client.report = self._record_outcome
        return client

    def _record_outcome(self, request: httpx2.Request, outcome: httpx2.Response | httpx2.TransportError) -> None:
        if request.method != "POST" and not self.server.is_sse:  # A server may not support the other methods.
            return
        if isinstance(outcome, httpx2.Response):
            self.status, self.connection_failure = outcome.status_code, None
        else:
            self.connection_failure = explain_failure(outcome, self.url).message


class _ReportingClient(httpx2.AsyncClient):
    """Reports how each request ended. httpx2 has no event hook for a request that gets no response."""

    report: Callable[[httpx2.Request, httpx2.Response | httpx2.TransportError], None]

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            response = await super().send(request, **options)
        except httpx2.TransportError as error:
            self.report(request, error)
            raise
        self.report(request, response)
        return response
