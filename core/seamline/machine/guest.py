"""What one session can call in an outpost."""

from __future__ import annotations

import asyncio
import errno
import os
import re
import signal
import warnings
from collections.abc import AsyncGenerator, Callable
from typing import Any

from seamline.machine.files import Disk
from seamline.machine.globs import any_of
from seamline.machine.messages import WINDOW_BYTES
from seamline.machine.process import Supervised
from seamline.machine.programs import Programs, without_credentials
from seamline.machine.searching import SECONDS_PER_SEARCH

PAGE_NAMES = 20_000
PAGE_ITEMS = 2000
Send = Callable[..., None]


class Guest:
    def __init__(self, send: Send, workspace: str, seamline_home: str, env: dict[str, str]) -> None:
        self.send = send
        self.env = {**without_credentials(os.environ), **env}
        self.disk, self.programs = Disk(workspace, seamline_home), Programs(workspace)
        self.relays: dict[int, Relay] = {}
        self.listings: dict[int, AsyncGenerator[Any, None]] = {}
        self.searches: set[int] = set()  # Those of the listings that are scans with a pattern.
        disk = self.disk
        self.methods: dict[str, Callable[..., Any]] = {
            method.__name__: method
            for method in (
                *(disk.resolve, disk.stat, disk.read, disk.write, disk.write_if_unchanged, disk.remove, disk.scratch),
                *(self.walk, self.search, self.scan, self.more, self.enough),
                *(self.spawn, self.feed, self.taken, self.kill),
            )
        }

    async def walk(self, id: int, root: str, depth: int | None) -> tuple[list[Any], bool]:
        self.listings[id] = self.disk.walk(root, depth)
        return await self.more(id)

    async def search(self, id: int, root: str, pattern: str, include: list[str]) -> tuple[list[Any], bool]:
        self.listings[id] = self.disk.search(root, _finder(pattern), any_of(include), in_thread=False)
        return await self.more(id)

    async def scan(
        self, id: int, root: str, include: list[str], depth: int | None, pattern: str | None
    ) -> tuple[list[Any], bool]:
        self.listings[id] = self.disk.scan(root, any_of(include), depth, pattern, _finder, in_thread=pattern is None)
        if pattern is not None:
            self.searches.add(id)
        return await self.more(id)

    async def more(self, id: int) -> tuple[list[Any], bool]:
        """A page, and whether another follows. Pages are long, since each costs a round trip."""
        page, names = [], 0
        async for item in self.listings[id]:
            page.append(item)
            names += id in self.searches and item[1] == "listed"  # A search names each file, and few of them match.
            if len(page) - names == PAGE_ITEMS or names == PAGE_NAMES:
                return page, True
        return page, False

    def enough(self, id: int) -> None:
        self.listings.pop(id, None)
        self.searches.discard(id)

    async def spawn(self, id: int, argv: list[str], launch: dict[str, Any]) -> None:
        process = await self.programs.spawn(argv, **{**launch, "env": {**self.env, **launch["env"]}})
        self.relays[id] = Relay(id, process, self.send)
        self.relays[id].task.add_done_callback(lambda _: self.relays.pop(id))

    async def feed(self, id: int, data: bytes | None) -> None:
        """None ends the input."""
        if id in self.relays:
            process = self.relays[id].process
            await (process.close_stdin() if data is None else process.write(data))
        elif data is not None:
            raise OSError(errno.EPIPE, os.strerror(errno.EPIPE))

    def taken(self, id: int, stream: str, size: int) -> None:
        if id in self.relays:
            self.relays[id].allow(stream, size)

    async def kill(self, id: int) -> None:
        if relay := self.relays.get(id):
            await relay.process.kill()
            await asyncio.shield(relay.task)

    async def aclose(self) -> None:
        await self.programs.aclose()
        self.disk.close()


class Relay:
    """Sends a program's output unasked, which saves a round trip, but never more than a window ahead of its reader."""

    def __init__(self, id: int, process: Supervised, send: Send) -> None:
        self.id, self.process, self.send = id, process, send
        self.room = dict.fromkeys(["stdout", "stderr"], float(WINDOW_BYTES))
        self.has_room = {stream: asyncio.Event() for stream in self.room}
        self.task = asyncio.create_task(self._run())

    def allow(self, stream: str, size: float) -> None:
        self.room[stream] += size
        self.has_room[stream].set()

    async def _run(self) -> None:
        copying = asyncio.gather(*map(self._copy, self.room))
        status = await self.process.wait()
        for stream in self.room:
            self.allow(stream, float("inf"))  # No more than a pipeful is left.
        await copying
        self.send("exit", self.id, status)
        await asyncio.wait([self.process.life])

    async def _copy(self, stream: str) -> None:
        while data := await getattr(self.process, stream).read(1 << 16):
            self.send(stream, self.id, data)
            self.room[stream] -= len(data)
            while self.room[stream] <= 0:
                self.has_room[stream].clear()
                await self.has_room[stream].wait()


def _finder(pattern: str) -> Callable[[str, int, int], re.Match[str] | None]:
    """`re` has no timeout of its own, but an alarm stops it, in the main thread."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # It only warns of a set that it may misread.
            compiled = re.compile(pattern, re.MULTILINE)
    except (re.error, Warning, RecursionError, OverflowError) as error:
        raise ValueError(f"the pattern is not valid for Python's re module: {error}") from None

    def late(*_: object) -> None:
        raise TimeoutError

    def find(text: str, start: int, end: int) -> re.Match[str] | None:
        signal.setitimer(signal.ITIMER_REAL, SECONDS_PER_SEARCH)
        try:
            return compiled.search(text, start, end)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    signal.signal(signal.SIGALRM, late)
    return find
