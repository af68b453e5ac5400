"""A process's dedicated connection. It listens for changes, and its advisory lock shows that the process is alive."""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Literal

import psycopg
from psycopg import sql

from seamline_plugins.sessions.postgres.database import RETRY_SECONDS, Connection, Database

Topic = Literal["events", "loan"]

# These make the server soon free the lock of a machine that has gone, and never free an idle process's lock.
_SETTINGS = """
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 2;
    SET tcp_user_timeout = 20000; SET idle_session_timeout = 0
"""


def channel(topic: Topic, session: str) -> str:
    """Return the name of a notification channel. The id is hashed, because a name has at most 63 bytes."""
    return f"seamline_{topic}_{hashlib.blake2s(session.encode(), digest_size=16).hexdigest()}"


class Presence:
    def __init__(self, database: Database) -> None:
        self.key = secrets.randbits(63)
        self._database = database
        self._waiters: dict[str, set[asyncio.Event]] = {}
        self._waiters_changed = asyncio.Event()

    async def acquire_lock(self, connection: Connection) -> None:
        await connection.execute(_SETTINGS)
        await connection.execute("SELECT pg_advisory_lock(%s)", [self.key])

    async def run(self, connection: Connection) -> None:
        """Listen on a connection that holds the lock. Whenever the connection fails, reconnect and lock again."""
        with suppress(psycopg.Error):
            await self._listen(connection)
        while True:
            await asyncio.sleep(RETRY_SECONDS)
            with suppress(psycopg.Error):
                async with await self._database.connect() as connection:
                    await self.acquire_lock(connection)
                    await self._listen(connection)

    async def changes(self, topic: Topic, session: str, every: float) -> AsyncGenerator[None, None]:
        """Yield at once, and then after each notification, or after `every` seconds without a notification."""
        name, waiter = channel(topic, session), asyncio.Event()
        self._waiters.setdefault(name, set()).add(waiter)
        self._waiters_changed.set()
        try:
            while True:
                waiter.clear()
                yield
                with suppress(TimeoutError):
                    async with asyncio.timeout(every):
                        await waiter.wait()
        finally:
            self._waiters[name].discard(waiter)
            if not self._waiters[name]:
                del self._waiters[name]
                self._waiters_changed.set()

    async def _listen(self, connection: Connection) -> None:
        listening: set[str] = set()
        while True:
            self._waiters_changed.clear()
            wanted = set(self._waiters)
            statements = [sql.SQL("LISTEN {};").format(sql.Identifier(name)) for name in wanted - listening]
            statements += [sql.SQL("UNLISTEN {};").format(sql.Identifier(name)) for name in listening - wanted]
            if statements:
                await connection.execute(sql.Composed(statements), prepare=False)
            for name in wanted - listening:  # A notification may have come before the LISTEN.
                self._wake(name)
            listening = wanted
            await self._dispatch_until_waiters_change(connection)

    async def _dispatch_until_waiters_change(self, connection: Connection) -> None:
        async def dispatch() -> None:
            async for notice in connection.notifies():
                self._wake(notice.channel)

        task = asyncio.create_task(dispatch())
        task.add_done_callback(lambda _: self._waiters_changed.set())
        try:
            await self._waiters_changed.wait()
        finally:
            task.cancel()
            await asyncio.wait([task])
            error = None if task.cancelled() else task.exception()
        if error:
            raise error

    def _wake(self, name: str) -> None:
        for waiter in self._waiters.get(name, ()):
            waiter.set()
