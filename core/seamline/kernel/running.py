"""A started tree that lasts for as long as anyone holds it, so that another can take over without a pause."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seamline.kernel.tree import Tree


class Running:
    """It lives in a task of its own, since a lifespan may have to end in the task where it began."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._holders = 1  # Whoever starts it.
        self._started = asyncio.Event()
        self._unwanted = asyncio.Event()
        self.life = asyncio.create_task(self._live())

    async def wait_for_start(self) -> None:
        try:
            await self._started.wait()
        except asyncio.CancelledError:
            self.life.cancel()
            await asyncio.wait([self.life])
            raise
        if self.life.done():
            self.life.result()

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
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
        self._unwanted.set()
        await asyncio.shield(self.life)

    async def _live(self) -> None:
        try:
            async with self.tree.started():
                self._started.set()
                await self._unwanted.wait()
        finally:
            self._started.set()
