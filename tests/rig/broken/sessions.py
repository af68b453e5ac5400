"""Broken providers of `sessions`."""

import asyncio

from rig.broken.registry import breaks
from seamline import SeamlineError, seamline_home
from seamline.sessions import Event
from seamline_plugins.sessions.jsonl import JsonlStore


class Store(JsonlStore):
    suite = "SessionsSuite"

    @classmethod
    def install(cls, ctx, config):
        ctx.sessions.register(["own"], cls(seamline_home() / "sessions"))


def with_writer(**methods):
    async def create(self, id):
        writer = await JsonlStore.create(self, id)
        vars(writer).update({name: method.__get__(writer) for name, method in methods.items()})
        return writer

    return create


@breaks("events_come_back_as_they_were", "event 1, with its keys in their order")
class SortsKeys(Store):
    async def read(self, id):
        async for event in super().read(id):
            yield Event(event.seq, event.time, event.type, dict(sorted(event.data.items())))


@breaks("half_a_character_is_stored", "UnicodeEncodeError")
class EncodesEventsStrictly(Store):
    create = with_writer(append=lambda writer, event: event.data["text"].encode())


@breaks("what_is_flushed_can_be_read_from_elsewhere", "what the other read was []")
class FlushesOnlyAtTheEnd(Store):
    create = with_writer(flush=lambda writer: asyncio.sleep(0))


@breaks("there_is_one_writer", "should raise SeamlineError")
class HasNoLock(Store):
    async def open(self, id):
        return "a second writer"


@breaks("a_crash_loses_nothing_and_leaves_no_lock", "it stays busy")
class TrustsAFlag(Store):
    async def open(self, id):
        if (self.path / f"{id}.pid").exists():
            raise SeamlineError("SESSION_BUSY", "it stays busy")


@breaks("a_session_goes_on_where_it_ended", "the events was")
class Truncates(Store):
    async def open(self, id):
        (self.path / f"{id}.jsonl").write_bytes(b"")
        return await super().open(id)


@breaks("no_session_is_written_over", "should raise SeamlineError")
class CreatesOver(Store):
    async def create(self, id):
        if (self.path / f"{id}.jsonl").exists():
            return "a new log"
        return await super().create(id)


@breaks("an_unknown_id_is_no_session", "was 'STORAGE'")
class HasOneError(Store):
    async def open(self, id):
        raise SeamlineError("STORAGE", "no rows")


@breaks("summaries_come_latest_first", "the summaries was")
class ListsOldestFirst(Store):
    async def summaries(self):
        for summary in reversed([each async for each in super().summaries()]):
            yield summary
