"""The sessions that a worker has. One stays between its turns, with its jobs and terminals, until its caller leaves."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field

from seamline import SeamlineError
from seamline.sessions import BorrowedLog, Sessions, Visit


@dataclass(eq=False)
class Guest:
    visit: Visit
    exits: AsyncExitStack
    is_settled: bool = False  # Its files were found to be right, in an earlier turn.
    stay: asyncio.Task[None] | None = field(default=None, repr=False)

    async def close(self) -> None:
        try:
            await self.exits.aclose()
        except Exception:  # Such as a last hook's, which can log nothing now.
            logging.getLogger("seamline").debug("%s closed badly", self.visit.session.id, exc_info=True)


class Guests:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._staying: dict[str, Guest] = {}
        self._stays: set[asyncio.Task[None]] = set()

    async def receive(self, id: str, may_have_stayed: bool) -> Guest:
        """Whoever receives it has it stay, or closes it."""
        if guest := self._staying.pop(id, None):
            assert guest.stay
            guest.stay.cancel()
            if may_have_stayed:
                return guest
            await guest.close()
        exits = AsyncExitStack()
        return Guest(await exits.enter_async_context(self._sessions.visit(id)), exits)

    def have_stay(self, guest: Guest, log: BorrowedLog) -> None:
        guest.stay = asyncio.create_task(self._stay(guest, log))
        self._staying[guest.visit.session.id] = guest
        self._stays.add(guest.stay)
        guest.stay.add_done_callback(self._stays.discard)

    async def close(self) -> None:
        guests, self._staying = list(self._staying.values()), {}
        for guest in guests:
            assert guest.stay
            guest.stay.cancel()
        await asyncio.gather(*self._stays, *map(Guest.close, guests), return_exceptions=True)

    async def _stay(self, guest: Guest, log: BorrowedLog) -> None:
        with suppress(SeamlineError):
            await log.wait_for_lender_to_leave()
        if self._staying.get(id := guest.visit.session.id) is guest:
            del self._staying[id]
        await guest.close()
