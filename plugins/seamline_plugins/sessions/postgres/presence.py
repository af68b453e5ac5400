"""The one connection that a process keeps to itself. Its lock shows that the process is alive, and it listens."""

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

# So that the server soon frees the lock of a process whose machine has gone, and never that of one that is idle.
_SETTINGS = """
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 2;
    SET tcp_user_timeout = 20000; SET idle_session_timeout = 0
"""


def channel(topic: Topic, session: str) -> str:
    """A channel's name has at most 63 bytes."""
    return f"seamline_{topic}_{hashlib.blake2s(session.encode(), digest_size=16).hexdigest()}"


class Presence:
    def __init__(self, database: Database) -> None:
        self.key = secrets.randbits(63)
        self._database = database
        self._bells: dict[str, set[asyncio.Event]] = {}
        self._bells_changed = asyncio.Event()

    async def announce(self, connection: Connection) -> None:
        await connection.execute(_SETTINGS)
        await connection.execute("SELECT pg_advisory_lock(%s)", [self.key])

    async def keep_up(self, connection: Connection) -> None:
        """With one that is announced, and then with as many more as it takes."""
        with suppress(psycopg.Error):
            await self._listen(connection)
        while True:
            await asyncio.sleep(RETRY_SECONDS)
            with suppress(psycopg.Error):
                async with await self._database.connect() as connection:
                    await self.announce(connection)
                    await self._listen(connection)

    async def changes(self, topic: Topic, session: str, every: float) -> AsyncGenerator[None, None]:
        """Yields at once, then whenever there may be news, and at least `every` so many seconds."""
        name, bell = channel(topic, session), asyncio.Event()
        self._bells.setdefault(name, set()).add(bell)
        self._bells_changed.set()
        try:
            while True:
                bell.clear()
                yield
                with suppress(TimeoutError):
                    async with asyncio.timeout(every):
                        await bell.wait()
        finally:
            self._bells[name].discard(bell)
            if not self._bells[name]:
                del self._bells[name]
                self._bells_changed.set()

    async def _listen(self, connection: Connection) -> None:
        heard: set[str] = set()
        while True:
            self._bells_changed.clear()
            wanted = set(self._bells)
            statements = [sql.SQL("LISTEN {};").format(sql.Identifier(name)) for name in wanted - heard]
            statements += [sql.SQL("UNLISTEN {};").format(sql.Identifier(name)) for name in heard - wanted]
            if statements:
                await connection.execute(sql.Composed(statements), prepare=False)
            for name in wanted - heard:  # For what came before it was listened for.
                self._ring(name)
            heard = wanted
            await self._ring_until_bells_change(connection)

    async def _ring_until_bells_change(self, connection: Connection) -> None:
        async def ring() -> None:
            async for notice in connection.notifies():
                self._ring(notice.channel)

        ringing = asyncio.create_task(ring())
        ringing.add_done_callback(lambda _: self._bells_changed.set())
        try:
            await self._bells_changed.wait()
        finally:
            ringing.cancel()
            await asyncio.wait([ringing])
            error = None if ringing.cancelled() else ringing.exception()
        if error:
            raise error

    def _ring(self, name: str) -> None:
        for bell in self._bells.get(name, ()):
            bell.set()
