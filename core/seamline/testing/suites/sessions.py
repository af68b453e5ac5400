"""The rules for providers of `sessions`."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from seamline._util import event_types
from seamline._util.errors import SeamlineError
from seamline.sessions import Damage, Event, Log, Sessions, SessionStore
from seamline.testing.suites.second_harness import run_then_kill
from seamline.testing.suites.suite import Suite, error_of, expect, require, rule


class SessionsSuite(Suite[Sessions]):
    """Tests any session store. The suite uses new ids each time, so the store need not be empty."""

    key = "sessions"

    @rule("Store seq, time, type and data unchanged, and read in the order of seq. Event.as_line returns safe JSON.")
    async def test_events_come_back_as_they_were(self) -> None:
        """Events of any type are read back complete and in order, whatever their text, size or number."""
        odd = {"text": 'a\nb\r\u2028\x85\0 "🦩"', "z": [1, 2.5, None, True], "a": {"big": 2**53 + 1}}
        written = _events(odd, {"text": "x" * 1_000_000}, *({"n": n} for n in range(1200)))
        found = await self._read(await self._store_events(written))
        expect(len(found), len(written), "the number of events")
        for one, other in zip(found, written, strict=True):
            expect(repr(one), repr(other), f"event {other.seq}, with its keys in their order,")

    @rule("Encode with Event.as_line or seamline.text.to_json, which replace lone surrogates.")
    async def test_half_a_character_is_stored(self) -> None:
        """A lone surrogate, which can occur at the end of a streamed chunk, does not stop the log."""
        id = await self._store_events(_events({"text": "a\ud83d"}, {}))
        expect(len(await self._read(id)), 2, "the number of events")

    @rule("In flush and in sync, write the buffer to a place where another process can read it.")
    async def test_what_is_flushed_can_be_read_from_elsewhere(self) -> None:
        """After flush or sync, another harness can read the events, while the writer is still open."""
        written = _events({}, {})
        async with _closing(await self._store.create(id := _new_id())) as log, self._other_store() as other:
            for event, write_out in zip(written, (log.flush, log.sync), strict=True):
                log.append(event)
                await write_out()
                expect([each async for each in other.read(id)], written[: event.seq], "what the other read")

    @rule("Take a lock that is freed when its holder dies. If the lock is held, raise a SESSION_BUSY error.")
    async def test_there_is_one_writer(self) -> None:
        """An open session cannot be opened again, by this harness or another, until it is closed."""
        async with self._other_store() as other:
            async with _closing(await self._store.create(id := _new_id())) as log:
                log.append(*_events({}))
                await log.flush()
                for store in (self._store, other):
                    error = await self._promptly(error_of(store.open(id), SeamlineError, "a second open"), "open")
                    expect(error.code, "SESSION_BUSY", "the code")
            await (await other.open(id)).close()

    @rule("Use a lock that the system frees, such as flock or a connection's lock. Do not use a file or row as a flag.")
    async def test_a_crash_loses_nothing_and_leaves_no_lock(self) -> None:
        """After its writer is ended with kill -9, a session has every flushed event, and can be opened again."""
        id = await run_then_kill(self._patches, "write")
        expect(
            [getattr(event, "type", event) for event in await self._read(id)], [event_types.SESSION_START], "the log"
        )
        deadline = time.monotonic() + self.patience
        while time.monotonic() < deadline:
            with suppress(SeamlineError):
                await (await self._store.open(id)).close()
                return
            await asyncio.sleep(0.1)
        await (await self._store.open(id)).close()

    @rule("Open for appending, and flush in close.")
    async def test_a_session_goes_on_where_it_ended(self) -> None:
        """Opening a session changes nothing, and new events follow the old events."""
        first, second = _events({"n": 1}, {"n": 2})
        await (await self._store.open(id := await self._store_events([first]))).close()
        async with _closing(await self._store.open(id)) as log:
            log.append(second)
        expect(await self._read(id), [first, second], "the events")

    @rule("Create exclusively, and raise a SeamlineError if the id is taken.")
    async def test_no_session_is_written_over(self) -> None:
        """Creating a session with an id that is taken fails, and leaves the old session unchanged."""
        id = await self._store_events(written := _events({}))
        await error_of(self._store.create(id), SeamlineError, "creating it again")
        expect(await self._read(id), written, "the events")

    @rule('Raise SeamlineError("NO_SESSION", ...). The user supplies the id, so never paste it into a path or query.')
    async def test_an_unknown_id_is_no_session(self) -> None:
        """Opening or reading a session that does not exist fails with NO_SESSION, whatever the id contains."""
        for id in (_new_id(), "../outside", "' OR '1'='1", ""):
            for what, work in ("opening", self._store.open), ("reading", self._read):
                error = await error_of(work(id), SeamlineError, f'{what} "{id}"')
                expect(error.code, "NO_SESSION", f'the code for {what} "{id}"')

    @rule("Order by the last write. Take cwd and parent from session/start, and the text of the first user/message.")
    async def test_summaries_come_latest_first(self) -> None:
        """The listing has each session's folder, parent and first task, with the most recently written first."""
        ids: list[str] = []
        for task, resumes in ("one", False), ("two", False), ("more", True):
            async with self._seam.open(resume=ids[0] if resumes else None, parent=ids[0] if ids else None) as session:
                session.append(event_types.USER_MESSAGE, {"content": [{"type": "text", "text": task}]})
            ids.append(session.id)
            await asyncio.sleep(0.02)  # A store's clock may move in steps of some milliseconds.
        listed = [summary async for summary in self._store.summaries() if summary.id in ids]
        found = [(each.id, each.cwd, each.first_message, each.parent) for each in listed]
        expect(found, [(ids[0], session.cwd, "one", None), (ids[1], session.cwd, "two", ids[0])], "the summaries")
        require(abs(listed[0].updated / 1000 - time.time()) < 3600, f"updated is {listed[0].updated}, and not in ms.")

    @property
    def _store(self) -> SessionStore:
        return self._seam.adapter()

    @asynccontextmanager
    async def _other_store(self) -> AsyncIterator[SessionStore]:
        async with (tree := self._compose()).started(only="sessions"):
            yield tree.service("sessions").adapter()

    async def _store_events(self, events: list[Event]) -> str:
        async with _closing(await self._store.create(id := _new_id())) as log:
            for event in events:
                log.append(event)
        return id

    async def _read(self, id: str) -> list[Event | Damage]:
        return [event async for event in self._store.read(id)]


def _new_id() -> str:
    return f"20260101-{os.urandom(5).hex()}"


def _events(*data: dict[str, Any]) -> list[Event]:
    return [Event(seq, 1_767_225_600_000 + seq, "suite/note", each) for seq, each in enumerate(data, 1)]


@asynccontextmanager
async def _closing(log: Log) -> AsyncIterator[Log]:
    try:
        yield log
    finally:
        await log.close()
