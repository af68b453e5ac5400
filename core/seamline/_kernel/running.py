"""Keeps a started tree alive while anyone uses it, so that a reload can start a new tree without a pause."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from seamline._kernel.tree import Tree
from seamline._util import logger
from seamline._util.errors import SeamlineError, explain

Value = TypeVar("Value")
_in_plugins: ContextVar[bool] = ContextVar("in_plugins", default=False)  # Plugin code runs in this task.


class Running:
    """A started tree. It runs in its own task, because a lifespan may have to exit in the task that entered it."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._users = 1  # The caller that starts the tree is the first user.
        self._is_started = False
        self._failure: Exception | None = None
        self._start_finished = asyncio.Event()
        self._stop_requested = asyncio.Event()
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(lambda _: self._start_finished.set())

    async def wait_for_start(self) -> None:
        try:
            await self._start_finished.wait()
        except asyncio.CancelledError:
            await self.stop()
            raise
        if not self._is_started:
            raise self._failure or SeamlineError("START", "the plugins were stopped before they had started.")

    @contextmanager
    def cancel_if_stopped(self) -> Iterator[None]:
        """Cancel the enclosed work if a plugin's task stops the tree, because a guard may have stopped too."""
        current = asyncio.current_task()
        assert current

        def interrupt(_: object) -> None:
            current.cancel()

        if not self.task.done():
            self.task.add_done_callback(interrupt)
            token = _in_plugins.set(True)
            try:
                yield
                return
            except asyncio.CancelledError:
                if not (self.task.done() and current.uncancel() == 0):
                    raise
            finally:
                _in_plugins.reset(token)
                self.task.remove_done_callback(interrupt)
        cause = explain(self._failure) if self._failure else "it was cancelled"
        raise SeamlineError("START", f"the plugins have stopped ({cause}). Reload the harness, or create a new one.")

    @asynccontextmanager
    async def keep_alive(self) -> AsyncIterator[None]:
        self._users += 1
        try:
            yield
        finally:
            await self.release()

    async def release(self) -> None:
        self._users -= 1
        if not self._users:
            await self.stop()

    async def stop(self) -> None:
        """Stop the tree. A failure is logged and not raised, because the last user did not cause the failure."""
        if not (self._is_started or self._stop_requested.is_set()):
            self.task.cancel()
        self._stop_requested.set()
        await asyncio.wait([self.task])

    async def _run(self) -> None:
        try:
            with exits_as_errors():
                async with self.tree.started():
                    self._is_started = True
                    self._start_finished.set()
                    await self._stop_requested.wait()
        except Exception as error:
            self._failure = error
            if self._is_started:
                logger.warning("A plugin failed after it had started. %s", explain(error), exc_info=True)


@contextmanager
def exits_as_errors() -> Iterator[None]:
    """Turn `sys.exit()` into an ordinary exception in the tasks that this task starts from here on."""
    _in_plugins.set(True)
    with _TaskFactory.installed():
        yield


def call_host(listener: Callable[[Value], object], value: Value) -> None:
    """Call a listener of the program that embeds Seamline. The program's own `sys.exit()` works as usual."""
    token = _in_plugins.set(False)
    try:
        listener(value)
    except SystemExit as error:  # Further up, this would be mistaken for a plugin's exit.
        asyncio.get_running_loop().call_soon(sys.exit, error.code)
        raise
    finally:
        _in_plugins.reset(token)


async def _exit_as_error(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await work
    except SystemExit as error:
        logger.error("A task has failed. %s", explain(error))  # Nobody may be awaiting the task.
        raise SeamlineError.of(error) from error


class _TaskFactory:
    """Makes `sys.exit()` in a plugin's task fail only that task. asyncio would otherwise end the program."""

    def __init__(self, previous: Any) -> None:
        self.previous = previous
        self.users = 0

    @classmethod
    @contextmanager
    def installed(cls) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        factory = current if isinstance(current := loop.get_task_factory(), cls) else cls(current)
        loop.set_task_factory(factory)
        factory.users += 1
        try:
            yield
        finally:
            factory.users -= 1
            if not factory.users and loop.get_task_factory() is factory:
                loop.set_task_factory(factory.previous)

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, /, **options: Any) -> "asyncio.Task[Any]":
        run = _exit_as_error(work) if _in_plugins.get() and asyncio.iscoroutine(work) else work
        task = self.previous(loop, run, **options) if self.previous else asyncio.Task(run, loop=loop, **options)
        if run is not work:
            task.add_done_callback(lambda _: work.close())  # The task may never have started.
        return task
