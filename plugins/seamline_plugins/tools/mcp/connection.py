"""One connection to an MCP server, from the handshake until it closes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import Client, types
from mcp.shared.message import SessionMessage

from seamline import __version__
from seamline._util import logger
from seamline.text import one_line
from seamline_plugins.tools.mcp.config import ServerFailure
from seamline_plugins.tools.mcp.listing import ListedTool, known_block_or_note, list_tools, usable_tools
from seamline_plugins.tools.mcp.transports import HttpTransport, StdioTransport

CLOSING_SECONDS = 2
OnListing = Callable[[dict[str, ListedTool]], None]

# Keep the SDK's tracebacks off stderr. This module reports the same failures.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Connection:
    """Holds the SDK's client in a dedicated task, because the task that enters the client must also exit it."""

    def __init__(
        self, name: str, transport: StdioTransport | HttpTransport, on_listing: OnListing, probes: bool
    ) -> None:
        self.name = name
        self.transport = transport
        self.on_listing = on_listing
        self.probes = probes  # Whether to try the 2026 protocol, which has no handshake, first.
        self.client: Client | None = None
        self.settled = asyncio.Event()  # Set when connecting has succeeded or failed.
        self.closed = asyncio.Event()
        self.tools_current = asyncio.Event()  # Set while the tools match the server's list.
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
                self.tools_current.set()
                self.settled.set()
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
            for event in (self.closed, self.settled, self.tools_current):
                event.set()

    def _client(self) -> Client:
        """Build the client. It does not validate results, since a model can read one that breaks its schema."""
        return Client(
            self._streams(),
            client_info=types.Implementation(name="seamline", version=__version__),
            mode="auto" if self.probes else "legacy",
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
                        self.tools_current.clear()  # Clear it now, before any later result arrives.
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
                self.tools_current.set()
            await asyncio.sleep(0.05)  # A server may announce a change at every listing.
