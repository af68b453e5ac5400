"""Seamline from Python."""

import asyncio
import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any, Self

from seamline.agent import Agent, Result, TurnFailed
from seamline.errors import SeamlineError
from seamline.fs import Fs
from seamline.kernel.compose import compose
from seamline.kernel.flags import Flags, StrPath
from seamline.kernel.registry import Seam
from seamline.llm import Image, Llm, Text
from seamline.sessions import Event, Sessions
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
Task = str | Sequence[Text | Image]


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
        self._streams: dict[asyncio.Task[Result], None] = {}

    async def __aenter__(self) -> Self:
        stack = AsyncExitStack()
        await stack.enter_async_context(self._tree.started())
        self._running = stack
        return self

    async def __aexit__(self, *_: object) -> None:
        stack, self._running = self._running, None
        await _cancel(*self._streams)
        if stack:
            await stack.aclose()

    async def run(
        self, task: Task, *, resume: str | None = None, fork: str | None = None, model: str | None = None
    ) -> Result:
        """Take one turn, in a new session or in the one with the given id. Raises `TurnFailed` if it fails."""
        return await self._turn(task, resume, fork, model, None)

    async def stream(
        self, task: Task, *, resume: str | None = None, fork: str | None = None, model: str | None = None
    ) -> AsyncGenerator[Event, None]:
        """Like `run`, but yields each event as it is logged. Closing the stream early aborts the turn."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        turn = asyncio.create_task(self._turn(task, resume, fork, model, events.put_nowait))
        turn.add_done_callback(lambda _: events.put_nowait(None))
        self._streams[turn] = None
        try:
            while event := await events.get():
                yield event
            await turn
        finally:
            await _cancel(turn)
            del self._streams[turn]

    async def _turn(
        self, task: Task, resume: str | None, fork: str | None, model: str | None, on_event: Listener | None
    ) -> Result:
        if not self._running:
            raise SeamlineError("USAGE", 'this harness is not started. Use "async with Harness(...) as harness".')
        async with self._sessions.open(resume=resume, fork=fork, cwd=self._cwd, on_event=on_event) as session:
            result = await self._agent.run(session, task, model)
        if result.error:
            raise TurnFailed(result.error, result) from result.error
        return result


async def _cancel(*turns: asyncio.Task[Result]) -> None:
    for turn in turns:
        if not turn.cancelling():  # A second cancellation would cut its cleaning up short.
            turn.cancel()
    await asyncio.gather(*turns, return_exceptions=True)
