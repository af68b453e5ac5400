"""Seamline from Python."""

import asyncio
import builtins
import os
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any, Self

from seamline.agent import Agent, Result, TurnFailed
from seamline.errors import SeamlineError
from seamline.fs import Fs
from seamline.kernel.compose import compose
from seamline.kernel.flags import Flags, StrPath
from seamline.kernel.registry import Seam
from seamline.llm import Input, Llm
from seamline.output import Output
from seamline.sessions import Event, Session, Sessions
from seamline.sessions.session import Listener
from seamline.shell import Shell
from seamline.subprocess import Subprocess
from seamline.tools import Tools
from seamline.user import User

SEAMS: Mapping[str, type[Seam[Any]]] = {
    "agent": Agent,
    "llm": Llm,
    "tools": Tools,
    "fs": Fs,
    "shell": Shell,
    "subprocess": Subprocess,
    "sessions": Sessions,
    "user": User,
}
Task = str | Sequence[Input]


class Harness:
    """Composes a profile, or raises `CompositionError`. `async with` starts it. The keywords mirror the flags.

    `cwd` is the workspace of new sessions. `plugins` are modules, or objects like them, added as the last rows.
    """

    def __init__(
        self,
        profile: StrPath = "headless",
        *,
        patch: StrPath | Sequence[StrPath] = (),
        set: str | Sequence[str] | Mapping[str, Any] = (),
        model: str | None = None,
        base_url: str | None = None,
        api: str | None = None,
        api_key: str | None = None,
        thinking: str | None = None,
        approve: str | None = None,
        max_steps: int | None = None,
        max_cost: float | None = None,
        retries: int | None = None,
        cwd: StrPath | None = None,
        plugins: Sequence[object] = (),
    ) -> None:
        flags = Flags(
            profile=profile,
            patch=patch,
            set=set,
            model=model,
            base_url=base_url,
            api=api,
            api_key=api_key,
            thinking=thinking,
            approve=approve,
            max_steps=max_steps,
            max_cost=max_cost,
            retries=retries,
        )
        self._cwd = os.path.realpath(cwd or os.getcwd())
        if not os.path.isdir(self._cwd):
            raise SeamlineError("USAGE", f"the workspace {self._cwd} is not a folder. Check cwd.")
        self._tree = compose(flags, SEAMS, plugins)
        self._tree.raise_problems()
        self._agent: Agent = self._tree.service("agent")
        self._sessions: Sessions = self._tree.service("sessions")
        self._running: AsyncExitStack | None = None
        self._turns: builtins.set[asyncio.Task[Result]] = builtins.set()

    async def __aenter__(self) -> Self:
        stack = AsyncExitStack()
        await stack.enter_async_context(self._tree.started())
        self._running = stack
        return self

    async def __aexit__(self, *_: object) -> None:
        stack, self._running = self._running, None
        await _cancel(*self._turns)
        if stack:
            await stack.aclose()

    async def run(
        self,
        task: Task,
        *,
        resume: str | None = None,
        fork: str | None = None,
        model: str | None = None,
        output: Any = None,
    ) -> Result:
        """Take one turn, in a new session or in the one with the given id. Raises `TurnFailed` if it fails.

        With `output`, a type such as a pydantic model or a JSON Schema, the answer is also in `result.output`.
        """
        return await self._start(self._only_turn(task, resume, fork, model, output, None))

    async def stream(
        self,
        task: Task,
        *,
        resume: str | None = None,
        fork: str | None = None,
        model: str | None = None,
        output: Any = None,
    ) -> AsyncGenerator[Event, None]:
        """Like `run`, but yields each event as it is logged. Closing the stream early aborts the turn."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        turn = self._start(self._only_turn(task, resume, fork, model, output, events.put_nowait))
        turn.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            await turn
        finally:
            await _cancel(turn)

    @asynccontextmanager
    async def session(
        self, *, resume: str | None = None, fork: str | None = None, on_event: Listener | None = None
    ) -> AsyncIterator["Conversation"]:
        """Keep a session open for several turns, and with it its connections and background commands."""
        if not self._running:
            raise SeamlineError("USAGE", 'this harness is not started. Use "async with Harness(...) as harness".')
        async with self._sessions.open(resume=resume, fork=fork, cwd=self._cwd, on_event=on_event) as session:
            conversation = Conversation(self, session)
            try:
                yield conversation
            finally:
                await conversation._end()

    async def _only_turn(
        self,
        task: Task,
        resume: str | None,
        fork: str | None,
        model: str | None,
        output: Any,
        on_event: Listener | None,
    ) -> Result:
        async with self.session(resume=resume, fork=fork, on_event=on_event) as conversation:
            return await conversation._take(task, model, output)

    def _start(self, work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        """As a task of the harness's own, so that no turn goes on after the plugins have stopped."""
        turn = asyncio.create_task(work)
        self._turns.add(turn)
        turn.add_done_callback(self._turns.discard)
        return turn


class Conversation:
    """An open session, from `Harness.session`. It takes one turn at a time."""

    def __init__(self, harness: Harness, session: Session) -> None:
        self.id = session.id
        self._harness = harness
        self._session = session
        self._turn: asyncio.Task[Result] | None = None
        self._is_open = True

    async def run(self, task: Task, *, model: str | None = None, output: Any = None) -> Result:
        """Raises `TurnFailed` if the turn fails. The conversation can go on after that."""
        if not (self._is_open and self._harness._running):
            raise SeamlineError("USAGE", 'this session is closed. Run turns inside its "async with".')
        if self._turn and not self._turn.done():
            raise SeamlineError("SESSION_BUSY", f"the session {self.id} is in a turn. Wait for that to end.")
        self._turn = self._harness._start(self._take(task, model, output))
        return await self._turn

    async def _take(self, task: Task, model: str | None, output: Any) -> Result:
        wanted = None if output is None else Output(output)
        result = await self._harness._agent.run(self._session, task, model, schema=wanted.schema if wanted else None)
        if wanted and not result.error:
            try:
                result = replace(result, output=wanted.parse(result.text))
            except SeamlineError as error:
                result = replace(result, outcome="failed", error=error)
        if result.error:
            raise TurnFailed(result.error, result) from result.error
        return result

    async def _end(self) -> None:
        self._is_open = False
        if self._turn:
            await _cancel(self._turn)


async def _cancel(*turns: asyncio.Task[Result]) -> None:
    for turn in turns:
        if not turn.cancelling():  # A second cancellation would cut its cleaning up short.
            turn.cancel()
    await asyncio.gather(*turns, return_exceptions=True)
