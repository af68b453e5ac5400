"""One worker's attempt at one ticket, and the sessions that the worker keeps open between attempts."""

import asyncio
from contextlib import AsyncExitStack, suppress

from seamline import Context, SeamlineError
from seamline._util import Json, event_types, logger
from seamline.agent import Turn
from seamline.sessions import BorrowedLog, Session, Sessions, Visit
from seamline.slash import Prompt, Typed
from seamline_plugins.agent.temporal.protocol import COMMAND, COMMAND_END
from seamline_plugins.agent.temporal.worker.channel import CallerChannel
from seamline_plugins.agent.temporal.worker.preflight import PreflightChecks
from seamline_plugins.agent.temporal.workflow import Ticket


class BorrowedSession:
    """A session that is open on this worker."""

    closer: asyncio.Task[None]  # Closes the session here once the caller has closed it.

    def __init__(self, visit: Visit, log: BorrowedLog, exits: AsyncExitStack) -> None:
        self.visit = visit
        self.log = log  # The log of the latest loan.
        self.lock = asyncio.Lock()
        self._exits = exits

    async def close(self) -> None:
        try:
            await self._exits.aclose()
        except Exception:  # For example, a final hook fails because it can no longer log.
            logger.debug("%s failed to close", self.visit.session.id, exc_info=True)


