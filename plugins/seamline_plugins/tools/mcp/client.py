"""The way to one server. A call finds it connected, or connects it again; and no call that may have run is repeated."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from mcp import Client, MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from seamline._util import logger
from seamline.sessions import Session
from seamline.subprocess import Subprocess
from seamline.text import one_line
from seamline_plugins.tools.mcp.config import Server, ServerFailure
from seamline_plugins.tools.mcp.connection import Connection, OnListing
from seamline_plugins.tools.mcp.transports import Program, Remote

PATIENCE_SECONDS = 5
_UNKNOWN = "The call may have taken effect, and was not repeated."
Answer = TypeVar("Answer")


class Link:
    def __init__(
        self, name: str, server: Server, subprocess: Subprocess, session: Session, on_listing: OnListing
    ) -> None:
        self.name = name
        self.server = server
        self.program = partial(Program, name, server, subprocess, session)
        self.on_listing = on_listing
        self.probes = not server.handshake
        self.connection: Connection | None = None
        self.calls: Counter[Connection] = Counter()  # Those that are under way.
        self.connecting = asyncio.Lock()

    async def connect(self) -> Connection:
        """Raises `ServerFailure`."""
        async with self.connecting:
            connection = self.connection
            if not connection or connection.is_over.is_set():
                connection = await self._begin(self.probes)
            if not await self._is_up(connection) and self.probes and connection.is_over.is_set():
                connection = await self._begin(probes=False)
                if await self._is_up(connection):  # Some older servers die of a method that they do not know.
                    self.probes = False
                    note = 'The MCP server "%s" had to be greeted twice. To save that, give it handshake: true.'
                    logger.warning(note, self.name)
            if connection.client:
                return connection
            late = connection.transport.explain(f"did not answer in {self.server.start_timeout:g} s.")
            late.fix += " If it is slow, raise its start_timeout."
            failure = connection.failure or late
            await connection.close()
            raise failure

    async def _begin(self, probes: bool) -> Connection:
        await self.close()
        transport = Remote(self.server) if self.server.url else self.program()
        self.connection = Connection(self.name, transport, self.on_listing, probes)
        return self.connection

    async def _is_up(self, connection: Connection) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(connection.is_settled.wait(), self.server.start_timeout)
        return connection.client is not None

    async def close(self) -> None:
        if self.connection:
            await self.connection.close()

    async def use(self, ask: Callable[[Client], Awaitable[Answer]]) -> Answer:
        """Raises `ServerFailure`."""
        try:
            return await self._ask(ask)
        except _Forgotten:
            return await self._ask(ask)

    async def _ask(self, ask: Callable[[Client], Awaitable[Answer]]) -> Answer:
        connection = await self.connect()
        self.calls[connection] += 1
        try:
            return await self._ask_on(connection, ask)
        finally:
            self.calls -= Counter([connection])  # Which drops a count of 0.
            if connection is not self.connection and connection not in self.calls:
                await connection.close()

    async def _ask_on(self, connection: Connection, ask: Callable[[Client], Awaitable[Answer]]) -> Answer:
        assert connection.client
        try:
            async with asyncio.timeout(self.server.timeout):
                answer = await ask(connection.client)
        except TimeoutError:
            late = connection.transport.explain(f"did not answer in {self.server.timeout:g} s.")
            if not await _is_alive(connection.client, min(self.server.timeout, PATIENCE_SECONDS)):
                self._retire(connection)
            raise ServerFailure(late.what, _UNKNOWN) from None
        except SessionNotFoundError:
            self._retire(connection)
            raise _Forgotten("has lost the session.", "Try again.") from None
        except ConnectionClosedError:
            await connection.close()
            what = connection.failure.what if connection.failure else "closed the connection."
            raise ServerFailure(what, f"{_UNKNOWN} The next call connects again.") from None
        except MCPError as error:
            refusal = connection.transport.refusal or ServerFailure("answered with an error:", "")
            raise ServerFailure(f"{refusal.what} {error.message}", refusal.fix) from None
        except ValidationError as error:
            raise ServerFailure(f"gave a malformed answer: {one_line(str(error))}", _UNKNOWN) from None
        with suppress(TimeoutError):  # If the call changed the list, the next request should show that.
            await asyncio.wait_for(connection.is_in_step.wait(), PATIENCE_SECONDS)
        return answer

    def _retire(self, connection: Connection) -> None:
        """New calls get a new one. This one is closed when the calls of other sessions have had their own answers."""
        if connection is self.connection:
            self.connection = None


class _Forgotten(ServerFailure):
    """The server was restarted, and refused the call unread. So that may be sent again."""


async def _is_alive(client: Client, seconds: float) -> bool:
    """A server that is stuck would make every later call wait out its time too."""
    try:
        with suppress(ValidationError):
            await asyncio.wait_for(client.list_tools(), seconds)
    except (TimeoutError, MCPError) as error:
        return type(error) is MCPError  # A refusal is a sign of life.
    return True
