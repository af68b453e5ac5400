"""The sessions that a worker has. One stays between its turns, with its jobs and terminals, until it is left."""

import asyncio
from contextlib import AsyncExitStack, suppress

from seamline import SeamlineError
from seamline._util import logger
from seamline.sessions import BorrowedLog, Sessions, Visit


class Guest:
    stay: asyncio.Task[None]

    def __init__(self, visit: Visit, log: BorrowedLog, exits: AsyncExitStack) -> None:
        self.visit = visit
        self.log = log  # Of its latest loan.
        self.is_settled = False  # Whether its files were found to be right.
        self.changing = asyncio.Lock()
        self._exits = exits

    async def close(self) -> None:
        try:
            await self._exits.aclose()
        except Exception:  # Such as a last hook's, which can log nothing now.
            logger.debug("%s closed badly", self.visit.session.id, exc_info=True)


class Guests:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._staying: dict[str, Guest] = {}
        self._stays: set[asyncio.Task[None]] = set()

    async def receive(self, id: str, epoch: int, attempt: int) -> Guest | None:
        """None if that loan is over, which disturbs no stay. Whoever receives one must keep it, or close it."""
        if guest := self._staying.get(id):
            async with guest.changing:
                if self._staying.get(id) is guest:
                    if not (log := await guest.visit.borrow(epoch, attempt)):
                        return None
                    self._end_stay(guest)
                    guest.log = log
                    return guest
        async with AsyncExitStack() as exits:
            visit = await exits.enter_async_context(self._sessions.visit(id))
            if not (log := await visit.borrow(epoch, attempt)):
                return None
            return Guest(visit, log, exits.pop_all())

    def keep(self, guest: Guest) -> None:
        guest.stay = asyncio.create_task(self._stay(guest))
        self._staying[guest.visit.session.id] = guest
        self._stays.add(guest.stay)
        guest.stay.add_done_callback(self._stays.discard)

    async def close(self) -> None:
        guests = list(self._staying.values())
        for guest in guests:
            self._end_stay(guest)
        await asyncio.gather(*self._stays, *map(Guest.close, guests), return_exceptions=True)

    def _end_stay(self, guest: Guest) -> None:
        self._staying.pop(guest.visit.session.id, None)
        guest.stay.cancel()

    async def _stay(self, guest: Guest) -> None:
        with suppress(SeamlineError):
            await guest.log.wait_until_left()
        async with guest.changing:
            if self._staying.get(id := guest.visit.session.id) is guest:
                del self._staying[id]
        await guest.close()
