"""One session as the server has it: held open for turns, or only looked at."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import asdict
from typing import Any

from seamline import Context, SeamlineError
from seamline._util import logger
from seamline._util.events import EventType
from seamline.dialogue import Dialogue
from seamline.http import HttpError
from seamline.llm import Thinking
from seamline.sessions import Event, History, Session
from seamline.text import to_json

MOST_WAITING = 4096  # Events kept for a client that is not reading.
BATCH_BYTES = 64 << 10
PING_SECONDS = 15

Choices = dict[str, tuple[str | None, Thinking | None]]  # By session. They outlast its closing.

_CHANGING_THE_STATUS = (
    EventType.ASSISTANT_MESSAGE,
    EventType.HISTORY_REPLACE,
    EventType.USAGE_EXTRA,
    EventType.TOOL_RESULT,
)
KEPT_FOR_LOOKING = 5  # Seconds. A page asks for several things in a row.


class Channel:
    dialogue: Dialogue

    def __init__(self, ctx: Context, id: str, choices: Choices) -> None:
        self.ctx = ctx
        self.id = id
        self.readers: set[Reader] = set()
        self.is_held = False
        self.used_at = time.monotonic()
        self._choices = choices
        self._is_loaded = False
        self._exits = AsyncExitStack()
        self._changing = asyncio.Lock()

    @property
    def is_in_use(self) -> bool:
        return bool(self.readers) or self._changing.locked() or (self.is_held and self.dialogue.is_busy)

    @property
    def seq(self) -> int:
        return self.dialogue.session.history.seq

    def touch(self) -> None:
        self.used_at = time.monotonic()

    def state(self) -> dict[str, Any]:
        dialogue = self.dialogue
        return {
            "id": self.id,
            "cwd": dialogue.session.cwd,
            "seq": self.seq,
            "is_open": self.is_held,
            "is_busy": dialogue.is_busy,
            "queue": [{"id": id, "text": text} for id, text in dialogue.queue.items()],
            "questions": list(map(asdict, dialogue.questions.values())),
            "failure": dialogue.failure and dialogue.failure._asdict(),
            **dialogue.status()._asdict(),
        }

    async def look(self, *, again: bool = False) -> None:
        async with self._changing:
            if not self.is_held and (again or not self._is_loaded):
                history = History()
                async for _ in self.ctx.sessions.read(self.id, history):
                    pass
                await self._stand_in(history)

    async def hold(self, *, fork: str | None = None) -> None:
        """With no id, this makes the session."""
        async with self._changing:
            if not self.is_held:
                opening = self.ctx.sessions.open(
                    resume=self.id or None, fork=fork, cwd=self.ctx.cwd, on_event=self._on_event
                )
                session = await self._exits.enter_async_context(opening)
                self.id, self.is_held = session.id, True
                self._take_up(session)
                await session.flush()

    async def release(self) -> None:
        """Cancel any turn, and close the session. Its readers stay."""
        async with self._changing:
            if self.is_held:
                await self.dialogue.stop()
                self.is_held = False
                await self._stand_in(self.dialogue.session.history)
                await self._exits.aclose()

    async def _stand_in(self, history: History) -> None:
        """A session with no log of its own answers for the model, the context and the cost."""
        async with self.ctx.sessions.open(stored=False) as blank:
            blank.history = history
            self._take_up(blank)

    def _take_up(self, session: Session) -> None:
        self.dialogue = Dialogue(self.ctx, session, self._on_change)
        if self.id in self._choices:
            self.dialogue.model, self.dialogue.thinking = self._choices[self.id]
        self._is_loaded = True
        self._on_change()

    def _on_event(self, event: Event) -> None:
        if self.readers:
            frame = frame_of(event)
            for reader in self.readers:
                reader.add(event.seq, frame)
            if event.type in _CHANGING_THE_STATUS:
                self._on_change()

    def _on_change(self) -> None:
        self.touch()
        if self.dialogue.model or self.dialogue.thinking or self.id in self._choices:
            self._choices[self.id] = self.dialogue.model, self.dialogue.thinking
        for reader in self.readers:
            reader.note_change()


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


class Hub:
    def __init__(self, ctx: Context, idle: float, max_open: int) -> None:
        self.ctx = ctx
        self.idle = idle
        self.max_open = max_open
        self.channels: dict[str, Channel] = {}
        self.choices: Choices = {}

    async def create(self, fork: str | None) -> Channel:
        await self._make_room()
        if fork is not None:
            await self.flush(fork)
        channel = Channel(self.ctx, "", self.choices)
        await channel.hold(fork=fork)
        self.channels[channel.id] = channel
        if fork in self.choices:
            channel.dialogue.model, channel.dialogue.thinking = self.choices[channel.id] = self.choices[fork]
        return channel

    async def look_at(self, id: str) -> Channel:
        """Without opening the session for writing, so that it stays free for another process."""
        channel = self.channels.setdefault(id, Channel(self.ctx, id, self.choices))
        channel.touch()
        await channel.look()
        return channel

    async def held(self, id: str) -> Channel:
        if not (channel := await self.look_at(id)).is_held:
            await self._make_room()
            await channel.hold()
        return channel

    async def flush(self, id: str) -> None:
        """So that its log has all that has happened."""
        if (channel := self.channels.get(id)) and channel.is_held:
            await channel.dialogue.session.flush()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        sweeping = asyncio.create_task(self._sweep())
        yield
        sweeping.cancel()
        await asyncio.gather(sweeping, *map(Channel.release, self.channels.values()), return_exceptions=True)

    async def _make_room(self) -> None:
        if len(held := [channel for channel in self.channels.values() if channel.is_held]) < self.max_open:
            return
        if not (resting := [channel for channel in held if not channel.dialogue.is_busy]):
            message = f"{self.max_open:,} sessions are in a turn. Wait, or raise {self.ctx.id}.max_open."
            raise HttpError(429, "SESSION_BUSY", message, headers={"retry-after": "5"})
        await min(resting, key=lambda channel: channel.used_at).release()

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(min(self.idle, KEPT_FOR_LOOKING))
            for channel in list(self.channels.values()):
                if channel.is_held and self._is_left(channel, self.idle):
                    try:
                        await asyncio.shield(channel.release())
                    except SeamlineError as error:
                        logger.warning("The session %s closed badly. %s", channel.id, error)
                if not channel.is_held and self._is_left(channel, KEPT_FOR_LOOKING):
                    del self.channels[channel.id]

    def _is_left(self, channel: Channel, seconds: float) -> bool:
        return not channel.is_in_use and time.monotonic() - channel.used_at > seconds
