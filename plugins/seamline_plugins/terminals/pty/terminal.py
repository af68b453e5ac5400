import asyncio
import re
from collections.abc import Callable
from contextlib import suppress

from seamline.subprocess import Process
from seamline_plugins.terminals.pty.screen import SCROLLBACK_LINES, Screen

UNDRAWN_BYTES = 256 << 10
_SLICE_BYTES = 4096
_QUESTION = re.compile(rb"\x1b\[(?:[56]n|0?c)")  # The program waits for the answer.
_ARROW = re.compile(r"\x1b\[([ABCDHF])")


class Watched:
    """Drawing is slow, so output is drawn only when someone looks, and of a flood only the end is."""

    def __init__(self, process: Process, size: tuple[int, int], on_output: Callable[[bytes], object] | None) -> None:
        self.status: int | None = None
        self._process = process
        self._screen = Screen(*size)
        self._undrawn = bytearray()
        self._changed = asyncio.Event()
        self._reading = asyncio.create_task(self._read(on_output))

    async def send(self, keys: str) -> None:
        if _ARROW.search(keys):
            await self._draw()
            if self._screen.wants_other_arrows:
                keys = _ARROW.sub("\x1bO\\1", keys)
        await self._process.write(keys.encode(errors="replace"))

    async def changed(self) -> None:
        if self.status is None:
            await self._changed.wait()

    async def screen(self, scrollback: int = 0) -> str:
        await self._draw()
        return self._screen.text(scrollback)

    async def close(self) -> None:
        await self._process.kill()
        await asyncio.wait([self._reading])

    async def _read(self, on_output: Callable[[bytes], object] | None) -> None:
        try:
            while data := await self._process.stdout.read(1 << 16):
                if on_output:
                    on_output(data)
                self._undrawn += data
                del self._undrawn[:-UNDRAWN_BYTES]
                if _QUESTION.search(self._undrawn[-len(data) - 3 :]):
                    await self._answer()
                self._notify()
            self.status = await self._process.wait()
        finally:
            self._notify()

    async def _answer(self) -> None:
        await self._draw()
        answers, self._screen.answers = self._screen.answers, ""
        with suppress(OSError):  # It has ended, or is not listening: a timeout is one too.
            await asyncio.wait_for(self._process.write(answers.encode()), 1)

    async def _draw(self) -> None:
        self._skip_what_would_scroll_away()
        for _ in range(0, len(self._undrawn), _SLICE_BYTES):
            data = bytes(self._undrawn[:_SLICE_BYTES])
            del self._undrawn[:_SLICE_BYTES]
            self._screen.feed(data)
            await asyncio.sleep(0)

    def _skip_what_would_scroll_away(self) -> None:
        """Only plain lines, since a control code may set a mode."""
        kept = SCROLLBACK_LINES + self._screen.lines
        if self._undrawn.count(b"\n") > kept:
            end = len(self._undrawn.rsplit(b"\n", kept + 1)[0])
            start = self._undrawn.find(b"\n", self._undrawn.rfind(b"\x1b", 0, end) + 1)
            del self._undrawn[start:end]

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
