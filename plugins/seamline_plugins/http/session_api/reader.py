"""One client's place in a session's events. The session never waits for it: what it misses is read from the log."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING

from seamline import SeamlineError
from seamline.sessions import Event
from seamline.text import to_json

if TYPE_CHECKING:
    from seamline_plugins.http.session_api.channel import Channel

MOST_WAITING = 4096  # Events kept for a client that is not reading.
BATCH_BYTES = 64 << 10
PING_SECONDS = 15


def frame_of(event: Event) -> bytes:
    return b"id: %d\ndata: %s\n" % (event.seq, event.as_line())


class Reader:
    def __init__(self, channel: Channel, after: int) -> None:
        self._channel = channel
        self._sent = after
        self._waiting = deque[tuple[int, bytes]](maxlen=MOST_WAITING)
        self._has_changed = True
        self._woken = asyncio.Event()

    def add(self, seq: int, frame: bytes) -> None:
        self._waiting.append((seq, frame))
        self._woken.set()

    def note_change(self) -> None:
        self._has_changed = True
        self._woken.set()

    async def frames(self) -> AsyncGenerator[bytes, None]:
        channel = self._channel
        channel.readers.add(self)
        try:
            while True:
                self._woken.clear()
                if self._is_behind():
                    async with aclosing(self._from_the_log()) as batches:
                        async for batch in batches:
                            yield batch
                    continue
                if news := self._news():
                    # Were the server killed first, these numbers would be given again, to other events.
                    await channel.dialogue.session.flush()
                    yield news
                try:
                    async with asyncio.timeout(PING_SECONDS):
                        await self._woken.wait()
                except TimeoutError:
                    yield b": ping\n\n"
        except SeamlineError as error:
            yield b"event: failure\ndata: %s\n\n" % to_json({"code": error.code, "message": error.message})
        finally:
            channel.readers.discard(self)
            channel.touch()

    def _is_behind(self) -> bool:
        return self._sent + 1 < (self._waiting[0][0] if self._waiting else self._channel.seq + 1)

    def _news(self) -> bytes:
        frames = []
        while self._waiting and self._waiting[0][0] <= self._sent + 1:
            seq, frame = self._waiting.popleft()
            if seq > self._sent:
                frames.append(frame)
                self._sent = seq
        if self._waiting:  # Another process has written in between.
            self._woken.set()
        if self._has_changed:
            self._has_changed = False
            frames.append(b"event: state\ndata: %s\n\n" % to_json(self._channel.state()))
        return b"".join(frames)

    async def _from_the_log(self) -> AsyncGenerator[bytes, None]:
        channel, start, batch = self._channel, self._sent, bytearray()
        await channel.dialogue.session.flush()
        async with aclosing(channel.ctx.sessions.read(channel.id)) as events:
            async for event in events:
                if event.seq > self._sent:
                    batch += frame_of(event)
                    self._sent = event.seq
                if len(batch) > BATCH_BYTES:
                    yield bytes(batch)
                    batch.clear()
        if self._sent == start:
            raise SeamlineError("SESSION_DAMAGED", f"the log of {channel.id} has lost its events after {start}.")
        yield bytes(batch)
