"""Unstored sessions that are reused between requests, since a session holds a connection and names a prompt cache."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from seamline.llm import Request
from seamline.sessions import Session, Sessions

MAX_IDLE = 16


class _Entry(NamedTuple):
    key: int
    session: Session
    exits: AsyncExitStack


class SessionPool:
    def __init__(self, sessions: Sessions) -> None:
        self.sessions = sessions
        self.idle: list[_Entry] = []  # The most recently used comes last.

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            while self.idle:
                await self.idle.pop().exits.aclose()

    @asynccontextmanager
    async def borrow(self, request: Request) -> AsyncIterator[Session]:
        """Lend a session that is not in use. Prefer the same model and system prompt, which keeps the prompt cache."""
        key = hash((request.route, request.model, request.system))
        if entry := next((each for each in reversed(self.idle) if each.key == key), None):
            self.idle.remove(entry)
        else:
            exits = AsyncExitStack()
            entry = _Entry(key, await exits.enter_async_context(self.sessions.open(stored=False)), exits)
            entry.session.secrets.masks_sessions = False  # The caller's tools could write a mask over a real value.
        try:
            yield entry.session
        finally:
            self.idle.append(entry)
            if len(self.idle) > MAX_IDLE:
                await self.idle.pop(0).exits.aclose()