class BorrowedSessions:
    """Keeps each session open between turns, with its jobs and terminals, until its caller closes the session."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._kept: dict[str, BorrowedSession] = {}
        self._closers: set[asyncio.Task[None]] = set()

    async def borrow(self, id: str, epoch: int, attempt: int) -> BorrowedSession | None:
        """Return the session, which must then be kept or closed. Return None, with no effect, if the loan is over."""
        if borrowed := self._kept.get(id):
            async with borrowed.lock:
                if self._kept.get(id) is borrowed:
                    if not (log := await borrowed.visit.borrow(epoch, attempt)):
                        return None
                    self._release(borrowed)
                    borrowed.log = log
                    return borrowed
        async with AsyncExitStack() as exits:
            visit = await exits.enter_async_context(self._sessions.visit(id))
            if not (log := await visit.borrow(epoch, attempt)):
                return None
            return BorrowedSession(visit, log, exits.pop_all())

    def keep(self, borrowed: BorrowedSession) -> None:
        borrowed.closer = asyncio.create_task(self._close_after_caller(borrowed))
        self._kept[borrowed.visit.session.id] = borrowed
        self._closers.add(borrowed.closer)
        borrowed.closer.add_done_callback(self._closers.discard)

    async def close(self) -> None:
        sessions = list(self._kept.values())
        for borrowed in sessions:
            self._release(borrowed)
        await asyncio.gather(*self._closers, *map(BorrowedSession.close, sessions), return_exceptions=True)

    def _release(self, borrowed: BorrowedSession) -> None:
        self._kept.pop(borrowed.visit.session.id, None)
        borrowed.closer.cancel()

    async def _close_after_caller(self, borrowed: BorrowedSession) -> None:
        with suppress(SeamlineError):
            await borrowed.log.wait_until_left()
        async with borrowed.lock:
            if self._kept.get(id := borrowed.visit.session.id) is borrowed:
                del self._kept[id]
        await borrowed.close()


class Attempt:
    """Finishes a ticket's work, or else leaves the log as a crash would, so that another worker can continue."""

    def __init__(self, ctx: Context, check_files: bool, worker: str, ticket: Ticket, draining: asyncio.Event) -> None:
        self._ctx, self._check_files, self._worker = ctx, check_files, worker
        self._ticket, self._draining = ticket, draining
        self._log: BorrowedLog | None = None
        self._work: asyncio.Task[None] | None = None
        self._leave_reason: str | None = None

    def leave(self, reason: str) -> None:
        """Give up the work. Close the log first, or the loop would log the cancellation as the end of the turn."""
        self._leave_reason = self._leave_reason or reason
        if self._log:
            self._log.abandon()
        self._cancel()

    async def run(self, sessions: BorrowedSessions, number: int) -> None:
        if not (borrowed := await sessions.borrow(self._ticket.session, self._ticket.epoch, number)):
            return
        self._log = borrowed.log
        try:
            await self._supervise(borrowed)
        except BaseException:
            await borrowed.close()
            raise
        sessions.keep(borrowed)
        await borrowed.visit.give_back()

    async def _supervise(self, borrowed: BorrowedSession) -> None:
        channel = CallerChannel(borrowed.visit.session, borrowed.log, self.leave, self._draining)
        self._work = work = asyncio.create_task(self._run_work(channel))
        listener = asyncio.create_task(channel.listen(on_cancel=self._cancel))
        if self._leave_reason or self._draining.is_set():
            self.leave("the worker is draining")
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError:  # Temporal moved the turn or ended its workflow, or draining timed out.
            self.leave("it was cancelled")
            await asyncio.wait([work])
        finally:
            listener.cancel()
            await asyncio.wait([listener])
        failure = None if work.cancelled() else work.exception()
        if self._leave_reason:
            raise SeamlineError("WORKER_LOST", f"the turn is left to another worker, since {self._leave_reason}.")
        if failure:
            raise failure
        await borrowed.log.flush()

    def _cancel(self) -> None:
        if self._work and not self._work.cancelling():  # A second cancellation would interrupt the cleanup.
            self._work.cancel()

    async def _run_work(self, channel: CallerChannel) -> None:
        checks = PreflightChecks(self._ctx, self._check_files, self._worker, self._ticket.seq, channel)
        if self._ticket.work == "command":
            await self._run_command(channel.session, checks)
        elif start := channel.session.history.turn_start:  # Otherwise, the previous worker finished the turn.
            await self._run_turn(channel, checks, start.data)

    async def _run_turn(self, channel: CallerChannel, checks: PreflightChecks, start: Json) -> None:
        session = channel.session
        content = session.history.asked[0].content
        session.interrupt_calls()
        _drop_unchecked_answer(session)
        try:
            request = await checks.run(start)
        except SeamlineError as error:
            logger.warning("%s: %s", session.id, error)
            session.replace_task()
            await session.end_turn("failed", error)
            return
        logger.info("%s: turn %d, from step %d", session.id, session.history.turn, session.history.steps + 1)
        validate = channel.validate if request.validates else None
        turn = Turn(session, content, request.model, request.answer_schema, request.thinking, True, validate)  # type: ignore[arg-type]
        result = await self._ctx.agent.take_up(turn)
        logger.info("%s: turn %d %s", session.id, session.history.turn, result.outcome)

    async def _run_command(self, session: Session, checks: PreflightChecks) -> None:
        history, seq = session.history, self._ticket.seq
        if any(each["for"] == seq for each in history.recall(COMMAND_END)):
            return
        command = history.recall(COMMAND)[-1]
        try:
            if any(each["for"] == seq for each in history.recall(event_types.WORKER_START)):
                raise SeamlineError("WORKER_LOST", f"its worker was lost during /{command['name']}. Try again.")
            request = await checks.run(command)
            result = await self._ctx.slash.run(Typed(session, command["argument"], request.model, command["name"]))
            end_data: Json = {"prompt": result.text} if isinstance(result, Prompt) else {"text": result}
            if isinstance(result, Prompt) and result.attachments:
                end_data["attachments"] = [block.as_json() for block in result.attachments]
        except Exception as cause:
            error = SeamlineError.of(cause)
            end_data = {"error": {"code": error.code, "message": error.message}}
        session.append(COMMAND_END, end_data | {"for": seq})


def _drop_unchecked_answer(session: Session) -> None:
    """Drop an answer that a hook or other middleware was checking when its worker died. It is asked for again."""
    history = session.history
    if history.steps and history.messages[-1].role == "assistant":
        at = history.seqs[-1]
        session.append(event_types.HISTORY_REPLACE, {"start": at, "end": at, "reason": "move", "messages": []})
