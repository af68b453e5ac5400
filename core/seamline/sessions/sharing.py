"""Lending an open session to another process, which is how a turn runs on a worker.

The lender keeps the session open, and follows its log. One borrower at a time writes it.
"""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any, Protocol, cast

from seamline.sessions.session import Session
from seamline.sessions.store import Damage, Event, Log, SessionStore, damaged

Note = dict[str, Any]


class LendableLog(Log, Protocol):
    """What `create` and `open` of a shared store give."""

    epoch: int  # It grows with each opening and each taking back. A loan goes by it.

    async def send(self, note: Note) -> None:
        """To whoever borrows it in this epoch, now or later. It may arrive twice."""

    async def take_back(self, patience: float) -> None:
        """Give a live borrower some seconds to close. Then begin a new epoch, in which none can write."""


class BorrowedLog(Log, Protocol):
    """Once it is taken back, or a later attempt has it, writing fails with `SESSION_LOST`."""

    def notes(self) -> AsyncGenerator[Note, None]:
        """All that the lender sends, from the first. It ends only with an error, such as `SESSION_LOST`."""

    async def wait_until_left(self) -> None:
        """Until the lender has closed the session, died, or lent it to another process. It works after `close` too."""

    def abandon(self) -> None:
        """Write nothing more, as if this process had died."""


class SharedStore(SessionStore, Protocol):
    """A store that several machines reach."""

    def read(self, id: str, after: int = 0) -> AsyncIterator[Event | Damage]: ...

    def follow(self, id: str, after: int) -> AsyncGenerator[Event | Damage, None]:
        """Like `read`, and then each event as it is written out, without end."""

    async def borrow(self, id: str, epoch: int, attempt: int) -> BorrowedLog | None:
        """Take over from the lender and from lower attempts, dead or alive. None if it is too late for that."""


class Loan:
    """The lender's side, from `Sessions.lend`. Until it ends, the session refuses to be appended to."""

    def __init__(self, store: SharedStore, session: Session) -> None:
        self._store, self._session = store, session
        self._log = cast(LendableLog, session._log)
        self.epoch = self._log.epoch
        session._is_away = True

    async def events(self) -> AsyncGenerator[Event, None]:
        """What borrowers log. The session's history and its listener have had each one."""
        async with aclosing(self._store.follow(self._session.id, self._session.history.seq)) as events:
            async for event in events:
                yield _absorbed(self._session, event)

    async def send(self, note: Note) -> None:
        await self._log.send(note)

    async def end(self, patience: float = 0) -> list[Event]:
        """Take the session back. Gives the events that it had not seen. After a failure, it may be called again."""
        if self._log.epoch == self.epoch:
            await self._log.take_back(patience)
        events = [event async for event in _catch_up(self._store, self._session)]
        self._session._is_away = False
        return events


class Visit:
    """The borrower's side, from `Sessions.visit`. Its session, with its live resources, may last for several loans."""

    def __init__(self, store: SharedStore, session: Session) -> None:
        self._store, self.session = store, session
        session._is_away = True

    async def borrow(self, epoch: int, attempt: int) -> BorrowedLog | None:
        """Become the writer, and bring the session up to date. None if that loan is over."""
        if not (log := await self._store.borrow(self.session.id, epoch, attempt)):
            return None
        try:
            async for _ in _catch_up(self._store, self.session):
                pass
        except BaseException:
            await log.close()
            raise
        self.session._log, self.session._is_away = log, False
        return log

    async def give_back(self) -> None:
        if not self.session._is_away:
            self.session._is_away = True
            await self.session._log.close()


async def _catch_up(store: SharedStore, session: Session) -> AsyncIterator[Event]:
    async for event in store.read(session.id, session.history.seq):
        yield _absorbed(session, event)


def _absorbed(session: Session, event: Event | Damage) -> Event:
    if isinstance(event, Damage):
        raise damaged(session.id, event)
    session._absorb(event)
    return event
