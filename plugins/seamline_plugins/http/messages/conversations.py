"""Finds the session of a caller's conversation by a hash of its text, since a caller sends no id."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any, NamedTuple

from seamline import Context, SeamlineError
from seamline.http import HttpError
from seamline.sessions import Event, Session

MAX_REMEMBERED = 10_000

OnEvent = Callable[[Event], None]


class Position(NamedTuple):
    """Where a caller's conversation stands in a stored session."""

    session_id: str
    turn: int


class Conversations:
    def __init__(self, ctx: Context, max_running: int) -> None:
        self.ctx = ctx
        self.max_running = max_running
        self.running: dict[asyncio.Task[Any], set[bytes]] = {}  # The keys of each request that has a session open.
        self.positions = OrderedDict[bytes, Position | None]()  # None if several sessions have that conversation.

    def remember(self, key: bytes, session: Session) -> None:
        self.positions[key] = None if key in self.positions else Position(session.id, session.history.turn)
        if len(self.positions) > MAX_REMEMBERED:
            self.positions.popitem(last=False)

    @asynccontextmanager
    async def open(self, keys: Sequence[bytes], on_event: OnEvent) -> AsyncIterator[Session]:
        """Open the session of the first key that has one, or else a new session. A key is used only once."""
        # A caller that has timed out asks again at once. In a new session, the model would repeat its calls.
        if stopping := [task for task, its in self.running.items() if task.cancelling() and its.intersection(keys)]:
            await asyncio.wait(stopping)
        if len(self.running) >= self.max_running:
            message = f"{len(self.running):,} turns are running. Wait, or raise {self.ctx.id}.max_running."
            raise HttpError(429, "SESSION_BUSY", message, headers={"retry-after": "5"})
        task = asyncio.current_task()
        assert task
        self.running[task] = set(keys)
        try:
            async with AsyncExitStack() as stack:
                found = [self.positions.pop(key) for key in keys if self.positions.get(key)]
                session = await self._resume(found[0], on_event, stack) if found and found[0] else None
                yield session or await stack.enter_async_context(self._open(None, on_event))
        finally:
            del self.running[task]

    async def _resume(self, position: Position, on_event: OnEvent, stack: AsyncExitStack) -> Session | None:
        """Return None if the session is gone, or if someone has it open or has added a turn that the caller lacks."""
        try:
            async with AsyncExitStack() as own:
                session = await own.enter_async_context(self._open(position.session_id, on_event))
                if session.history.turn != position.turn:
                    return None
                stack.push_async_exit(own.pop_all())
                return session
        except SeamlineError as error:
            if error.code not in ("NO_SESSION", "SESSION_BUSY"):
                raise
            return None

    def _open(self, id: str | None, on_event: OnEvent) -> AbstractAsyncContextManager[Session]:
        return self.ctx.sessions.open(resume=id, cwd=self.ctx.cwd, on_event=on_event)
