"""One worker's try at one ticket. It ends the work, or leaves it just as a death would, for the next to go on with."""

import asyncio
from contextlib import AsyncExitStack, suppress
from typing import Any

from seamline import Context, SeamlineError
from seamline._util import logger
from seamline._util.events import EventType
from seamline.agent import Turn
from seamline.sessions import BorrowedLog, Session, Sessions, Visit
from seamline.slash import Prompt, Typed
from seamline_plugins.agent.temporal.protocol import ARRIVAL, COMMAND, COMMAND_END
from seamline_plugins.agent.temporal.worker.channel import Line
from seamline_plugins.agent.temporal.worker.preflight import Arrival
from seamline_plugins.agent.temporal.workflow import Ticket


class Guest:
    stay: asyncio.Task[None]

    def __init__(self, visit: Visit, log: BorrowedLog, exits: AsyncExitStack) -> None:
        self.visit = visit
        self.log = log  # Of its latest loan.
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


class Attempt:
    def __init__(self, ctx: Context, check_files: bool, worker: str, ticket: Ticket, draining: asyncio.Event) -> None:
        self._ctx, self._check_files, self._worker = ctx, check_files, worker
        self._ticket, self._draining = ticket, draining
        self._log: BorrowedLog | None = None
        self._work: asyncio.Task[None] | None = None
        self._reason_to_leave: str | None = None

    def leave(self, reason: str) -> None:
        """The log is shut first, or the loop would record the cancellation as the end of the turn."""
        self._reason_to_leave = self._reason_to_leave or reason
        if self._log:
            self._log.abandon()
        self._cancel()

    async def make(self, guests: Guests, number: int) -> None:
        if not (guest := await guests.receive(self._ticket.session, self._ticket.epoch, number)):
            return
        self._log = guest.log
        try:
            await self._see_through(guest)
        except BaseException:
            await guest.close()
            raise
        guests.keep(guest)
        await guest.visit.give_back()

    async def _see_through(self, guest: Guest) -> None:
        line = Line(guest.visit.session, guest.log, self.leave, self._draining)
        self._work = work = asyncio.create_task(self._do(guest, line))
        listening = asyncio.create_task(line.listen(on_cancel=self._cancel))
        if self._reason_to_leave or self._draining.is_set():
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
        await guest.log.flush()

    def _cancel(self) -> None:
        if self._work and not self._work.cancelling():  # A second cancellation would cut its cleaning up short.
            self._work.cancel()

    async def _do(self, guest: Guest, line: Line) -> None:
        session = guest.visit.session
        arrival = Arrival(self._ctx, self._check_files, self._worker, self._ticket.seq, line)
        if self._ticket.work == "command":
            await self._run_command(session, arrival)
        elif start := session.history.turn_start:  # If not, the last worker got as far as its end.
            await self._take_turn(session, line, arrival, start.data)

    async def _take_turn(self, session: Session, line: Line, arrival: Arrival, start: dict[str, Any]) -> None:
        content = session.history.asked[0].content
        session.interrupt_calls()
        _drop_any_answer(session)
        try:
            order = await arrival.settle_in(start)
        except SeamlineError as error:
            logger.warning("%s: %s", session.id, error)
            session.replace_task()
            await session.end_turn("failed", error)
            return
        logger.info("%s: turn %d, from step %d", session.id, session.history.turn, session.history.steps + 1)
        validate = line.validate if order.validates else None
        turn = Turn(session, content, order.model, order.answer_schema, order.thinking, True, validate)  # type: ignore[arg-type]
        result = await self._ctx.agent.take_up(turn)
        logger.info("%s: turn %d %s", session.id, session.history.turn, result.outcome)

    async def _run_command(self, session: Session, arrival: Arrival) -> None:
        history, seq = session.history, self._ticket.seq
        if any(each["for"] == seq for each in history.recall(COMMAND_END)):
            return
        typed = history.recall(COMMAND)[-1]
        try:
            if any(each["for"] == seq for each in history.recall(ARRIVAL)):
                raise SeamlineError("WORKER_LOST", f"its worker was lost during /{typed['name']}. Give it again.")
            order = await arrival.settle_in(typed)
            result = await self._ctx.slash.run(Typed(session, typed["argument"], order.model, typed["name"]))
            ending: dict[str, Any] = {"prompt": result.text} if isinstance(result, Prompt) else {"text": result}
        except Exception as cause:
            error = SeamlineError.of(cause)
            ending = {"error": {"code": error.code, "message": error.message}}
        session.append(COMMAND_END, ending | {"for": seq})


def _drop_any_answer(session: Session) -> None:
    """The last worker was lost while middleware, such as a Stop hook, judged it. So it is asked for again."""
    history = session.history
    if history.steps and history.messages[-1].role == "assistant":
        at = history.seqs[-1]
        session.append(EventType.HISTORY_REPLACE, {"start": at, "end": at, "reason": "move", "messages": []})
