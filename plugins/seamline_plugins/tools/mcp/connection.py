"""One connection to an MCP server: the SDK's client, the server's lists, and the requests that the server makes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import Client, types
from mcp.client.session import ClientRequestContext
from mcp.shared.message import SessionMessage

from seamline import __version__
from seamline._util import logger
from seamline.text import one_line
from seamline_plugins.tools.mcp.callers import Caller, Callers, current_caller
from seamline_plugins.tools.mcp.config import ServerFailure
from seamline_plugins.tools.mcp.content import known_block_or_note
from seamline_plugins.tools.mcp.elicitation import Answer, Elicitation
from seamline_plugins.tools.mcp.listing import Listing, list_all, usable_prompts, usable_tools
from seamline_plugins.tools.mcp.roots import Roots
from seamline_plugins.tools.mcp.transports import HttpTransport, StdioTransport

CLOSING_SECONDS = 2
_LIST_CHANGES = ("notifications/tools/list_changed", "notifications/prompts/list_changed")

# Keep the SDK's tracebacks off stderr. The client reports the same failures.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Handlers(NamedTuple):
    """What receives a server's lists, and answers its requests."""

    on_listing: Callable[[Listing], None]
    roots: Roots
    elicitation: Elicitation


@dataclass
class _Outgoing:
    """The stream that the SDK writes to. It passes each message on with the call that sent the message."""

    stream: MemoryObjectSendStream[tuple[SessionMessage, Caller | None]]

    async def send(self, message: SessionMessage) -> None:
        await self.stream.send((message, current_caller.get()))

    async def aclose(self) -> None:
        self.stream.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stream.close()


class Connection:
    """One connection to a server. It has its own task, because the task that enters the SDK's client must exit it."""

    def __init__(
        self, name: str, transport: StdioTransport | HttpTransport, handlers: Handlers, should_probe: bool
    ) -> None:
        self.name = name
        self.transport = transport
        self.on_listing, self.roots, self.elicitation = handlers
        self.callers = Callers()
        self._causes: dict[types.RequestId, list[Caller]] = {}  # By the id of a question.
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
        current_caller.set(None)  # The connection may have been opened from inside a call.
        try:
            async with self.transport.open(), self._client() as client, anyio.create_task_group() as tasks:
                tasks.start_soon(self._subscribe_to_changes, client)
                self.on_listing(await list_all(client, self.name))
                async with self.roots.answering:  # A server that asked at once needs its roots for the first call.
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
            elicitation_callback=self._elicit,
            list_roots_callback=self.roots.answer if self.roots.are_offered else None,
        )

    async def _elicit(self, context: ClientRequestContext, params: types.ElicitRequestParams) -> Answer:
        """Answer a question. Under the 2026 protocol, this runs inside the call that caused the question."""
        callers = [caller] if (caller := current_caller.get()) else self._causes.pop(context.request_id, [])
        return await self.elicitation.answer(callers, params)

    @asynccontextmanager
    async def _streams(self) -> AsyncIterator[Any]:
        to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, from_client = anyio.create_memory_object_stream[tuple[SessionMessage, Caller | None]]()
        with to_client, incoming, outgoing, from_client:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._forward_incoming, to_client)
                tasks.start_soon(self._forward_outgoing, from_client)
                yield incoming, _Outgoing(outgoing)
                tasks.cancel_scope.cancel()

    async def _forward_incoming(self, client: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
        with client, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for item in self.transport.receive():
                match item:
                    case SessionMessage(message=types.JSONRPCResponse(result={"tools": list(tools)})):
                        tools[:] = usable_tools(tools, self.name)
                    case SessionMessage(message=types.JSONRPCResponse(result={"prompts": list(prompts)})):
                        prompts[:] = usable_prompts(prompts, self.name)
                    case SessionMessage(message=types.JSONRPCRequest(method="elicitation/create", id=id)):
                        caller = context.get(current_caller) if (context := self.transport.sender_context) else None
                        self._causes[id] = [caller] if caller else self.callers.find_cause()
                    case SessionMessage(message=types.JSONRPCResponse(result={"content": list(blocks)})):
                        blocks[:] = map(known_block_or_note, blocks)
                    case SessionMessage(message=types.JSONRPCResponse(result={"structuredContent": _} as result)):
                        result.setdefault("content", [])  # The SDK requires the key, which some servers omit.
                    case SessionMessage(message=types.JSONRPCNotification(method=method)) if method in _LIST_CHANGES:
                        self.tools_up_to_date.clear()  # Clear it now, before any later result arrives.
                        self._tools_changed.set()
                await client.send(item)
        self.closed.set()

    async def _forward_outgoing(self, client: MemoryObjectReceiveStream[tuple[SessionMessage, Caller | None]]) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message, caller in client:
                current_caller.set(caller)  # It comes back as the transport's `sender_context`.
                await self.transport.send(message)

    async def _subscribe_to_changes(self, client: Client) -> None:
        """Ask to be told when a list changes. Under the 2026 protocol, only subscribers are told."""
        capabilities = client.server_capabilities
        tools, prompts = (bool(each and each.list_changed) for each in (capabilities.tools, capabilities.prompts))
        if tools or prompts:
            with suppress(Exception):  # An older server notifies without a subscription.
                async with client.listen(tools_list_changed=tools, prompts_list_changed=prompts) as changes:
                    async for _ in changes:
                        pass

    async def _refresh_tools(self, client: Client) -> None:
        while await self._tools_changed.wait():
            self._tools_changed.clear()
            try:
                self.on_listing(await list_all(client, self.name))
            except Exception:
                logger.debug("%s keeps its old tools", self.name, exc_info=True)
            if not self._tools_changed.is_set():
                self.tools_up_to_date.set()
            await asyncio.sleep(0.05)  # A server may announce a change at every listing.
