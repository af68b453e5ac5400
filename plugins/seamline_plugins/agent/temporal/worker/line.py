"""The worker's end of a loan. It asks by logging an event, and the caller answers with a note."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from seamline import SeamlineError
from seamline.sessions import BorrowedLog, Session
from seamline_plugins.agent.temporal.order import VALIDATION
from seamline_plugins.agent.temporal.race import first_of


class Line:
    def __init__(
        self, session: Session, log: BorrowedLog, leave: Callable[[str], None], draining: asyncio.Event
    ) -> None:
        self.session, self.leave, self.draining = session, leave, draining
        self.queue: dict[int, str] = {}  # What the user has typed during the turn.
        self.callers_tools: list[str] = []
        self._log = log
        self._replies: defaultdict[int, asyncio.Future[Any]] = defaultdict(asyncio.Future)
        self._is_caller_gone = False
        session.memo(Line, list[Line])[:] = [self]  # In place of that of the last loan.

    @staticmethod
    def of(session: Session) -> Line | None:
        """The latest of this session, or of the one whose subagent it is."""
        return next(iter(session.root.memo(Line, list[Line])), None)

    async def listen(self, on_cancel: Callable[[], None]) -> None:
        try:
            async with aclosing(self._log.notes()) as notes:
                async for note in notes:
                    match note:
                        case {"cancel": True}:
                            on_cancel()
                        case {"reply_to": seq, "value": value} if not self._replies[seq].done():
                            self._replies[seq].set_result(value)
                        case {"queued": added, "withdrawn": withdrawn}:
                            self.queue = {id: text for id, text in [*self.queue.items(), *added] if id not in withdrawn}
        except SeamlineError as error:
            self.leave("it was taken over" if error.code == "SESSION_LOST" else error.message.rstrip("."))

    async def validate(self, answer: str) -> str | None:
        """The validator is code of the caller's program, so the caller runs it."""
        if (reply := await self.reply_to(self.session.append(VALIDATION, {"text": answer}).seq)) is None:
            raise SeamlineError("BAD_OUTPUT", "the caller has gone, so the answer was not validated. Ask again.")
        fault: str | None = reply["fault"]
        return fault

    async def reply_to(self, seq: int) -> Any:
        """None if the caller has gone."""

        async def reply() -> Any:
            return await self._replies[seq]

        async def departure() -> None:
            await self._log.wait_until_left()
            self._is_caller_gone = True

        await self.session.flush()
        return None if self._is_caller_gone else await first_of(reply(), departure())
