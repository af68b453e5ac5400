"""Tracks the calls that wait for an MCP server, so that the server's question reaches the session that caused it.

Under the 2026 protocol a question is part of a call's result, and over streamable HTTP it usually comes in the call's
response. Otherwise nothing links the two, and a question is asked only once a single user can have caused it.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from time import monotonic

from seamline.sessions import Session

DOUBT_SECONDS = 5  # How long a question waits for the calls of other sessions to end.


class Caller:
    """A call in progress."""

    def __init__(self, session: Session, timeout: asyncio.Timeout) -> None:
        self.session = session
        self.ended = asyncio.Future[None]()
        self.was_abandoned = False  # It was cancelled or timed out, so the server may still be working on it.
        self.questions = 0  # How many of its questions wait for the user.
        self._timeout = timeout
        self._pauses = 0
        self._seconds_left = 0.0

    @contextmanager
    def paused(self, is_asking: bool) -> Iterator[None]:
        """Stop the clock of the call's timeout."""
        now = asyncio.get_running_loop().time
        if not self._pauses:
            self._seconds_left = (self._timeout.when() or 0) - now()
            self._reschedule(None)
        self._pauses += 1
        self.questions += is_asking
        try:
            yield
        finally:
            self._pauses -= 1
            self.questions -= is_asking
            if not self._pauses:
                self._reschedule(now() + self._seconds_left)

    def _reschedule(self, when: float | None) -> None:
        if not (self.ended.done() or self._timeout.expired()):
            self._timeout.reschedule(when)


current_caller: ContextVar[Caller | None] = ContextVar("current_caller", default=None)


class Callers:
    """The calls on one connection."""

    def __init__(self) -> None:
        self.running: list[Caller] = []
        self._abandoned: dict[str, float] = {}  # By the id of the user's session: until when its call may still run.
        self._deciding = asyncio.Lock()

    @asynccontextmanager
    async def track(self, session: Session, seconds: float) -> AsyncIterator[Caller]:
        """Run a call. Raises `TimeoutError` after `seconds`, which do not include the waits for a person."""
        async with asyncio.timeout(seconds) as timeout:
            self.running.append(caller := Caller(session, timeout))
            token = current_caller.set(caller)
            try:
                yield caller
            except asyncio.CancelledError:
                caller.was_abandoned = True
                if not caller.questions:  # Otherwise the server learns that its question was cancelled.
                    self._abandoned[session.root.id] = monotonic() + seconds
                raise
            finally:
                self.running.remove(caller)
                caller.ended.set_result(None)
                with suppress(ValueError):  # After the event loop closes, the call is closed from another context.
                    current_caller.reset(token)

    async def find_cause(self) -> list[Caller]:
        """Return the calls that may have caused a question that has just arrived, or none if they have several users.

        A call that gets its result was not waiting for the answer, so waiting can settle the doubt.
        """
        suspects = list(self.running)
        self._abandoned = {id: until for id, until in self._abandoned.items() if until > monotonic()}
        absent = set(self._abandoned)
        with all_paused(suspects):
            async with self._deciding:  # If two sessions are asked at once, giving up one question frees the other.
                while True:
                    running = [each for each in suspects if not each.ended.done()]
                    absent |= {each.session.root.id for each in suspects if each.was_abandoned}
                    present = {each.session.root.id for each in running}
                    if len(absent | present) <= 1:
                        return running
                    if len(absent) > 1 or absent - present:  # No wait can settle this.
                        return []
                    endings = [each.ended for each in running]
                    ended, _ = await asyncio.wait(endings, timeout=DOUBT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                    if not (ended or any(each.questions for each in running)):
                        return []


@contextmanager
def all_paused(callers: Sequence[Caller], *, is_asking: bool = False) -> Iterator[None]:
    with ExitStack() as stack:
        for caller in callers:
            stack.enter_context(caller.paused(is_asking))
        yield
