"""The two kinds of log: for the process that has a session open, and for a process that borrows the session."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, LiteralString

from seamline.text import from_json, to_json
from seamline_plugins.sessions.postgres.database import Database
from seamline_plugins.sessions.postgres.outbox import Outbox, Writer, WriterId
from seamline_plugins.sessions.postgres.presence import Presence, channel

POLL_SECONDS = 5  # A crash sends no notification. After a server restart, live processes reconnect within this time.
CLOSE_TIMEOUT_SECONDS = 5  # After this, the release continues in the background.

_SEND = """
    UPDATE seamline.sessions SET notes = notes || %(note)s::text WHERE id = %(id)s AND epoch = %(epoch)s
    RETURNING pg_notify(%(channel)s, '')
"""
_TAKE_BACK = """
    UPDATE seamline.sessions SET epoch = %(epoch)s::bigint + 1, attempt = 0, borrower = NULL, notes = '{}'
    WHERE id = %(id)s AND holder = %(me)s AND epoch - %(epoch)s IN (0, 1)
        AND (%(by_force)s OR coalesce(pg_try_advisory_xact_lock_shared(borrower), true))
    RETURNING pg_notify(%(channel)s, '')
"""
_CLOSE = """
    UPDATE seamline.sessions SET holder = NULL WHERE id = %(id)s AND holder = %(me)s
    RETURNING pg_notify(%(channel)s, '')
"""
_GIVE_BACK = """
    UPDATE seamline.sessions SET borrower = NULL WHERE id = %(id)s AND epoch = %(epoch)s AND attempt = %(attempt)s
    RETURNING pg_notify(%(channel)s, '')
"""
_NOTES = """
    SELECT notes[%(seen)s::integer + 1:] FROM seamline.sessions
    WHERE id = %(id)s AND epoch = %(epoch)s AND attempt = %(attempt)s
"""
_IS_LENDER_DEAD = """
    SELECT pg_try_advisory_xact_lock_shared(holder) FROM seamline.sessions
    WHERE id = %(id)s AND holder = %(lender)s AND coalesce(borrower, %(me)s) = %(me)s
"""


class _Log(Writer):
    def __init__(self, database: Database, presence: Presence, outbox: Outbox, writer_id: WriterId) -> None:
        super().__init__(outbox, writer_id)
        self._database, self._presence = database, presence

    async def _run(self, statement: LiteralString, **more: object) -> list[tuple[Any, ...]]:
        return await self._database.rows(statement, **self._parameters(), **more)

    def _parameters(self) -> dict[str, object]:
        return self.writer_id._asdict() | {"me": self._presence.key, "channel": channel("loan", self.writer_id.id)}

    def _changes(self, every: float) -> aclosing[AsyncGenerator[None, None]]:
        return aclosing(self._presence.changes("loan", self.writer_id.id, every))


class OwnedLog(_Log):
    on_close: Callable[[], None]  # Set by the store, which counts the session as open until then.

    @property
    def epoch(self) -> int:
        return self.writer_id.epoch

    async def send(self, note: dict[str, Any]) -> None:
        await self._run(_SEND, note=to_json(note).decode())

    async def take_back(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        async with self._changes(every=0.25) as changes:
            async for _ in changes:
                is_late = time.monotonic() >= deadline
                if await self._run(_TAKE_BACK, by_force=is_late):
                    break
                if is_late:
                    raise self.lost_error()
        self.writer_id = self.writer_id._replace(epoch=self.epoch + 1)

    async def close(self) -> None:
        try:
            await self.flush()
        finally:
            await asyncio.wait([self.release()], timeout=CLOSE_TIMEOUT_SECONDS)

    def release(self) -> asyncio.Task[None]:
        task = self._database.run_until_done(_CLOSE, **self._parameters())
        task.add_done_callback(lambda _: self.on_close())
        return task


class BorrowedLog(_Log):
    lender: int | None  # Set by the store: the lender's `Presence.key`.

    async def notes(self) -> AsyncGenerator[dict[str, Any], None]:
        seen = 0
        async with self._changes(every=6 * POLL_SECONDS) as changes:
            async for _ in changes:
                if not (rows := await self._run(_NOTES, seen=seen)):
                    self.abandon()
                    raise self.lost_error()
                for note in rows[0][0]:
                    seen += 1
                    yield from_json(note)

    async def wait_until_left(self) -> None:
        dead_since = None
        async with self._changes(every=POLL_SECONDS) as changes:
            async for _ in changes:
                if not (rows := await self._run(_IS_LENDER_DEAD, lender=self.lender)):
                    return
                [(seems_dead,)] = rows
                if not seems_dead:
                    dead_since = None
                elif dead_since is None:
                    dead_since = time.monotonic()
                elif time.monotonic() - dead_since >= POLL_SECONDS:
                    return

    async def close(self) -> None:
        try:
            if self.batches:
                await self.flush()
        finally:
            release = self._database.run_until_done(_GIVE_BACK, **self._parameters())
            await asyncio.wait([release], timeout=CLOSE_TIMEOUT_SECONDS)
