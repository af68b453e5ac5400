"""The program that runs in another world. It answers calls on stdin and stdout, and ends when its caller is gone."""

from __future__ import annotations

import asyncio
import errno
import inspect
import os
import re
import signal
import threading
import time
import warnings
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from seamline.machine.files import Disk
from seamline.machine.globs import any_of
from seamline.machine.programs import Programs, Supervised, without_credentials
from seamline.machine.protocol import WINDOW_BYTES, Lines, decoded, described, encoded
from seamline.machine.searching import SECONDS_PER_SEARCH


def main(silence: float | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # As the first process of a sandbox, it then takes no signal at all.
    asyncio.run(Outpost().serve(silence))


class Outpost:
    """Its own streams are read and written by threads, since they may be of any kind."""

    def __init__(self) -> None:
        self.guests: dict[int, Guest] = {}
        self.calls: dict[int, asyncio.Task[None]] = {}
        self.heard_at = time.monotonic()
        self.writer = ThreadPoolExecutor(1)
        self.output = os.fdopen(os.dup(1), "wb")

    async def serve(self, silence: float | None) -> None:
        hung_up, loop = asyncio.Event(), asyncio.get_running_loop()
        for stream in (1, 2):  # Nothing else may get among the messages, not even what is sent to /proc/1/fd/1.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        self._write(b"\n" + encoded("ready"))
        threading.Thread(target=self._listen, args=(loop, hung_up), daemon=True).start()
        while not (hung_up.is_set() or (silence and time.monotonic() - self.heard_at > silence)):
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(hung_up.wait(), silence and silence / 4)
            self.send("beat")
        await asyncio.gather(*map(self._leave, list(self.guests)), return_exceptions=True)
        os._exit(0)  # Its threads may be stuck on a connection that is dead.

    def send(self, *message: object) -> None:
        self.writer.submit(self._write, encoded(*message))

    def _write(self, data: bytes) -> None:
        self.output.write(data)
        self.output.flush()

    def _listen(self, loop: asyncio.AbstractEventLoop, hung_up: asyncio.Event) -> None:
        lines = Lines()
        try:
            while data := os.read(0, 1 << 20):
                self.heard_at = time.monotonic()
                for line in lines.feed(data):
                    loop.call_soon_threadsafe(self._take, *decoded(line))
        finally:
            loop.call_soon_threadsafe(hung_up.set)

    def _take(self, kind: str, id: int = 0, *call: Any) -> None:
        if kind == "call":
            self.calls[id] = asyncio.create_task(self._answer(id, *call))
            self.calls[id].add_done_callback(lambda _: self.calls.pop(id))
        elif kind == "cancel" and id in self.calls:
            self.calls[id].cancel()

    async def _answer(self, id: int, method: str, guest: int, *arguments: Any) -> None:
        try:
            if method == "enter":
                self.guests[guest] = Guest(self.send, *arguments)
                value: Any = None
            elif method == "leave":
                value = self._leave(guest)
            else:
                value = self.guests[guest].methods[method](*arguments)
            self.send("done", id, await value if inspect.isawaitable(value) else value)
        except Exception as error:
            self.send("failed", id, *described(error))

    async def _leave(self, guest: int) -> None:
        await self.guests[guest].aclose()
        self.guests.pop(guest, None)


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
