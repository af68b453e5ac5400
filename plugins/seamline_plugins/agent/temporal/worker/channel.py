"""The worker's end of a loan. It asks by logging an event, and the caller answers with a note."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

from seamline import Context, SeamlineError
from seamline.agent import Result, Step, Turn
from seamline.llm import Reply
from seamline.sessions import BorrowedLog, Denied, Session
from seamline.user import Display, Question
from seamline_plugins.agent.temporal.protocol import STEERED, VALIDATION, WITHDRAWAL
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


class Relay:
    def __init__(self, ctx: Context, optional_tools: list[str]) -> None:
        self._ctx, self._optional_tools = ctx, optional_tools

    async def ask(self, session: Session, question: Question) -> str | None:
        if not (line := Line.of(session)):
            return None

        async def drain() -> None:
            await line.draining.wait()
            raise Denied("Not done: the session is moving to another worker, and the user had not answered. Try again.")

        try:
            answer: str | None = await first_of(line.reply_to(question.id), drain())
        except (asyncio.CancelledError, Denied):  # The turn may go on, as when a subagent has run out of time.
            with suppress(SeamlineError):
                session.append(WITHDRAWAL, {"ask": question.id})
            raise
        return answer

    async def show(self, session: Session, display: Display) -> bool:
        return bool((line := Line.of(session)) and await line.reply_to(session.history.seq))

    async def narrow(self, turn: Turn, next: Callable[[Turn], Awaitable[Result]]) -> Result:
        """For each subagent too, which would otherwise be a way to a tool that the caller has left out."""
        session = turn.session

        def keeps(tool: str) -> bool:
            line = Line.of(session)
            return not line or tool in line.callers_tools or tool not in self._optional_tools

        session.memo(self, lambda: self._ctx.tools.narrow(session, keeps))
        return await next(turn)

    async def between_steps(self, step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        if step.session.ancestors or not (line := Line.of(step.session)):
            return await next(step)
        if line.draining.is_set():
            await step.session.sync()
            line.leave("the worker is draining")
            await asyncio.sleep(0)  # Where the cancellation arrives.
        await self._steer(step.session, line)
        return await next(step)

    async def _steer(self, session: Session, line: Line) -> None:
        turn = session.history.turn
        for id in list(line.queue):
            if id in line.queue and (receipt := {"turn": turn, "id": id}) not in session.history.recall(STEERED):
                try:
                    await self._ctx.agent.steer(session, line.queue[id])
                except Exception:  # It was refused, and must not start the next turn either.
                    session.append(STEERED, receipt)
                    raise
                session.append(STEERED, receipt)
