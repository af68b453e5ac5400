"""The way to one server. A call finds it connected, or connects it again; and no call that may have run is repeated."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from mcp import Client, MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from seamline.sessions import Session
from seamline.subprocess import Subprocess
from seamline.text import one_line
from seamline_plugins.tools.mcp.config import Server
from seamline_plugins.tools.mcp.connection import Connection, OnListing
from seamline_plugins.tools.mcp.failure import ServerFailure
from seamline_plugins.tools.mcp.http import Remote
from seamline_plugins.tools.mcp.stdio import Program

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
        self.connecting = asyncio.Lock()

    async def connect(self) -> Connection:
        """Raises `ServerFailure`."""
        async with self.connecting:
            if not self.connection or self.connection.is_over.is_set():
                self.connection = await self._begin(self.probes)
            if not await self._is_up(self.connection) and self.probes and self.connection.is_over.is_set():
                self.connection = await self._begin(probes=False)
                if await self._is_up(self.connection):  # Some older servers die of a method that they do not know.
                    self.probes = False
                    note = 'The MCP server "%s" had to be greeted twice. To save that, give it handshake: true.'
                    logging.getLogger("seamline").warning(note, self.name)
            if self.connection.client:
                return self.connection
            late = self.connection.transport.explain(f"did not answer in {self.server.start_timeout:g} s.")
            failure = self.connection.failure or ServerFailure(
                late.what, f"{late.fix} If it is slow, raise its start_timeout."
            )
            await self.close()
            raise failure

    async def _begin(self, probes: bool) -> Connection:
        await self.close()
        return Connection(
            self.name, Remote(self.server) if self.server.url else self.program(), self.on_listing, probes
        )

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
        except _Forgotten:  # It was restarted, and refused the call unread.
            return await self._ask(ask)

    async def _ask(self, ask: Callable[[Client], Awaitable[Answer]]) -> Answer:
        connection = await self.connect()
        assert connection.client
        try:
            async with asyncio.timeout(self.server.timeout):
                answer = await ask(connection.client)
        except TimeoutError:
            late = connection.transport.explain(f"did not answer in {self.server.timeout:g} s.")
            if not await _is_alive(connection.client, min(self.server.timeout, PATIENCE_SECONDS)):
                await connection.close()
            raise ServerFailure(late.what, _UNKNOWN) from None
        except SessionNotFoundError:
            await connection.close()
            raise _Forgotten("has lost the session.", "Try again.") from None
        except ConnectionClosedError:
            await connection.close()
            what = connection.failure.what if connection.failure else "closed the connection."
            raise ServerFailure(what, f"{_UNKNOWN} The next call connects again.") from None
        except MCPError as error:
            refusal = connection.transport.refusal
            words = f"answered with an error: {error.message}"
            raise (
                ServerFailure(f"{refusal.what} {error.message}.", refusal.fix) if refusal else ServerFailure(words, "")
            ) from None
        except ValidationError as error:
            raise ServerFailure(f"gave a malformed answer: {one_line(str(error))}", _UNKNOWN) from None
        with suppress(TimeoutError):  # If the call changed the list, the next request should show that.
            await asyncio.wait_for(connection.is_in_step.wait(), PATIENCE_SECONDS)
        return answer


class _Forgotten(ServerFailure):
    pass


async def _is_alive(client: Client, seconds: float) -> bool:
    """A server that is stuck would make every later call wait out its time too."""
    try:
        with suppress(ValidationError):
            await asyncio.wait_for(client.list_tools(), seconds)
    except (TimeoutError, MCPError) as error:
        return type(error) is MCPError  # A refusal is a sign of life.
    return True
