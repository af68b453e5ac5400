"""Tracks the calls that wait for an MCP server, so that the server's question reaches the session that caused it.

Under the 2026 protocol a question is part of a call's result, and over streamable HTTP it usually comes in the call's
response. Otherwise nothing links the two, and a question is asked only if a single user can have caused it.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from time import monotonic

from seamline.sessions import Session


class Caller:
    """A call in progress."""

    def __init__(self, session: Session, timeout: asyncio.Timeout) -> None:
        self.session = session
        self.ended = asyncio.Future[None]()
        self.is_alone = True  # Whether the server has had no work of another user since this call began.
        self.open_questions = 0
        self._timeout = timeout
        self._seconds_left = 0.0

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Stop the clock of the call's timeout, while a person answers."""
        now = asyncio.get_running_loop().time
        if not self.open_questions:
            self._seconds_left = (self._timeout.when() or 0) - now()
            self._reschedule(None)
        self.open_questions += 1
        try:
            yield
        finally:
            self.open_questions -= 1
            if not self.open_questions:
                self._reschedule(now() + self._seconds_left)

    def _reschedule(self, when: float | None) -> None:
        if not (self.ended.done() or self._timeout.expired()):
            self._timeout.reschedule(when)


current_caller: ContextVar[Caller | None] = ContextVar("current_caller", default=None)


class Callers:
    """The calls on one connection."""

    def __init__(self) -> None:
        self._running: list[Caller] = []
        self._unfinished: dict[str, float] = {}  # By the id of a user's session: until when its work may go on.

    @asynccontextmanager
    async def track(self, session: Session, seconds: float) -> AsyncIterator[Caller]:
        """Run a call. Raises `TimeoutError` after `seconds`, which do not include the waits for a person."""
        user, was_cancelled = session.root.id, False
        async with asyncio.timeout(seconds) as timeout:
            self._running.append(caller := Caller(session, timeout))
            self._unfinished = {id: until for id, until in self._unfinished.items() if until > monotonic()}
            if {*self._unfinished, *(each.session.root.id for each in self._running)} != {user}:
                for each in self._running:
                    each.is_alone = False
            token = current_caller.set(caller)
            try:
                yield caller
            except asyncio.CancelledError:
                was_cancelled = True
                raise
            finally:
                if was_cancelled or caller.open_questions:
                    self._unfinished[user] = monotonic() + seconds
                self._running.remove(caller)
                caller.ended.set_result(None)
                with suppress(ValueError):  # After the event loop closes, the call is closed from another context.
                    current_caller.reset(token)

    def find_cause(self) -> list[Caller]:
        """Return the calls that may have caused a question that has just arrived, or none if another user may have.

        The end of another user's call settles nothing, since a server may end a call and leave its question open.
        """
        return list(self._running) if all(each.is_alone for each in self._running) else []
