"""Buffers events, and writes them to the database. One statement writes a batch for each session of the process."""

import asyncio
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from seamline import SeamlineError
from seamline._util import event_types
from seamline.sessions import Event
from seamline.text import well_formed
from seamline_plugins.sessions.postgres.database import Database
from seamline_plugins.sessions.postgres.presence import channel

BATCH_BYTES = 1 << 20

# A batch is accepted only from the current writer, and only at the log's end. Sending it twice changes nothing.
_APPEND = """
    WITH sent AS (
        SELECT * FROM unnest(
            %(id)b::text[], %(epoch)b::bigint[], %(attempt)b::integer[], %(first)b::bigint[], %(last)b::bigint[],
            %(lines)b::text[], %(updated)b::bigint[], %(cwd)b::text[], %(parent)b::text[], %(first_message)b::text[],
            %(channel)b::text[]
        ) WITH ORDINALITY AS _(id, epoch, attempt, first, last, lines, updated, cwd, parent, first_message, channel, n)
    ), taken AS (
        UPDATE seamline.sessions AS s SET
            head = sent.last, updated = coalesce(sent.updated, s.updated), cwd = coalesce(sent.cwd, s.cwd),
            parent = coalesce(sent.parent, s.parent), first_message = coalesce(s.first_message, sent.first_message)
        FROM sent
        WHERE s.id = sent.id AND s.epoch = sent.epoch AND s.attempt = sent.attempt
            AND s.head IN (sent.first - 1, sent.last)
        RETURNING sent.*
    ), stored AS (
        INSERT INTO seamline.batches SELECT id, last, lines FROM taken ON CONFLICT DO NOTHING
    )
    SELECT n, pg_notify(channel, '') FROM taken
"""


@dataclass
class Batch:
    """Consecutive lines of one log, stored as one row, and their changes to the session's summary."""

    first: int
    last: int = 0
    lines: bytearray = field(default_factory=bytearray)
    is_sent: bool = False  # The batch may already be stored, so it must not grow.
    updated: int | None = None  # This field and the following fields update the session's summary.
    cwd: str | None = None
    parent: str | None = None
    first_message: str | None = None

    def add(self, event: Event, line: bytes) -> None:
        self.lines += line
        self.last = event.seq
        if event.type == event_types.ASSISTANT_CHUNK:
            return
        if type(event.time) is int and 0 <= event.time < 1 << 63:  # A copied log may have anything there.
            self.updated = event.time
        match event.type, event.data:
            case event_types.SESSION_START, {"cwd": str(cwd), "parent": str(parent)}:
                self.cwd, self.parent = _sanitise(cwd), _sanitise(parent)
            case event_types.SESSION_START | event_types.SESSION_MOVE, {"cwd": str(cwd)}:
                self.cwd = _sanitise(cwd)
            case event_types.USER_MESSAGE, {"content": [{"text": str(text)}, *_]}:
                self.first_message = self.first_message or _sanitise(text[:1000])
            case event_types.USER_MESSAGE, _:
                self.first_message = self.first_message or "[no text]"


def _sanitise(text: str) -> str:
    return well_formed(text).replace("\0", "\ufffd")


class WriterId(NamedTuple):
    """Identifies a session's writer. Each new writer has a higher epoch, or a higher attempt."""

    id: str
    epoch: int
    attempt: int


class Writer:
    """The base of both kinds of log. It queues a session's events in batches, which the `Outbox` sends."""

    def __init__(self, outbox: "Outbox", writer_id: WriterId) -> None:
        self.writer_id = writer_id
        self.batches: deque[Batch] = deque()
        self._outbox = outbox
        self._is_lost = False
        self._failure: SeamlineError | None = None  # The error of the latest attempt to write.
        self._attempt_ended = asyncio.Event()

    def append(self, event: Event) -> None:
        if self._is_lost:
            raise self.lost_error()
        line, batches = event.as_line(), self.batches
        if not batches or batches[-1].is_sent or len(batches[-1].lines) > BATCH_BYTES:
            batches.append(Batch(event.seq))
            self._outbox.schedule(self)
        batches[-1].add(event, line)

    async def flush(self) -> None:
        wanted = self.batches[-1].last if self.batches else 0
        while self.batches and self.batches[0].first <= wanted:
            self._outbox.schedule(self, at_once=True)
            self._attempt_ended.clear()
            await self._attempt_ended.wait()
            if self._failure:
                raise self._failure
        if self._is_lost:
            raise self.lost_error()

    sync = flush  # Each statement is a commit.

    def abandon(self) -> None:
        self._is_lost = True
        self.batches.clear()
        self._attempt_ended.set()

    def finish_attempt(self, is_stored: bool, failure: SeamlineError | None) -> None:
        """Record the outcome of a write. After a failure the batch stays queued, for the next flush to retry."""
        self._failure = failure
        self._attempt_ended.set()
        if not (is_stored or failure):  # The database refused it, because there is a newer writer.
            self.abandon()
        elif is_stored and self.batches:
            self.batches.popleft()
            if self.batches:
                self._outbox.schedule(self, at_once=len(self.batches) > 1)

    def lost_error(self) -> SeamlineError:
        advice = "This process has stopped writing. To continue, resume the session."
        return SeamlineError("SESSION_LOST", f"another writer has taken over the session {self.writer_id.id}. {advice}")


class Outbox:
    def __init__(self, database: Database, batch_seconds: float) -> None:
        self._database, self._batch_seconds = database, batch_seconds
        self._writers: set[Writer] = set()
        self._has_batches, self._is_urgent = asyncio.Event(), asyncio.Event()

    def schedule(self, writer: Writer, *, at_once: bool = False) -> None:
        self._writers.add(writer)
        self._has_batches.set()
        if at_once:
            self._is_urgent.set()

    async def run(self) -> None:
        while True:
            await self._has_batches.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._batch_seconds):
                    await self._is_urgent.wait()
            self._has_batches.clear()
            self._is_urgent.clear()
            writers, self._writers = [writer for writer in self._writers if writer.batches], set()
            if writers:
                await self._send(writers)

    async def _send(self, writers: list[Writer]) -> None:
        stored, failure = set(), None
        try:
            rows = [_row(writer.writer_id, writer.batches[0]) for writer in writers]
            columns = {name: [row[name] for row in rows] for name in rows[0]}
            stored = {number for number, _ in await self._database.rows(_APPEND, **columns)}
        except Exception as error:  # Any error must reach the callers that wait in `flush`.
            failure = SeamlineError.of(error)
        for number, writer in enumerate(writers, 1):
            writer.finish_attempt(number in stored, failure)


def _row(writer_id: WriterId, batch: Batch) -> dict[str, object]:
    batch.is_sent = True
    row = writer_id._asdict() | vars(batch)
    del row["is_sent"]
    return row | {"lines": batch.lines.decode(), "channel": channel("events", writer_id.id)}
