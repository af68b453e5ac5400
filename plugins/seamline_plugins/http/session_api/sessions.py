"""The sessions that the server's clients use, and each client's stream of events."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import asdict
from typing import Any

from seamline import Context, SeamlineError
from seamline._util import event_types, logger
from seamline.dialogue import Dialogue
from seamline.http import HttpError
from seamline.llm import Thinking
from seamline.sessions import Event, History, Session
from seamline.text import to_json

MAX_BUFFERED_EVENTS = 4096  # For each client that is not reading.
BATCH_BYTES = 64 << 10
PING_SECONDS = 15

ModelChoices = dict[str, tuple[str | None, Thinking | None]]  # By session id. A choice outlasts the session's closing.

_STATUS_EVENTS = (
    event_types.ASSISTANT_MESSAGE,
    event_types.HISTORY_REPLACE,
    event_types.USAGE_EXTRA,
    event_types.TOOL_RESULT,
)
VIEW_CACHE_SECONDS = 5  # The web app asks for several things in a row.


class ServedSession:
    """A session that is open for turns, or else loaded read-only from its log."""

    dialogue: Dialogue

    def __init__(self, ctx: Context, id: str, choices: ModelChoices) -> None:
        self.ctx = ctx
        self.id = id
        self.subscribers: set[Subscriber] = set()
        self.is_open = False
        self.used_at = time.monotonic()
        self._choices = choices
        self._is_loaded = False
        self._exits = AsyncExitStack()
        self._lock = asyncio.Lock()

    @property
    def seq(self) -> int:
        return self.dialogue.session.history.seq

    def touch(self) -> None:
        self.used_at = time.monotonic()

    def is_unused_for(self, seconds: float) -> bool:
        is_in_use = self.subscribers or self._lock.locked() or (self.is_open and self.dialogue.is_busy)
        return not is_in_use and time.monotonic() - self.used_at > seconds

    def state(self) -> dict[str, Any]:
        dialogue = self.dialogue
        return {
            "id": self.id,
            "cwd": dialogue.session.cwd,
            "seq": self.seq,
            "is_open": self.is_open,
            "is_busy": dialogue.is_busy,
            "queue": [{"id": id, "text": text} for id, text in dialogue.queue.items()],
            "questions": list(map(asdict, dialogue.questions.values())),
            "failure": dialogue.failure and dialogue.failure._asdict(),
            **dialogue.status()._asdict(),
        }

    async def load(self, *, refresh: bool = False) -> None:
        """Load the session read-only from its log, unless the session is open."""
        async with self._lock:
            if not self.is_open and (refresh or not self._is_loaded):
                history = History()
                async for _ in self.ctx.sessions.read(self.id, history):
                    pass
                await self._attach_read_only(history)

    async def acquire(self, *, fork: str | None = None) -> None:
        """Open the session for writing. If the id is empty, create the session."""
        async with self._lock:
            if not self.is_open:
                opening = self.ctx.sessions.open(
                    resume=self.id or None, fork=fork, cwd=self.ctx.cwd, on_event=self._on_event
                )
                session = await self._exits.enter_async_context(opening)
                self.id, self.is_open = session.id, True
                self._attach(session)
                await session.flush()

    async def release(self) -> None:
        """Cancel any turn, and close the session. Its subscribers stay connected."""
        async with self._lock:
            if self.is_open:
                await self.dialogue.stop()
                self.is_open = False
                await self._attach_read_only(self.dialogue.session.history)
                await self._exits.aclose()

    async def _attach_read_only(self, history: History) -> None:
        """Put `history` in an unstored session, which can then report the model, the context and the cost."""
        async with self.ctx.sessions.open(stored=False) as scratch:
            scratch.history = history
            self._attach(scratch)

    def _attach(self, session: Session) -> None:
        self.dialogue = Dialogue(self.ctx, session, self._on_change)
        if self.id in self._choices:
            self.dialogue.model, self.dialogue.thinking = self._choices[self.id]
        self._is_loaded = True
        self._on_change()

    def _on_event(self, event: Event) -> None:
        if self.subscribers:
            frame = _sse_frame(event)
            for subscriber in self.subscribers:
                subscriber.add(event.seq, frame)
            if event.type in _STATUS_EVENTS:
                self._on_change()

    def _on_change(self) -> None:
        self.touch()
        if self.dialogue.model or self.dialogue.thinking or self.id in self._choices:
            self._choices[self.id] = self.dialogue.model, self.dialogue.thinking
        for subscriber in self.subscribers:
            subscriber.mark_state_changed()


def _sse_frame(event: Event) -> bytes:
    return b"id: %d\ndata: %s\n" % (event.seq, event.as_line())


class Subscriber:
    """One client's position in a session's events. The session never waits: missed events are read from the log."""

    def __init__(self, served: ServedSession, after: int) -> None:
        self._served = served
        self._last_sent = after
        self._buffer = deque[tuple[int, bytes]](maxlen=MAX_BUFFERED_EVENTS)
        self._has_changed = True
        self._wakeup = asyncio.Event()

    def add(self, seq: int, frame: bytes) -> None:
        self._buffer.append((seq, frame))
        self._wakeup.set()

    def mark_state_changed(self) -> None:
        self._has_changed = True
        self._wakeup.set()

    async def frames(self) -> AsyncGenerator[bytes, None]:
        served = self._served
        served.subscribers.add(self)
        try:
            while True:
                self._wakeup.clear()
                if self._is_behind():
                    async with aclosing(self._read_from_log()) as batches:
                        async for batch in batches:
                            yield batch
                    continue
                if frames := self._take_frames():
                    # Store the events first. After a crash, their numbers would otherwise go to other events.
                    await served.dialogue.session.flush()
                    yield frames
                try:
                    async with asyncio.timeout(PING_SECONDS):
                        await self._wakeup.wait()
                except TimeoutError:
                    yield b": ping\n\n"
        except SeamlineError as error:
            yield b"event: failure\ndata: %s\n\n" % to_json({"code": error.code, "message": error.message})
        finally:
            served.subscribers.discard(self)
            served.touch()

    def _is_behind(self) -> bool:
        return self._last_sent + 1 < (self._buffer[0][0] if self._buffer else self._served.seq + 1)

    def _take_frames(self) -> bytes:
        frames = []
        while self._buffer and self._buffer[0][0] <= self._last_sent + 1:
            seq, frame = self._buffer.popleft()
            if seq > self._last_sent:
                frames.append(frame)
                self._last_sent = seq
        if self._buffer:  # There is a gap, because another process wrote to the log.
            self._wakeup.set()
        if self._has_changed:
            self._has_changed = False
            frames.append(b"event: state\ndata: %s\n\n" % to_json(self._served.state()))
        return b"".join(frames)

    async def _read_from_log(self) -> AsyncGenerator[bytes, None]:
        served, start, batch = self._served, self._last_sent, bytearray()
        await served.dialogue.session.flush()
        async with aclosing(served.ctx.sessions.read(served.id)) as events:
            async for event in events:
                if event.seq > self._last_sent:
                    batch += _sse_frame(event)
                    self._last_sent = event.seq
                if len(batch) > BATCH_BYTES:
                    yield bytes(batch)
                    batch.clear()
        if self._last_sent == start:
            raise SeamlineError("SESSION_DAMAGED", f"the log of {served.id} has lost its events after {start}.")
        yield bytes(batch)


class OpenSessions:
    """The sessions that clients are using. A session that stays idle is closed."""

    def __init__(self, ctx: Context, idle: float, max_open: int) -> None:
        self.ctx = ctx
        self.idle = idle
        self.max_open = max_open
        self.by_id: dict[str, ServedSession] = {}
        self.choices: ModelChoices = {}

    async def create(self, fork: str | None) -> ServedSession:
        await self._make_room()
        if fork is not None:
            await self.flush(fork)
        served = ServedSession(self.ctx, "", self.choices)
        await served.acquire(fork=fork)
        self.by_id[served.id] = served
        if fork in self.choices:
            served.dialogue.model, served.dialogue.thinking = self.choices[served.id] = self.choices[fork]
        return served

    async def view(self, id: str) -> ServedSession:
        """Return the session without opening it for writing, so that another process can still open it."""
        served = self.by_id.setdefault(id, ServedSession(self.ctx, id, self.choices))
        served.touch()
        await served.load()
        return served

    async def open(self, id: str) -> ServedSession:
        if not (served := await self.view(id)).is_open:
            await self._make_room()
            await served.acquire()
        return served

    async def flush(self, id: str) -> None:
        """Write the session's pending events to its log, if the session is open."""
        if (served := self.by_id.get(id)) and served.is_open:
            await served.dialogue.session.flush()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        closer = asyncio.create_task(self._close_idle())
        yield
        closer.cancel()
        await asyncio.gather(closer, *map(ServedSession.release, self.by_id.values()), return_exceptions=True)

    async def _make_room(self) -> None:
        if len(opened := [served for served in self.by_id.values() if served.is_open]) < self.max_open:
            return
        if not (idle := [served for served in opened if not served.dialogue.is_busy]):
            message = f"{self.max_open:,} sessions are in a turn. Wait, or raise {self.ctx.id}.max_open."
            raise HttpError(429, "SESSION_BUSY", message, headers={"retry-after": "5"})
        await min(idle, key=lambda served: served.used_at).release()

    async def _close_idle(self) -> None:
        while True:
            await asyncio.sleep(min(self.idle, VIEW_CACHE_SECONDS))
            for served in list(self.by_id.values()):
                if served.is_open and served.is_unused_for(self.idle):
                    try:
                        await asyncio.shield(served.release())
                    except SeamlineError as error:
                        logger.warning("The session %s failed to close. %s", served.id, error)
                if not served.is_open and served.is_unused_for(VIEW_CACHE_SECONDS):
                    del self.by_id[served.id]
