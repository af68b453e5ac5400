"""Calls one MCP server, and reconnects when needed. A call that may have run is never repeated."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from seamline import __version__
from seamline._util import logger
from seamline.sessions import Session
from seamline.subprocess import Subprocess
from seamline.text import one_line
from seamline_plugins.tools.mcp.config import Server, ServerFailure
from seamline_plugins.tools.mcp.listing import ListedTool, known_block_or_note, list_tools, usable_tools
from seamline_plugins.tools.mcp.transports import HttpTransport, StdioTransport

CLOSING_SECONDS = 2
WAIT_SECONDS = 5
_MAY_HAVE_RUN = "The call may have taken effect, and was not repeated."
T = TypeVar("T")
OnListing = Callable[[dict[str, ListedTool]], None]

# Keep the SDK's tracebacks off stderr. This module reports the same failures.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Connection:
    """One connection to a server. It has its own task, because the task that enters the SDK's client must exit it."""

    def __init__(
        self, name: str, transport: StdioTransport | HttpTransport, on_listing: OnListing, should_probe: bool
    ) -> None:
        self.name = name
        self.transport = transport
        self.on_listing = on_listing
        self.should_probe = should_probe  # Whether to first try the 2026 protocol, which has no handshake.
        self.client: Client | None = None
        self.attempt_done = asyncio.Event()  # Set when connecting has succeeded or failed.
        self.closed = asyncio.Event()
        self.tools_up_to_date = asyncio.Event()  # Set while the tools match the server's list.
        self.failure: ServerFailure | None = None
        self._tools_changed = asyncio.Event()
        self.task = asyncio.create_task(self._run())

    async def close(self) -> None:
        self.closed.set()
        if self.client:
            await asyncio.wait([self.task], timeout=CLOSING_SECONDS)
        self.task.cancel()
        await asyncio.wait([self.task])

    async def _run(self) -> None:
        cause = "closed the connection."
        try:
            async with self.transport.open(), self._client() as client, anyio.create_task_group() as tasks:
                tasks.start_soon(self._subscribe_to_changes, client)
                self.on_listing(await list_tools(client, self.name))
                self.client = client
                self.tools_up_to_date.set()
                self.attempt_done.set()
                tasks.start_soon(self._refresh_tools, client)
                await self.closed.wait()
                tasks.cancel_scope.cancel()
        except Exception as error:
            logger.debug("%s failed", self.name, exc_info=True)
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            self.failure = error if isinstance(error, ServerFailure) else None
            cause = f"failed ({one_line(str(error)) or type(error).__name__})."
        finally:
            self.failure = self.failure or self.transport.explain(cause)
            for event in (self.closed, self.attempt_done, self.tools_up_to_date):
                event.set()

    def _client(self) -> Client:
        """Build the client. It does not validate results, since a model can still read an invalid result."""
        return Client(
            self._streams(),
            client_info=types.Implementation(name="seamline", version=__version__),
            mode="auto" if self.should_probe else "legacy",
            validate_tool_results=False,
            cache=None,
        )

    @asynccontextmanager
    async def _streams(self) -> AsyncIterator[Any]:
        to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
        with to_client, incoming, outgoing, from_client:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._forward_incoming, to_client)
                tasks.start_soon(self._forward_outgoing, from_client)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()

    async def _forward_incoming(self, client: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
        with client, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for item in self.transport.receive():
                match item:
                    case SessionMessage(message=types.JSONRPCResponse(result={"tools": list(tools)})):
                        tools[:] = usable_tools(tools, self.name)
                    case SessionMessage(message=types.JSONRPCResponse(result={"content": list(blocks)})):
                        blocks[:] = map(known_block_or_note, blocks)
                    case SessionMessage(message=types.JSONRPCNotification(method="notifications/tools/list_changed")):
                        self.tools_up_to_date.clear()  # Clear it now, before any later result arrives.
                        self._tools_changed.set()
                await client.send(item)
        self.closed.set()

    async def _forward_outgoing(self, client: MemoryObjectReceiveStream[SessionMessage]) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in client:
                await self.transport.send(message)

    async def _subscribe_to_changes(self, client: Client) -> None:
        """Ask to be told when the tool list changes. Under the 2026 protocol, only subscribers are told."""
        if (tools := client.server_capabilities.tools) and tools.list_changed:
            with suppress(Exception):  # An older server notifies without a subscription.
                async with client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        pass

    async def _refresh_tools(self, client: Client) -> None:
        while await self._tools_changed.wait():
            self._tools_changed.clear()
            try:
                self.on_listing(await list_tools(client, self.name))
            except Exception:
                logger.debug("%s keeps its old tools", self.name, exc_info=True)
            if not self._tools_changed.is_set():
                self.tools_up_to_date.set()
            await asyncio.sleep(0.05)  # A server may announce a change at every listing.


class ServerClient:
    def __init__(
        self, name: str, server: Server, subprocess: Subprocess, session: Session, on_listing: OnListing
    ) -> None:
        self.name = name
        self.server = server
        self.stdio_transport = partial(StdioTransport, name, server, subprocess, session)
        self.on_listing = on_listing
        self.should_probe = not server.handshake
        self.connection: Connection | None = None
        self.calls: Counter[Connection] = Counter()  # The calls in progress on each connection.
        self.connecting = asyncio.Lock()

    async def connect(self) -> Connection:
        """Return a live connection, and open one if needed. Raises `ServerFailure`."""
        async with self.connecting:
            connection = self.connection
            if not connection or connection.closed.is_set():
                connection = await self._new_connection(self.should_probe)
            if not await self._wait_for_client(connection) and self.should_probe and connection.closed.is_set():
                connection = await self._new_connection(should_probe=False)
                if await self._wait_for_client(connection):  # Some older servers exit on an unknown method.
                    self.should_probe = False
                    note = 'The MCP server "%s" connected only on a second try. To skip the first, set handshake: true.'
                    logger.warning(note, self.name)
            if connection.client:
                return connection
            timed_out = connection.transport.explain(f"did not answer in {self.server.start_timeout:g} s.")
            timed_out.fix += " If it is slow, raise its start_timeout."
            failure = connection.failure or timed_out
            await connection.close()
            raise failure

    async def _new_connection(self, should_probe: bool) -> Connection:
        await self.close()
        transport = HttpTransport(self.server) if self.server.url else self.stdio_transport()
        self.connection = Connection(self.name, transport, self.on_listing, should_probe)
        return self.connection

    async def _wait_for_client(self, connection: Connection) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(connection.attempt_done.wait(), self.server.start_timeout)
        return connection.client is not None

    async def close(self) -> None:
        if self.connection:
            await self.connection.close()

    async def request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """Run `send` with a connected client. Raises `ServerFailure`."""
        try:
            return await self._request_once(send)
        except _SessionLost:
            return await self._request_once(send)

    async def _request_once(self, send: Callable[[Client], Awaitable[T]]) -> T:
        connection = await self.connect()
        self.calls[connection] += 1
        try:
            return await self._request_on(connection, send)
        finally:
            self.calls -= Counter([connection])  # Subtraction also drops a count of 0.
            if connection is not self.connection and connection not in self.calls:
                await connection.close()

    async def _request_on(self, connection: Connection, send: Callable[[Client], Awaitable[T]]) -> T:
        assert connection.client
        try:
            async with asyncio.timeout(self.server.timeout):
                answer = await send(connection.client)
        except TimeoutError:
            timed_out = connection.transport.explain(f"did not answer in {self.server.timeout:g} s.")
            if not await _is_alive(connection.client, min(self.server.timeout, WAIT_SECONDS)):
                self._detach(connection)
            raise ServerFailure(timed_out.cause, _MAY_HAVE_RUN) from None
        except SessionNotFoundError:
            self._detach(connection)
            raise _SessionLost("has lost the session.", "Try again.") from None
        except ConnectionClosedError:
            await connection.close()
            cause = connection.failure.cause if connection.failure else "closed the connection."
            raise ServerFailure(cause, f"{_MAY_HAVE_RUN} The next call connects again.") from None
        except MCPError as error:
            failure = connection.transport.http_failure or ServerFailure("answered with an error:", "")
            raise ServerFailure(f"{failure.cause} {error.message}", failure.fix) from None
        except ValidationError as error:
            raise ServerFailure(f"gave a malformed answer: {one_line(str(error))}", _MAY_HAVE_RUN) from None
        with suppress(TimeoutError):  # If the call changed the tool list, the next request should show that.
            await asyncio.wait_for(connection.tools_up_to_date.wait(), WAIT_SECONDS)
        return answer

    def _detach(self, connection: Connection) -> None:
        """Make new calls open a new connection. The old one closes when its remaining calls finish."""
        if connection is self.connection:
            self.connection = None


class _SessionLost(ServerFailure):
    """The server restarted and rejected the call without reading it, so the call is safe to send again."""


async def _is_alive(client: Client, seconds: float) -> bool:
    """Return whether the server still responds. A stuck server would make every later call time out too."""
    try:
        with suppress(ValidationError):
            await asyncio.wait_for(client.list_tools(), seconds)
    except (TimeoutError, MCPError) as error:
        return type(error) is MCPError  # An error response shows that the server is alive.
    return True
