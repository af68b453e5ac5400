"""Lends an open session to another process, so that a worker can run a turn.

The lender keeps the session open, and follows its log. One borrower at a time writes the log.
"""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any, Protocol, cast

from seamline.sessions.session import Session
from seamline.sessions.store import Damage, Event, Log, SessionStore, damage_error

Note = dict[str, Any]


class LendableLog(Log, Protocol):
    """The log that a shared store returns from `create` and `open`."""

    epoch: int  # Identifies a loan. It grows each time that the log is opened or taken back.

    async def send(self, note: Note) -> None:
        """Send a note to this epoch's borrowers, including later ones. A note may arrive twice."""

    async def take_back(self, patience: float) -> None:
        """Wait up to `patience` seconds for a live borrower to close. Then start a new epoch, which ends the loan."""


class BorrowedLog(Log, Protocol):
    """A borrower's log. After `take_back`, or once a later attempt borrows the log, writing raises `SESSION_LOST`."""

    def notes(self) -> AsyncGenerator[Note, None]:
        """Yield all the notes of the lender, past and future. Only an error, such as `SESSION_LOST`, ends this."""

    async def wait_until_left(self) -> None:
        """Wait until the lender closes the session, dies, or lends it elsewhere. This also works after `close`."""

    def abandon(self) -> None:
        """Write nothing more, as if this process had died."""


class SharedStore(SessionStore, Protocol):
    """A store that several machines can use at once."""

    def read(self, id: str, after: int = 0) -> AsyncIterator[Event | Damage]: ...

    def follow(self, id: str, after: int) -> AsyncGenerator[Event | Damage, None]:
        """Yield the events after the seq `after`, and then each new event as it is stored, forever."""

    async def borrow(self, id: str, epoch: int, attempt: int) -> BorrowedLog | None:
        """Take over from the lender and all lower attempts. Return None if a later epoch or attempt has begun."""


class Loan:
    """The lender's side of a loan, from `Sessions.lend`. Until the loan ends, `session.append` is refused."""

    def __init__(self, store: SharedStore, session: Session) -> None:
        self._store, self._session = store, session
        self._log = cast(LendableLog, session._log)
        self.epoch = self._log.epoch
        session._is_lent = True

    async def events(self) -> AsyncGenerator[Event, None]:
        """Yield the events that borrowers log, after passing each to the session's history and listener."""
        async with aclosing(self._store.follow(self._session.id, self._session.history.seq)) as events:
            async for event in events:
                yield _apply(self._session, event)

    async def send(self, note: Note) -> None:
        await self._log.send(note)

    async def end(self, patience: float = 0) -> list[Event]:
        """Take the session back, and return the events that `events` has not yielded. It is safe to retry this."""
        if self._log.epoch == self.epoch:
            await self._log.take_back(patience)
        events = [event async for event in _catch_up(self._store, self._session)]
        self._session._is_lent = False
        return events


class Visit:
    """The borrower's side of a loan, from `Sessions.visit`. Its session and resources can outlast several loans."""

    def __init__(self, store: SharedStore, session: Session) -> None:
        self._store, self.session = store, session
        session._is_lent = True

    async def borrow(self, epoch: int, attempt: int) -> BorrowedLog | None:
        """Become the writer, and bring the session up to date. Return None if the loan has ended."""
        if not (log := await self._store.borrow(self.session.id, epoch, attempt)):
            return None
        try:
            async for _ in _catch_up(self._store, self.session):
                pass
        except BaseException:
            await log.close()
            raise
        self.session._log, self.session._is_lent = log, False
        return log

    async def give_back(self) -> None:
        """Stop writing the session. Its resources stay open."""
        if not self.session._is_lent:
            self.session._is_lent = True
            await self.session._log.close()


async def _catch_up(store: SharedStore, session: Session) -> AsyncIterator[Event]:
    async for event in store.read(session.id, session.history.seq):
        yield _apply(session, event)


def _apply(session: Session, event: Event | Damage) -> Event:
    if isinstance(event, Damage):
        raise damage_error(session.id, event)
    session._apply_remote(event)
    return event
