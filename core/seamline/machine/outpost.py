"""The program that runs in another world. It answers calls on stdin and stdout, and ends when its caller is gone."""

from __future__ import annotations

import asyncio
import inspect
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from seamline.machine.guest import Guest
from seamline.machine.messages import Lines, decoded, described, encoded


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
