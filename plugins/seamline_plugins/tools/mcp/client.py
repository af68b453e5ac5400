"""Calls one MCP server, and reconnects when needed. A call that may have run is never repeated."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import Client, InputRequiredRoundsExceededError, MCPError, types
from mcp.client.session import ClientRequestContext
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError, UrlElicitationRequiredError
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from seamline import Context, __version__
from seamline._util import logger
from seamline.sessions import Session
from seamline.text import one_line
from seamline_plugins.tools.mcp.callers import Caller, Callers, current_caller
from seamline_plugins.tools.mcp.config import NeedsLogin, Server, ServerFailure
from seamline_plugins.tools.mcp.content import known_block_or_note
from seamline_plugins.tools.mcp.elicitation import Answer, Elicitation
from seamline_plugins.tools.mcp.listing import Listing, list_all, usable_prompts, usable_tools
from seamline_plugins.tools.mcp.login import ServerLogin
from seamline_plugins.tools.mcp.roots import Roots
from seamline_plugins.tools.mcp.transports import HttpTransport, StdioTransport

CLOSING_SECONDS = 2
WAIT_SECONDS = 5
_MAY_HAVE_RUN = "The call may have taken effect, and was not repeated."
T = TypeVar("T")
OnListing = Callable[[Listing], None]
_LIST_CHANGES = ("notifications/tools/list_changed", "notifications/prompts/list_changed")

# Keep the SDK's tracebacks off stderr. This module reports the same failures.
logging.getLogger("mcp").addHandler(logging.NullHandler())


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

    def __init__(self, owner: "ServerClient", transport: StdioTransport | HttpTransport, should_probe: bool) -> None:
        self.name = owner.name
        self.transport = transport
        self.on_listing = owner.on_listing
        self.roots = owner.roots
        self.elicitation = owner.elicitation
        self.callers = Callers()
        self._causes: dict[types.RequestId, Caller] = {}  # By the id of a question: the call whose response held it.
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
        caller = current_caller.get() or self._causes.pop(context.request_id, None)
        return await self.elicitation.answer([caller] if caller else await self.callers.find_cause(), params)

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
                        if (context := self.transport.sender_context) and (caller := context.get(current_caller)):
                            self._causes[id] = caller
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


class ServerClient:
    def __init__(self, ctx: Context, name: str, server: Server, session: Session, on_listing: OnListing) -> None:
        self.name = name
        self.server = server
        self.stdio_transport = partial(StdioTransport, name, server, ctx.subprocess, session)
        self.roots = Roots(name, server, ctx.subprocess, session)
        self.elicitation = Elicitation(name, ctx.user)
        self.on_listing = on_listing
        self.should_probe = not server.handshake
        self.connection: Connection | None = None
        self.calls: Counter[Connection] = Counter()  # The calls in progress on each connection.
        self.connecting = asyncio.Lock()
        self.login: ServerLogin | None = None

    async def connect(self) -> Connection:
        """Return a live connection, and open one if needed. Raises `ServerFailure`."""
        async with self.connecting:
            connection = self.connection
            if not connection or connection.closed.is_set():
                connection = await self._new_connection(self.should_probe)
            has_failed = not await self._wait_for_client(connection) and connection.closed.is_set()
            if has_failed and self.should_probe and not isinstance(connection.failure, NeedsLogin):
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
        transport = HttpTransport(self.server, self.login) if self.server.url else self.stdio_transport()
        self.connection = Connection(self, transport, should_probe)
        return self.connection

    async def _wait_for_client(self, connection: Connection) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(connection.attempt_done.wait(), self.server.start_timeout)
        return connection.client is not None

    async def close(self) -> None:
        if self.connection:
            await self.connection.close()

    async def request(self, session: Session, send: Callable[[Client], Awaitable[T]]) -> T:
        """Run `send` with a connected client. The server's questions go to `session`. Raises `ServerFailure`."""
        try:
            return await self._request_once(session, send)
        except _SessionLost:
            return await self._request_once(session, send)

    async def _request_once(self, session: Session, send: Callable[[Client], Awaitable[T]]) -> T:
        connection = await self.connect()
        self.calls[connection] += 1
        try:
            return await self._request_on(connection, session, send)
        finally:
            self.calls -= Counter([connection])  # Subtraction also drops a count of 0.
            if connection is not self.connection and connection not in self.calls:
                await connection.close()

    async def _request_on(self, connection: Connection, session: Session, send: Callable[[Client], Awaitable[T]]) -> T:
        assert connection.client
        try:
            async with connection.callers.track(session, self.server.timeout) as caller:
                answer = await self._send(caller, partial(send, connection.client))
        except InputRequiredRoundsExceededError as error:
            raise ServerFailure(f"still asked for input after {error.max_rounds} rounds.", _MAY_HAVE_RUN) from None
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

    async def _send(self, caller: Caller, send: Callable[[], Awaitable[T]]) -> T:
        """A server may refuse a call until the user has visited an address. The call is then sent once more."""
        try:
            return await send()
        except MCPError as error:
            if error.code != types.URL_ELICITATION_REQUIRED or not (visits := _visits(error)):
                raise
            for visit in visits:
                if getattr(await self.elicitation.answer([caller], visit), "action", None) != "accept":
                    cause = "needs the user to visit an address first, and the user did not agree."
                    raise ServerFailure(cause, f"It said: {one_line(visit.message)}") from None
        return await send()

    def _detach(self, connection: Connection) -> None:
        """Make new calls open a new connection. The old one closes when its remaining calls finish."""
        if connection is self.connection:
            self.connection = None


class _SessionLost(ServerFailure):
    """The server restarted and rejected the call without reading it, so the call is safe to send again."""


def _visits(error: MCPError) -> list[types.ElicitRequestURLParams]:
    with suppress(ValueError, TypeError, AttributeError):  # The error's data may have any shape.
        return UrlElicitationRequiredError.from_error(error.error).elicitations
    return []


async def _is_alive(client: Client, seconds: float) -> bool:
    """Return whether the server still responds. A stuck server would make every later call time out too."""
    try:
        with suppress(ValidationError):
            await asyncio.wait_for(client.list_tools(), seconds)
    except (TimeoutError, MCPError) as error:
        return type(error) is MCPError  # An error response shows that the server is alive.
    return True
