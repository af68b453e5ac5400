"""A started tree that lasts for as long as anyone holds it, so that another can take over without a pause."""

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
_in_plugins: ContextVar[bool] = ContextVar("in_plugins", default=False)  # They run in this task, or started it.


class Running:
    """It lives in a task of its own, since a lifespan may have to end in the task where it began."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._holders = 1  # Whoever starts it.
        self._is_started = False
        self._failure: Exception | None = None
        self._settled = asyncio.Event()
        self._unwanted = asyncio.Event()
        self.life = asyncio.create_task(self._live())
        self.life.add_done_callback(lambda _: self._settled.set())

    async def wait_for_start(self) -> None:
        try:
            await self._settled.wait()
        except asyncio.CancelledError:
            await self.stop()
            raise
        if not self._is_started:
            raise self._failure or SeamlineError("START", "it was stopped before it had started.")

    @contextmanager
    def cancel_if_stopped(self) -> Iterator[None]:
        """Ends the work in it if a plugin's own task brings the tree down, since a guard may have gone with it."""
        task = asyncio.current_task()
        assert task

        def interrupt(_: object) -> None:
            task.cancel()

        if not self.life.done():
            self.life.add_done_callback(interrupt)
            token = _in_plugins.set(True)
            try:
                yield
                return
            except asyncio.CancelledError:
                if not (self.life.done() and task.uncancel() == 0):
                    raise
            finally:
                _in_plugins.reset(token)
                self.life.remove_done_callback(interrupt)
        cause = explain(self._failure) if self._failure else "it was cancelled"
        raise SeamlineError("START", f"the plugins have stopped ({cause}). Reload the harness, or make another.")

    @asynccontextmanager
    async def keep_alive(self) -> AsyncIterator[None]:
        self._holders += 1
        try:
            yield
        finally:
            await self.release()

    async def release(self) -> None:
        self._holders -= 1
        if not self._holders:
            await self.stop()

    async def stop(self) -> None:
        """Never fails, since whoever happens to let go last is not to blame. A failure is logged."""
        if not (self._is_started or self._unwanted.is_set()):
            self.life.cancel()
        self._unwanted.set()
        await asyncio.wait([self.life])

    async def _live(self) -> None:
        try:
            with exits_as_errors():
                async with self.tree.started():
                    self._is_started = True
                    self._settled.set()
                    await self._unwanted.wait()
        except Exception as error:
            self._failure = error
            if self._is_started:
                logger.warning("A plugin ended badly. %s", explain(error), exc_info=True)


@contextmanager
def exits_as_errors() -> Iterator[None]:
    """In the tasks that this task starts from here on, `sys.exit()` is an ordinary exception."""
    _in_plugins.set(True)
    with _TaskFactory.installed():
        yield


def call_host(listener: Callable[[Value], object], value: Value) -> None:
    """Calls back the program that embeds Seamline. Its `sys.exit()`, there or in a task, ends the program as usual."""
    token = _in_plugins.set(False)
    try:
        listener(value)
    except SystemExit as error:  # On its way up, it would be taken for a plugin's.
        asyncio.get_running_loop().call_soon(sys.exit, error.code)
        raise
    finally:
        _in_plugins.reset(token)


async def _without_exit(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await work
    except SystemExit as error:
        logger.error("A task has failed. %s", explain(error))  # Perhaps nobody awaits it.
        raise SeamlineError.of(error) from error


class _TaskFactory:
    """Makes `sys.exit()` in a plugin's task fail only that task. asyncio would end the whole program."""

    def __init__(self, previous: Any) -> None:
        self.previous = previous
        self.trees = 0

    @classmethod
    @contextmanager
    def installed(cls) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        factory = current if isinstance(current := loop.get_task_factory(), cls) else cls(current)
        loop.set_task_factory(factory)
        factory.trees += 1
        try:
            yield
        finally:
            factory.trees -= 1
            if not factory.trees and loop.get_task_factory() is factory:
                loop.set_task_factory(factory.previous)

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, /, **options: Any) -> "asyncio.Task[Any]":
        run = _without_exit(work) if _in_plugins.get() and asyncio.iscoroutine(work) else work
        task = self.previous(loop, run, **options) if self.previous else asyncio.Task(run, loop=loop, **options)
        if run is not work:
            task.add_done_callback(lambda _: work.close())  # It may never have been started.
        return task
