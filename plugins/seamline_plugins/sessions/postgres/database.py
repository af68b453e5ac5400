"""The connection pool. Each statement commits alone and is safe to repeat, so a server restart only causes a delay.

No transaction stays open between statements, so a frozen process cannot lock a row that its successor needs.
"""

import asyncio
import itertools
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

# The URL can override these. Without them, a connection to a machine that has gone would hang for hours.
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
        self.name = "PostgreSQL"  # For messages. It never includes the password.
        self._url, self._setting = url, setting
        self._connections, self._patience = connections, patience
        self._is_down = False
        self._background: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[Connection]:
        """Open the pool, and yield one connection outside it. There is no retry, so a wrong address fails at once."""
        self._url = self._url_with_defaults()
        try:
            first = await self.connect()
        except psycopg.Error as error:
            problem = f"cannot connect to PostgreSQL: {describe_error(error)}"
            advice = f"Check that it is running, and check {self._setting}."
            raise SeamlineError("UNREACHABLE", f"{problem}. {advice}") from None
        self.name = f'the database "{first.info.dbname}" at {first.info.host}:{first.info.port}'
        logging.getLogger("psycopg").addHandler(logging.NullHandler())  # Otherwise psycopg logs every attempt.
        # The pool gives up quickly, and `rows` retries. The pool's own backoff would far outlast a restart.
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
                for task in self._background:
                    task.cancel()
                await asyncio.gather(*self._background, return_exceptions=True)

    async def connect(self) -> Connection:
        return await psycopg.AsyncConnection.connect(self._url, autocommit=True)

    async def rows(self, statement: LiteralString, **parameters: object) -> list[tuple[Any, ...]]:
        """Run a statement and return its rows. While the server is down, retry for up to `patience` seconds."""
        deadline, cause = time.monotonic() + self._patience, "no connection was available"
        while True:
            try:
                async with self._pool.connection() as connection:
                    rows = await (await connection.execute(statement, parameters, binary=True)).fetchall()
            except PoolTimeout:
                pass
            except psycopg.OperationalError as error:
                cause = describe_error(error)
                if not self._is_down:
                    self._is_down = True
                    logger.warning("Waiting up to %g s for %s: %s.", self._patience, self.name, cause)
            except psycopg.Error as error:
                raise SeamlineError("STORAGE", f"{self.name} refused: {describe_error(error)}.") from error
            else:
                self._is_down = False
                return rows
            if time.monotonic() > deadline or self._pool.closed:
                message = f"{self.name} cannot be used, after {self._patience:g} s of trying ({cause})."
                raise SeamlineError("STORAGE", f"{message} Fix the server, and then continue.")
            await asyncio.sleep(RETRY_SECONDS)

    def run_until_done(self, statement: LiteralString, **parameters: object) -> asyncio.Task[None]:
        """Retry a statement in the background until it succeeds, as a session's release must."""

        async def retry() -> None:
            while True:
                with suppress(SeamlineError):
                    await self.rows(statement, **parameters)
                    return
                await asyncio.sleep(1)

        self._background.add(task := asyncio.create_task(retry()))
        task.add_done_callback(self._background.discard)
        return task

    def hosts(self) -> list[str]:
        """Return the servers that the URL names, as HOST or HOST:PORT. A missing or malformed URL names none."""
        try:
            given = conninfo_to_dict(self._url_with_defaults())
        except SeamlineError:
            return []
        default = f"the service {given['service']}" if "service" in given else "localhost"
        hosts = str(given.get("hostaddr") or given.get("host") or default).split(",")
        ports = itertools.cycle(str(given.get("port", "")).split(","))
        return [f"{host}:{port}".removesuffix(":") for host, port in zip(hosts, ports, strict=False)]

    def _url_with_defaults(self) -> str:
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


def describe_error(error: psycopg.Error) -> str:
    return one_line(error.diag.message_primary or str(error).partition("\n")[0], 300).rstrip(".")
