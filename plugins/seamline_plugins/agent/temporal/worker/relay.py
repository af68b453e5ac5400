"""What a turn on a worker gets from its caller: a user, messages in mid-turn, and its choice of tools."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from seamline import Context, SeamlineError
from seamline.agent import Result, Step, Turn
from seamline.llm import Reply
from seamline.sessions import Denied, Session
from seamline.user import Display, Question
from seamline_plugins.agent.temporal.order import STEERED, WITHDRAWAL
from seamline_plugins.agent.temporal.race import first_of
from seamline_plugins.agent.temporal.worker.config import Config
from seamline_plugins.agent.temporal.worker.line import Line


class Relay:
    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx, self._config = ctx, config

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
            return not line or tool in line.callers_tools or tool not in self._config.optional_tools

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
