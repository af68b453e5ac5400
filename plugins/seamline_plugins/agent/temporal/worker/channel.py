"""A worker's link to the caller. The worker asks by logging an event, and the caller replies with a note."""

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
from seamline_plugins._shared.race import first_of
from seamline_plugins.agent.temporal.protocol import STEERED, VALIDATION, WITHDRAWAL


class CallerChannel:
    """The worker's end of one loan."""

    def __init__(
        self, session: Session, log: BorrowedLog, leave: Callable[[str], None], draining: asyncio.Event
    ) -> None:
        self.session, self.leave, self.draining = session, leave, draining
        self.queue: dict[int, str] = {}  # What the user has typed during the turn.
        self.caller_tools: list[str] = []
        self._log = log
        self._replies: defaultdict[int, asyncio.Future[Any]] = defaultdict(asyncio.Future)
        self._is_caller_gone = False
        session.memo(CallerChannel, list[CallerChannel])[:] = [self]  # Replaces the channel of the previous loan.

    @staticmethod
    def of(session: Session) -> CallerChannel | None:
        """Return the session's current channel. A subagent uses the channel of its root session."""
        return next(iter(session.root.memo(CallerChannel, list[CallerChannel])), None)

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
        """Have the caller validate the answer, because the validator is code in the caller's program."""
        if (reply := await self.wait_for_reply(self.session.append(VALIDATION, {"text": answer}).seq)) is None:
            raise SeamlineError("BAD_OUTPUT", "the caller has gone, so the answer was not validated. Ask again.")
        fault: str | None = reply["fault"]
        return fault

    async def wait_for_reply(self, seq: int) -> Any:
        """Return the caller's reply to the event at `seq`, or None if the caller has gone."""

        async def reply() -> Any:
            return await self._replies[seq]

        async def wait_for_caller_to_leave() -> None:
            await self._log.wait_until_left()
            self._is_caller_gone = True

        await self.session.flush()
        return None if self._is_caller_gone else await first_of(reply(), wait_for_caller_to_leave())


class CallerProxy:
    """Connects a worker's turn to its caller: for questions, messages typed during the turn, and the tool list."""

    def __init__(self, ctx: Context, optional_tools: list[str]) -> None:
        self._ctx, self._optional_tools = ctx, optional_tools

    async def ask(self, session: Session, question: Question) -> str | None:
        if not (channel := CallerChannel.of(session)):
            return None

        async def drain() -> None:
            await channel.draining.wait()
            raise Denied("Not done: the session is moving to another worker, and the user had not answered. Try again.")

        try:
            answer: str | None = await first_of(channel.wait_for_reply(question.id), drain())
        except (asyncio.CancelledError, Denied):  # The turn may continue, as after a subagent's timeout.
            with suppress(SeamlineError):
                session.append(WITHDRAWAL, {"ask": question.id})
            raise
        return answer

    async def show(self, session: Session, display: Display) -> bool:
        return bool((channel := CallerChannel.of(session)) and await channel.wait_for_reply(session.history.seq))

    async def filter_tools(self, turn: Turn, next: Callable[[Turn], Awaitable[Result]]) -> Result:
        """Hide the optional tools that the caller lacks, also from subagents, which could otherwise use them."""
        session = turn.session

        def is_offered(tool: str) -> bool:
            channel = CallerChannel.of(session)
            return not channel or tool in channel.caller_tools or tool not in self._optional_tools

        session.memo(self, lambda: self._ctx.tools.narrow(session, is_offered))
        return await next(turn)

    async def before_step(self, step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        """Give up the turn if the worker is draining. Otherwise, add the messages that the user has typed."""
        if step.session.ancestors or not (channel := CallerChannel.of(step.session)):
            return await next(step)
        if channel.draining.is_set():
            await step.session.sync()
            channel.leave("the worker is draining")
            await asyncio.sleep(0)  # Let the cancellation arrive.
        await self._steer(step.session, channel)
        return await next(step)

    async def _steer(self, session: Session, channel: CallerChannel) -> None:
        turn = session.history.turn
        for id in list(channel.queue):
            if id in channel.queue and (receipt := {"turn": turn, "id": id}) not in session.history.recall(STEERED):
                try:
                    await self._ctx.agent.steer(session, channel.queue[id])
                except Exception:  # A refused message must not start the next turn either.
                    session.append(STEERED, receipt)
                    raise
                session.append(STEERED, receipt)
