"""Unstored sessions, kept between requests. A session holds a route's connection, and names its prompt cache."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from seamline.llm import Request
from seamline.sessions import Session, Sessions

MOST_IDLE = 16


class _Kept(NamedTuple):
    key: int
    session: Session
    exits: AsyncExitStack


class SessionPool:
    def __init__(self, sessions: Sessions) -> None:
        self.sessions = sessions
        self.idle: list[_Kept] = []  # The one that was last used comes last.

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            while self.idle:
                await self.idle.pop().exits.aclose()

    @asynccontextmanager
    async def lent(self, request: Request) -> AsyncIterator[Session]:
        """One that has served the same model and system prompt, so a conversation keeps its own. Never a busy one."""
        key = hash((request.route, request.model, request.system))
        if kept := next((each for each in reversed(self.idle) if each.key == key), None):
            self.idle.remove(kept)
        else:
            exits = AsyncExitStack()
            kept = _Kept(key, await exits.enter_async_context(self.sessions.open(stored=False)), exits)
            kept.session.secrets.masks_sessions = False  # The caller's tools might write a mask over the real value.
        try:
            yield kept.session
        finally:
            self.idle.append(kept)
            if len(self.idle) > MOST_IDLE:
                await self.idle.pop(0).exits.aclose()
