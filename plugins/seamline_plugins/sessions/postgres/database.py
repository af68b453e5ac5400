"""The connections. A statement stands alone and may be repeated, so a restart of the server is only a delay.

With no transaction open between statements, a process that freezes holds no row that its successor needs.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, LiteralString

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from seamline import SeamlineError
from seamline._util import logger
from seamline.text import one_line

Connection = psycopg.AsyncConnection[tuple[Any, ...]]

RETRY_SECONDS = 0.25

# Unless the URL says otherwise. Without them, a server whose machine has gone would be waited for for hours.
_DEFAULTS = {
    "application_name": "seamline",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 2,
    "tcp_user_timeout": 20_000,
}


class Database:
    _pool: AsyncConnectionPool

    def __init__(self, url: str, setting: str, connections: int, patience: float) -> None:
        self.name = "PostgreSQL"  # For messages. It never has the password.
        self._url, self._setting = url, setting
        self._connections, self._patience = connections, patience
        self._is_missed = False
        self._insisting: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[Connection]:
        """Gives a connection of its own. The first is tried just once, since a wrong address should fail at once."""
        self._url = self._completed_url()
        try:
            first = await self.connect()
        except psycopg.Error as error:
            advice = f"Check that it is running, and check {self._setting}."
            raise SeamlineError("UNREACHABLE", f"cannot connect to PostgreSQL: {cause_of(error)}. {advice}") from None
        self.name = f'the database "{first.info.dbname}" at {first.info.host}:{first.info.port}'
        logging.getLogger("psycopg").addHandler(logging.NullHandler())  # Or it reports each attempt to connect.
        # The pool soon gives up, and is asked again. Its own waits double, and would outlast a restart by far.
        self._pool = AsyncConnectionPool(
            self._url,
            kwargs={"autocommit": True},
            min_size=0,
            max_size=self._connections,
            timeout=1,
            reconnect_timeout=0.5,
            num_workers=1,
            open=False,
        )
        async with first, self._pool:
            try:
                yield first
            finally:
                for task in self._insisting:
                    task.cancel()
                await asyncio.gather(*self._insisting, return_exceptions=True)

    async def connect(self) -> Connection:
        return await psycopg.AsyncConnection.connect(self._url, autocommit=True)

    async def rows(self, statement: LiteralString, **parameters: object) -> list[tuple[Any, ...]]:
        deadline, cause = time.monotonic() + self._patience, "no connection could be had"
        while True:
            try:
                async with self._pool.connection() as connection:
                    rows = await (await connection.execute(statement, parameters, binary=True)).fetchall()
            except PoolTimeout:
                pass
            except psycopg.OperationalError as error:
                cause = cause_of(error)
                if not self._is_missed:
                    self._is_missed = True
                    logger.warning("Waiting up to %g s for %s: %s.", self._patience, self.name, cause)
            except psycopg.Error as error:
                raise SeamlineError("STORAGE", f"{self.name} refused: {cause_of(error)}.") from error
            else:
                self._is_missed = False
                return rows
            if time.monotonic() > deadline or self._pool.closed:
                message = f"{self.name} cannot be used, after {self._patience:g} s of trying ({cause})."
                raise SeamlineError("STORAGE", f"{message} See to the server, and then go on.")
            await asyncio.sleep(RETRY_SECONDS)

    def insist(self, statement: LiteralString, **parameters: object) -> asyncio.Task[None]:
        """For letting go of a session, which would otherwise be busy for as long as this process lives."""

        async def keep_trying() -> None:
            while True:
                with suppress(SeamlineError):
                    await self.rows(statement, **parameters)
                    return
                await asyncio.sleep(1)

        self._insisting.add(task := asyncio.create_task(keep_trying()))
        task.add_done_callback(self._insisting.discard)
        return task

    def _completed_url(self) -> str:
        form = "postgresql://USER:PASSWORD@HOST/NAME"
        if not self._url:
            raise SeamlineError("UNREACHABLE", f"no database is named. Set {self._setting}, to {form}.")
        try:
            given = conninfo_to_dict(self._url)
        except psycopg.Error:  # Its message may quote the password.
            given = {}
        if not given or "@" in str(given.get("host")) or not str(given.get("port", 0)).replace(",", "").isdigit():
            advice = f"Write {form}, with any of @ : / % in the password percent-encoded."
            raise SeamlineError("UNREACHABLE", f"{self._setting}, is not the URL of a database. {advice}")
        return make_conninfo("", **(_DEFAULTS | given | {"client_encoding": "UTF8"}))  # type: ignore[arg-type]


def cause_of(error: psycopg.Error) -> str:
    return one_line(error.diag.message_primary or str(error).partition("\n")[0], 300).rstrip(".")
