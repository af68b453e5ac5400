"""A session that `Harness` keeps open."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from seamline._kernel.running import Running, call_host
from seamline._util import logger
from seamline._util.errors import SeamlineError, explain
from seamline._util.output import Output
from seamline.agent import Agent, Result, TurnFailed
from seamline.llm import Input
from seamline.sessions import Session, Sessions
from seamline.sessions.session import Listener

Task = str | Sequence[Input]
Start = Callable[[Coroutine[Any, Any, Result]], asyncio.Task[Result]]


class Conversation:
    """An open session, from `Harness.session`. A conversation runs one turn at a time."""

    id: str

    def __init__(self, current: Callable[[], Running | None], start: Start, on_event: Listener | None) -> None:
        self._current = current
        self._start = start
        self._on_event = partial(call_host, on_event) if on_event else None
        self._running: Running | None = None  # The tree that has the session open.
        self._session: Session
        self._exits = AsyncExitStack()
        self._busy = asyncio.Lock()  # Held during a turn, and during a move to another tree.
        self._turn: asyncio.Task[Result] | None = None
        self._is_closed = False

    async def run(self, task: Task, *, model: str | None = None, output: Any = None) -> Result:
        """Run one turn, as `Harness.run` does. After a `TurnFailed`, the conversation can still continue."""
        if self._is_closed or not self._current():
            raise SeamlineError("USAGE", 'this session is closed. Run turns inside its "async with".')
        if self._turn and not self._turn.done():
            raise SeamlineError("SESSION_BUSY", f"the session {self.id} is in a turn. Wait for the turn to end.")
        self._turn = self._start(self._run_and_follow_reload(task, model, output))
        return await self._turn

    async def _run_and_follow_reload(self, task: Task, model: str | None, output: Any) -> Result:
        try:
            return await self._run_turn(task, model, output)
        finally:
            await self._follow_reload()

    async def _run_turn(self, task: Task, model: str | None, output: Any) -> Result:
        expected = None if output is None else Output(output)
        async with self._busy:
            running = await self._open(resume=self.id)
            agent: Agent = running.tree.service("agent")
            with running.cancel_if_stopped():
                schema, validate = (expected.schema, expected.validate) if expected else (None, None)
                result = await agent.run(self._session, task, model, schema=schema, validate=validate)
        if expected and not result.error:
            try:
                result = replace(result, output=expected.parse(result.text))
            except SeamlineError as error:
                result = replace(result, outcome="failed", error=error)
        if result.error:
            raise TurnFailed(result.error, result) from result.error
        return result

    async def _open(self, *, resume: str | None = None, fork: str | None = None) -> Running:
        """Open the session in the harness's current tree, unless the session is open there already."""
        if self._running and self._running is self._current():
            return self._running
        self._running = None
        await self._exits.aclose()
        if not (running := self._current()):
            raise not_started()
        sessions: Sessions = running.tree.service("sessions")
        async with AsyncExitStack() as exits:
            await exits.enter_async_context(running.keep_alive())
            opening = sessions.open(resume=resume, fork=fork, cwd=running.tree.cwd, on_event=self._on_event)
            self._session = await exits.enter_async_context(opening)
            self._session._started_by = "program"
            self.id, self._running, self._exits = self._session.id, running, exits.pop_all()
        return running

    async def _follow_reload(self) -> None:
        """Move the session to the new tree, unless a turn is running. If the move fails, the next turn retries."""
        if self._current() and not (self._busy.locked() or self._is_closed):
            async with self._busy:
                try:
                    await self._open(resume=self.id)
                except Exception as error:
                    logger.warning("The session %s did not move to the reloaded plugins. %s", self.id, explain(error))

    async def _close(self) -> None:
        self._is_closed = True
        if self._turn:
            await cancel(self._turn)
        async with self._busy:
            await self._exits.aclose()


async def cancel(*turns: asyncio.Task[Result]) -> None:
    for turn in turns:
        if not turn.cancelling():  # A second cancellation would cut the clean-up short.
            turn.cancel()
    await asyncio.gather(*turns, return_exceptions=True)


def not_started() -> SeamlineError:
    return SeamlineError("USAGE", 'this harness is not started. Use "async with Harness(...) as harness".')
