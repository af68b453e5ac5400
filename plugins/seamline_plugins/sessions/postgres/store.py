"""The `sessions` adapter for PostgreSQL."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import LiteralString

from seamline import SeamlineError
from seamline.sessions import Damage, Event, Summary
from seamline_plugins.sessions.postgres.database import Database
from seamline_plugins.sessions.postgres.logs import POLL_SECONDS, BorrowedLog, OwnedLog
from seamline_plugins.sessions.postgres.outbox import Outbox, WriterId
from seamline_plugins.sessions.postgres.presence import Presence, channel
from seamline_plugins.sessions.postgres.schema import migrate

PAGE_SIZE = 100

# Each statement is safe to repeat, in case it succeeded and its reply was lost.
_CREATE = """
    INSERT INTO seamline.sessions AS s (id, holder, updated) VALUES (%(id)s, %(me)s, %(now)s)
    ON CONFLICT (id) DO UPDATE SET holder = s.holder WHERE s.holder = %(me)s AND s.head = 0
    RETURNING epoch
"""
_OPEN = """
    UPDATE seamline.sessions SET epoch = epoch + 1, attempt = 0, holder = %(me)s, borrower = NULL, notes = '{}'
    WHERE id = %(id)s AND (holder IS NULL OR holder = %(me)s OR pg_try_advisory_xact_lock_shared(holder))
        AND (borrower IS NULL OR pg_try_advisory_xact_lock_shared(borrower))
    RETURNING epoch
"""
_BORROW = """
    UPDATE seamline.sessions SET attempt = %(attempt)s, borrower = %(me)s
    WHERE id = %(id)s AND epoch = %(epoch)s AND (attempt < %(attempt)s OR attempt = %(attempt)s AND borrower = %(me)s)
    RETURNING holder, pg_notify(%(channel)s, '')
"""
_IS_BORROWED = "SELECT borrower IS NOT NULL FROM seamline.sessions WHERE id = %(id)s"
_READ = """
    SELECT head, last, lines FROM seamline.sessions LEFT JOIN LATERAL (
        SELECT last, lines FROM seamline.batches WHERE session = id AND last > %(after)s ORDER BY last LIMIT %(page)s
    ) AS page ON true
    WHERE id = %(id)s ORDER BY last
"""
_SUMMARIES = """
    SELECT id, updated, cwd, coalesce(first_message, ''), parent FROM seamline.sessions
    WHERE (updated, id) < (%(updated)s, %(id)s) ORDER BY updated DESC, id DESC LIMIT %(page)s
"""


class Store:
    def __init__(self, database: Database, batch_seconds: float) -> None:
        self._database = database
        self._presence = Presence(database)
        self._outbox = Outbox(database, batch_seconds)
        self._open_ids: set[str] = set()  # The sessions that this process has open.

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._database.connected() as connection:
            await migrate(connection, self._database.name)
            await self._presence.acquire_lock(connection)
            tasks = list(map(asyncio.create_task, [self._presence.run(connection), self._outbox.run()]))
            try:
                yield
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

    async def create(self, id: str) -> OwnedLog:
        if not (log := await self._acquire(id, _CREATE)):
            raise SeamlineError("STORAGE", f"{self._database.name} has a session {id} already.")
        return log

    async def open(self, id: str) -> OwnedLog:
        if log := await self._acquire(_validate_id(id), _OPEN):
            return log
        cause = "a worker is taking a turn of" if await self._is_borrowed(id) else "another process has"
        raise SeamlineError("SESSION_BUSY", f"{cause} the session {id}. Wait, or work on a copy: --fork {id}")

    async def borrow(self, id: str, epoch: int, attempt: int) -> BorrowedLog | None:
        writer_id, me = WriterId(id, epoch, attempt), self._presence.key
        if not (rows := await self._database.rows(_BORROW, **writer_id._asdict(), me=me, channel=channel("loan", id))):
            await self._is_borrowed(id)  # Raises NO_SESSION if the session does not exist at all.
            return None
        log = BorrowedLog(self._database, self._presence, self._outbox, writer_id)
        log.lender = rows[0][0]
        return log

    async def read(self, id: str, after: int = 0) -> AsyncIterator[Event | Damage]:
        expected = after + 1
        while True:
            if not (rows := await self._database.rows(_READ, id=_validate_id(id), after=after, page=PAGE_SIZE)):
                raise _no_session(id)
            head = rows[0][0]
            for _, last, lines in rows:
                if last is None:
                    if after < head:
                        yield Damage(f"event {after + 1} of {id}", f"the events up to {head} are missing")
                    return
                for line in lines.encode().split(b"\n")[:-1]:
                    if not (event := Event.from_line(line)):
                        yield Damage(f"the batch {last} of {id}", "a line of it is not an event")
                    elif event.seq >= expected:
                        if event.seq > expected:
                            yield Damage(f"the batch {last} of {id}", f"event {expected} should be here")
                        expected = event.seq + 1
                        yield event
                after = last
            if after >= head:
                return

    async def follow(self, id: str, after: int) -> AsyncGenerator[Event | Damage, None]:
        async with aclosing(self._presence.changes("events", _validate_id(id), every=POLL_SECONDS)) as changes:
            async for _ in changes:
                async for event in self.read(id, after):
                    after = event.seq if isinstance(event, Event) else after
                    yield event

    async def summaries(self) -> AsyncIterator[Summary]:
        id, updated = "", (1 << 63) - 1
        while rows := await self._database.rows(_SUMMARIES, id=id, updated=updated, page=PAGE_SIZE):
            for row in rows:
                yield Summary(*row)
            id, updated, *_ = rows[-1]

    async def _acquire(self, id: str, statement: LiteralString) -> OwnedLog | None:
        if id in self._open_ids:
            return None
        self._open_ids.add(id)
        log = OwnedLog(self._database, self._presence, self._outbox, WriterId(id, 0, 0))
        log.on_close = lambda: self._open_ids.discard(id)
        try:
            rows = await self._database.rows(statement, id=id, me=self._presence.key, now=time.time_ns() // 1_000_000)
        except BaseException:  # The statement may have succeeded anyway.
            log.release()
            raise
        if not rows:
            log.on_close()
            return None
        log.writer_id = WriterId(id, rows[0][0], 0)
        return log

    async def _is_borrowed(self, id: str) -> bool:
        if not (rows := await self._database.rows(_IS_BORROWED, id=id)):
            raise _no_session(id)
        return bool(rows[0][0])


def _validate_id(id: str) -> str:
    if not id.isprintable():  # PostgreSQL's text type cannot store some unprintable characters.
        raise _no_session(id)
    return id


def _no_session(id: str) -> SeamlineError:
    advice = '"seamline sessions list --patch postgres" shows their ids.'
    return SeamlineError("NO_SESSION", f'the database has no session "{id}". {advice}')
