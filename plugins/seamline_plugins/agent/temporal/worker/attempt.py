"""One worker's try at one ticket. It ends the work, or leaves it just as a death would, for the next to go on with."""

from __future__ import annotations

import asyncio
import logging
from typing import TYPE_CHECKING, Any

from seamline import Context, SeamlineError
from seamline.agent import Turn
from seamline.sessions import BorrowedLog, Session
from seamline.slash import Prompt, Typed
from seamline_plugins.agent.temporal.order import ARRIVAL, COMMAND, COMMAND_END
from seamline_plugins.agent.temporal.worker.arrival import Arrival
from seamline_plugins.agent.temporal.worker.guests import Guest, Guests
from seamline_plugins.agent.temporal.worker.line import Line
from seamline_plugins.agent.temporal.workflow import Ticket

if TYPE_CHECKING:
    from seamline_plugins.agent.temporal.worker import Config

_log = logging.getLogger("seamline")


class Attempt:
    def __init__(self, ctx: Context, config: Config, worker: str, ticket: Ticket, number: int) -> None:
        self.is_last_step = False  # Set when the worker drains.
        self._ctx, self._config, self._worker, self._ticket, self._number = ctx, config, worker, ticket, number
        self._log: BorrowedLog | None = None
        self._work: asyncio.Task[None] | None = None
        self._reason_to_leave: str | None = None

    def leave(self, reason: str) -> None:
        """The log is shut first, or the loop would record the cancellation as the end of the turn."""
        self._reason_to_leave = self._reason_to_leave or reason
        if self._log:
            self._log.abandon()
        self._cancel()

    async def make(self, guests: Guests) -> None:
        guest = await guests.receive(self._ticket.session, may_have_stayed=self._number == 1)
        try:
            self._log = await guest.visit.borrow(self._ticket.epoch, self._number)
            if self._log:
                await self._see_through(guest, self._log)
        except BaseException:
            await guest.close()
            raise
        if self._log:
            guests.have_stay(guest, self._log)
            await guest.visit.give_back()
        else:
            await guest.close()

    async def _see_through(self, guest: Guest, log: BorrowedLog) -> None:
        line = Line(guest.visit.session, log, self)
        self._work = work = asyncio.create_task(self._do(guest, line))
        listening = asyncio.create_task(line.listen(on_cancel=self._cancel))
        if self._reason_to_leave or self.is_last_step:
            self.leave("the worker is draining")
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError:  # Temporal has moved the turn or ended its workflow, or draining takes too long.
            self.leave("it was called off")
            await asyncio.wait([work])
        finally:
            listening.cancel()
            await asyncio.wait([listening])
        failure = None if work.cancelled() else work.exception()
        if self._reason_to_leave:
            raise SeamlineError("WORKER_LOST", f"the turn is left to another, since {self._reason_to_leave}.")
        if failure:
            raise failure
        await log.flush()

    def _cancel(self) -> None:
        if self._work and not self._work.cancelling():  # A second cancellation would cut its cleaning up short.
            self._work.cancel()

    async def _do(self, guest: Guest, line: Line) -> None:
        session = guest.visit.session
        arrival = Arrival(self._ctx, self._config, self._worker, self._ticket.epoch, line, guest)
        if self._ticket.work == "command":
            await self._run_command(session, arrival)
        elif start := session.history.turn_start:  # If not, the last worker got as far as its end.
            await self._take_turn(session, arrival, start.data)

    async def _take_turn(self, session: Session, arrival: Arrival, start: dict[str, Any]) -> None:
        content = session.history.asked[0].content
        session.interrupt_calls()
        try:
            order = await arrival.settle_in(start)
        except SeamlineError as error:
            _log.warning("%s: %s", session.id, error)
            await session.end_turn("failed", error)
            return
        _log.info("%s: turn %d, from step %d", session.id, session.history.turn, session.history.steps + 1)
        turn = Turn(session, content, order.model, order.answer_schema, order.thinking, has_begun=True)  # type: ignore[arg-type]
        await self._ctx.agent.take_up(turn)

    async def _run_command(self, session: Session, arrival: Arrival) -> None:
        history, epoch = session.history, self._ticket.epoch
        if any(each["epoch"] == epoch for each in history.recall(COMMAND_END)):
            return
        typed, is_begun = history.recall(COMMAND)[-1], any(each["epoch"] == epoch for each in history.recall(ARRIVAL))
        try:
            if is_begun:
                raise SeamlineError("WORKER_LOST", f"its worker was lost during /{typed['name']}. Give it again.")
            order = await arrival.settle_in(typed)
            result = await self._ctx.slash.run(Typed(session, typed["argument"], order.model, typed["name"]))
            ending: dict[str, Any] = {"prompt": result.text} if isinstance(result, Prompt) else {"text": result}
        except Exception as cause:
            ending = {"error": {"code": (error := SeamlineError.of(cause)).code, "message": error.message}}
        session.append(COMMAND_END, ending | {"epoch": epoch})
