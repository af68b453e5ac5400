"""Runs Seamline from Python, by joining the kernel to the built-in seams. `seamline` exports the public names."""

import asyncio
import builtins
import os
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, Self

from seamline._harness.composing import compose
from seamline._harness.conversation import Conversation, Task, cancel, not_started
from seamline._harness.flags import Flags, StrPath
from seamline._kernel.running import Running
from seamline._kernel.tree import Tree
from seamline._util.errors import SeamlineError
from seamline.agent import Result
from seamline.sessions import Event
from seamline.sessions.session import Listener


class Harness:
    """Runs an agent in a Python program.

        async with Harness("base", model="ollama/qwen3") as harness:
            result = await harness.run("Summarise notes.txt")

    The constructor composes the profile, or raises `CompositionError`. `async with` starts the plugins.
    The keywords match the command-line flags. `cwd` is the workspace of new sessions.
    `plugins` are modules, or objects with the same attributes, which are added as the last rows.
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
        policy: StrPath | Sequence[StrPath] = (),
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
            policy=policy,
            embedded=True,
            folder=os.getcwd(),
        )
        workspace = os.path.realpath(cwd or os.getcwd())
        if not os.path.isdir(workspace):
            raise SeamlineError("USAGE", f"the workspace {workspace} is not a folder. Check cwd.")
        self._compose = partial(_compose_checked, flags, plugins, workspace)
        self._tree = self._compose()
        self._running: Running | None = None
        self._trees: list[Running] = []  # Includes trees that a reload replaced but a turn still uses.
        self._conversations: builtins.set[Conversation] = builtins.set()
        self._turns: builtins.set[asyncio.Task[Result]] = builtins.set()
        self._handovers: builtins.set[asyncio.Task[None]] = builtins.set()
        self._reloading = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self._running = await self._start_tree(self._tree)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._running = None
        await cancel(*self._turns)
        await asyncio.gather(*self._handovers)
        while self._trees:
            await self._trees.pop().stop()

    async def reload(self) -> None:
        """Compose the profile again and start the new tree. If that fails, raise, and keep the old tree running.

        A running turn finishes in the old tree. Open sessions move to the new tree, without their live resources.
        """
        async with self._reloading:
            if not (old := self._running):
                raise not_started()
            new = await self._start_tree(self._compose())
            if self._running is not old:  # The harness has exited meanwhile, and has stopped both trees.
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
        """Run one turn, in a new session or in the session to `resume` or `fork`. Raise `TurnFailed` on failure.

        `output` is a JSON Schema, or a type such as a pydantic model. The parsed answer is then in `result.output`.
        """
        return await self._start(self._run_single_turn(self.session(resume=resume, fork=fork), task, model, output))

    async def stream(
        self,
        task: Task,
        *,
        resume: str | None = None,
        fork: str | None = None,
        model: str | None = None,
        output: Any = None,
    ) -> AsyncGenerator[Event, None]:
        """Run one turn like `run`, and yield each event as it is logged. Closing the stream aborts the turn."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        session = self.session(resume=resume, fork=fork, on_event=events.put_nowait)
        turn = self._start(self._run_single_turn(session, task, model, output))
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
        """Keep a session open for several turns. Its connections and background commands stay open too."""
        conversation = Conversation(lambda: self._running, self._start, on_event)
        await conversation._open(resume=resume, fork=fork)
        self._conversations.add(conversation)
        try:
            yield conversation
        finally:
            self._conversations.discard(conversation)
            await conversation._close()

    async def _start_tree(self, tree: Tree) -> Running:
        running = Running(tree)
        self._trees = [*(each for each in self._trees if not each.task.done()), running]
        await running.wait_for_start()
        return running

    async def _hand_over(self, old: Running) -> None:
        await asyncio.gather(*(conversation._follow_reload() for conversation in self._conversations))
        await old.release()

    async def _run_single_turn(
        self, session: AbstractAsyncContextManager[Conversation], task: Task, model: str | None, output: Any
    ) -> Result:
        async with session as conversation:
            return await conversation._run_turn(task, model, output)

    def _start(self, work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        """Run a turn in a task that the harness tracks, so that no turn outlives the plugins."""
        turn = asyncio.create_task(work)
        self._turns.add(turn)
        turn.add_done_callback(self._turns.discard)
        return turn


def _compose_checked(flags: Flags, plugins: Sequence[object], cwd: str) -> Tree:
    tree = compose(flags, plugins, cwd)
    tree.raise_problems()
    tree.profile.log_notices()
    tree.service("agent")  # Raises if there is no provider.
    tree.service("sessions")
    return tree
