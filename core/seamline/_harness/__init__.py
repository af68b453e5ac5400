"""Seamline from Python: the kernel and the seams, put together. Private, since `seamline` exports the names."""

import asyncio
import builtins
import os
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Self

from seamline._harness.conversation import Conversation, Task, cancel, not_started
from seamline._harness.flags import Flags, StrPath, compose
from seamline._kernel.running import Running
from seamline._kernel.tree import Tree
from seamline._util import logger
from seamline._util.errors import SeamlineError
from seamline.agent import Result
from seamline.sessions import Event
from seamline.sessions.session import Listener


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
            embedded=True,
            folder=os.getcwd(),
        )
        workspace = os.path.realpath(cwd or os.getcwd())
        if not os.path.isdir(workspace):
            raise SeamlineError("USAGE", f"the workspace {workspace} is not a folder. Check cwd.")
        self._compose = partial(_runnable, flags, plugins, workspace)
        self._tree = self._compose()
        self._running: Running | None = None
        self._trees: list[Running] = []  # With those that a reload has replaced, but that a turn still uses.
        self._conversations: builtins.set[Conversation] = builtins.set()
        self._turns: builtins.set[asyncio.Task[Result]] = builtins.set()
        self._handovers: builtins.set[asyncio.Task[None]] = builtins.set()
        self._reloading = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self._running = await self._started(self._tree)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._running = None
        await cancel(*self._turns)
        await asyncio.gather(*self._handovers)
        while self._trees:
            await self._trees.pop().stop()

    async def reload(self) -> None:
        """Compose again, and start the result. If either fails, this raises and the old tree goes on.

        A running turn ends in the old tree, which then stops. Open sessions move over, without their live resources.
        """
        async with self._reloading:
            if not (old := self._running):
                raise not_started()
            new = await self._started(self._compose())
            if self._running is not old:  # The harness was left meanwhile, and has stopped both.
                return
            self._running, self._tree = new, new.tree
            self._handovers.add(handover := asyncio.create_task(self._hand_over(old)))
            handover.add_done_callback(self._handovers.discard)
            await asyncio.shield(handover)  # Cancelling would cut the closing of a session short.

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
            await cancel(turn)

    @asynccontextmanager
    async def session(
        self, *, resume: str | None = None, fork: str | None = None, on_event: Listener | None = None
    ) -> AsyncIterator[Conversation]:
        """Keep a session open for several turns, and with it its connections and background commands."""
        conversation = Conversation(lambda: self._running, self._start, on_event)
        await conversation._open(resume=resume, fork=fork)
        self._conversations.add(conversation)
        try:
            yield conversation
        finally:
            self._conversations.discard(conversation)
            await conversation._close()

    async def _started(self, tree: Tree) -> Running:
        running = Running(tree)
        self._trees = [*(each for each in self._trees if not each.life.done()), running]
        await running.wait_for_start()
        return running

    async def _hand_over(self, old: Running) -> None:
        await asyncio.gather(*(conversation._follow_reload() for conversation in self._conversations))
        await old.release()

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


def _runnable(flags: Flags, plugins: Sequence[object], cwd: str) -> Tree:
    tree = compose(flags, plugins, cwd)
    tree.raise_problems()
    for notice in tree.profile.notices.lines():
        logger.warning("%s", notice)
    tree.service("agent")
    tree.service("sessions")
    return tree
