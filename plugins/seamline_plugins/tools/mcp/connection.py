"""One connection to a server, from its handshake to its end."""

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
from seamline_plugins.tools.mcp.listing import Listed, known_blocks, listing, usable_tools
from seamline_plugins.tools.mcp.transports import Program, Remote

CLOSING_SECONDS = 2
OnListing = Callable[[dict[str, Listed]], None]

# Its tracebacks would go to stderr, and what they are about is reported here.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Connection:
    """A task of its own holds the SDK's client, which must be left in the task that entered it."""

    def __init__(self, name: str, transport: Program | Remote, on_listing: OnListing, probes: bool) -> None:
        self.name = name
        self.transport = transport
        self.on_listing = on_listing
        self.probes = probes  # Whether it first asks for the protocol of 2026, which has no handshake.
        self.client: Client | None = None
        self.is_settled = asyncio.Event()  # It has a client, or has failed to get one.
        self.is_over = asyncio.Event()
        self.is_in_step = asyncio.Event()  # With the server's list of tools.
        self.failure: ServerFailure | None = None
        self._has_changed = asyncio.Event()
        self.life = asyncio.create_task(self._live())

    async def close(self) -> None:
        self.is_over.set()
        if self.client:
            await asyncio.wait([self.life], timeout=CLOSING_SECONDS)
        self.life.cancel()
        await asyncio.wait([self.life])

    async def _live(self) -> None:
        cause = "closed the connection."
        try:
            async with self.transport.opened(), self._client() as client, anyio.create_task_group() as tasks:
                tasks.start_soon(self._listen, client)
                self.on_listing(await listing(client, self.name))
                self.client = client
                self.is_in_step.set()
                self.is_settled.set()
                tasks.start_soon(self._keep_in_step, client)
                await self.is_over.wait()
                tasks.cancel_scope.cancel()
        except Exception as error:
            logger.debug("%s failed", self.name, exc_info=True)
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            self.failure = error if isinstance(error, ServerFailure) else None
            cause = f"failed ({one_line(str(error)) or type(error).__name__})."
        finally:
            self.failure = self.failure or self.transport.explain(cause)
            for event in (self.is_over, self.is_settled, self.is_in_step):
                event.set()

    def _client(self) -> Client:
        """Results are for a model, which can read one that does not fit the tool's own schema."""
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
                tasks.start_soon(self._pass_in, to_client)
                tasks.start_soon(self._pass_out, from_client)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()

    async def _pass_in(self, client: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
        with client, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for item in self.transport.received():
                match item:
                    case SessionMessage(message=types.JSONRPCResponse(result={"tools": list(tools)})):
                        tools[:] = usable_tools(tools, self.name)
                    case SessionMessage(message=types.JSONRPCResponse(result={"content": list(blocks)})):
                        blocks[:] = known_blocks(blocks)
                    case SessionMessage(message=types.JSONRPCNotification(method="notifications/tools/list_changed")):
                        self.is_in_step.clear()  # Here, so that it is known before any result that follows it.
                        self._has_changed.set()
                await client.send(item)
        self.is_over.set()

    async def _pass_out(self, client: MemoryObjectReceiveStream[SessionMessage]) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in client:
                await self.transport.send(message)

    async def _listen(self, client: Client) -> None:
        """Since the protocol of 2026, a server tells of changes only to those who ask."""
        if (tools := client.server_capabilities.tools) and tools.list_changed:
            with suppress(Exception):  # An older one tells unasked.
                async with client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        pass

    async def _keep_in_step(self, client: Client) -> None:
        while await self._has_changed.wait():
            self._has_changed.clear()
            try:
                self.on_listing(await listing(client, self.name))
            except Exception:
                logger.debug("%s keeps its old tools", self.name, exc_info=True)
            if not self._has_changed.is_set():
                self.is_in_step.set()
            await asyncio.sleep(0.05)  # A server may announce a change at every listing.
