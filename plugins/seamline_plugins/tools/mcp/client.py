"""Calls one MCP server, and reconnects when needed. A call that may have run is never repeated."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from mcp import Client, InputRequiredRoundsExceededError, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError, UrlElicitationRequiredError
from pydantic import ValidationError

from seamline import Context
from seamline._util import logger
from seamline.sessions import Session
from seamline.text import one_line
from seamline_plugins.tools.mcp.callers import Caller
from seamline_plugins.tools.mcp.config import NeedsLogin, Server, ServerFailure
from seamline_plugins.tools.mcp.connection import Connection, Handlers
from seamline_plugins.tools.mcp.elicitation import Elicitation
from seamline_plugins.tools.mcp.listing import Listing
from seamline_plugins.tools.mcp.login import ServerLogin
from seamline_plugins.tools.mcp.roots import Roots
from seamline_plugins.tools.mcp.transports import HttpTransport, StdioTransport

WAIT_SECONDS = 5
_MAY_HAVE_RUN = "The call may have taken effect, and was not repeated."
T = TypeVar("T")


class ServerClient:
    def __init__(
        self, ctx: Context, name: str, server: Server, session: Session, on_listing: Callable[[Listing], None]
    ) -> None:
        self.name = name
        self.server = server
        self.stdio_transport = partial(StdioTransport, name, server, ctx.subprocess, session)
        self.handlers = Handlers(on_listing, Roots(name, server, ctx.subprocess, session), Elicitation(name, ctx.user))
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
        self.connection = Connection(self.name, transport, self.handlers, should_probe)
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
                if getattr(await self.handlers.elicitation.answer([caller], visit), "action", None) != "accept":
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
