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
from seamline.tools import ToolError
from seamline_plugins.tools.mcp.config import Server
from seamline_plugins.tools.mcp.connection import Connection, OnListing
from seamline_plugins.tools.mcp.failure import Unreachable
from seamline_plugins.tools.mcp.http import Remote
from seamline_plugins.tools.mcp.stdio import Program

LISTING_SECONDS = 5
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
        """Raises `Unreachable`."""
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
            failure = self.connection.failure or Unreachable(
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
        """Raises `Unreachable` if nothing was sent, and otherwise `ToolError`."""
        try:
            try:
                return await self._ask(connection := await self.connect(), ask)
            except SessionNotFoundError:  # It was restarted, and refused the call unread.
                await connection.close()
                return await self._ask(await self.connect(), ask)
        except MCPError as error:
            raise ToolError(f'The MCP server "{self.name}" answered with an error: {error.message}') from None
        except ValidationError as error:
            raise ToolError(f'The MCP server "{self.name}" gave a malformed answer: {one_line(str(error))}') from None

    async def _ask(self, connection: Connection, ask: Callable[[Client], Awaitable[Answer]]) -> Answer:
        assert connection.client
        unknown = "The call may have taken effect, and was not repeated."
        try:
            async with asyncio.timeout(self.server.timeout):
                answer = await ask(connection.client)
        except TimeoutError:
            message = f'The MCP server "{self.name}" did not answer in {self.server.timeout:g} s. {unknown}'
            raise ToolError(message) from None
        except SessionNotFoundError:
            raise
        except ConnectionClosedError:
            await connection.close()
            what = connection.failure.what if connection.failure else "closed the connection."
            raise ToolError(f'The MCP server "{self.name}" {what} {unknown} The next call connects again.') from None
        if not connection.is_in_step.is_set():  # The call changed the list, and the next request should show that.
            with suppress(TimeoutError):
                await asyncio.wait_for(connection.is_in_step.wait(), LISTING_SECONDS)
        return answer
