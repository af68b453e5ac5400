"""A program on a pseudo-terminal, and an emulated screen that shows its output."""

import asyncio
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import pyte

from seamline.subprocess import Process

MAX_UNDRAWN_BYTES = 256 << 10
_SLICE_BYTES = 4096
_STATUS_QUERY = re.compile(rb"\x1b\[(?:[56]n|0?c)")  # The program waits for a reply to these codes.
_ARROW = re.compile(r"\x1b\[([ABCDHF])")
SCROLLBACK_LINES = 2000
_MAX_COMBINING_MARKS = 8
_ALTERNATE_SCREEN_MODES = {47, 1047, 1049}
_APPLICATION_ARROWS = 1 << 5  # pyte shifts the numbers of private modes.
# Codes that pyte would print, or fail on: strings for the terminal itself, and private or extended parameters.
_UNSUPPORTED_CODES = re.compile(
    rb"\x1b[P^_][^\x1b]*\x1b\\|\x1b\[(?:[<=>][\d;]*[@-~]|\?[\d;]*[mnrsu]|[\d;]*:[\d;:]*m|[\d;?]*[!$%][@-~])"
)
_UNFINISHED_CODE = re.compile(rb"\x1b(?:\[[ -?]{0,64}|[P^_][^\x1b]{0,256}\x1b?)?\Z")


class PtyTerminal:
    """A running program. Drawing is slow, so its output is drawn only on demand, and only the latest part is kept."""

    def __init__(self, process: Process, size: tuple[int, int], on_output: Callable[[bytes], object] | None) -> None:
        self.status: int | None = None
        self._process = process
        self._screen = Screen(*size)
        self._undrawn = bytearray()
        self._changed = asyncio.Event()
        self._reader = asyncio.create_task(self._read(on_output))

    async def send(self, keys: str) -> None:
        if _ARROW.search(keys):
            await self._draw()
            if _APPLICATION_ARROWS in self._screen.mode:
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
        await asyncio.wait([self._reader])

    async def _read(self, on_output: Callable[[bytes], object] | None) -> None:
        try:
            while data := await self._process.stdout.read(1 << 16):
                if on_output:
                    on_output(data)
                self._undrawn += data
                del self._undrawn[:-MAX_UNDRAWN_BYTES]
                if _STATUS_QUERY.search(self._undrawn[-len(data) - 3 :]):
                    await self._answer_queries()
                self._notify()
            self.status = await self._process.wait()
        finally:
            self._notify()

    async def _answer_queries(self) -> None:
        await self._draw()
        answers, self._screen.answers = self._screen.answers, ""
        with suppress(OSError):  # The program has exited or is not reading. TimeoutError is an OSError.
            await asyncio.wait_for(self._process.write(answers.encode()), 1)

    async def _draw(self) -> None:
        self._drop_excess_lines()
        for _ in range(0, len(self._undrawn), _SLICE_BYTES):
            data = bytes(self._undrawn[:_SLICE_BYTES])
            del self._undrawn[:_SLICE_BYTES]
            self._screen.feed(data)
            await asyncio.sleep(0)

    def _drop_excess_lines(self) -> None:
        """Drop lines that would leave the scrollback. Keep lines with a control code, which may set a mode."""
        kept = SCROLLBACK_LINES + self._screen.lines
        if self._undrawn.count(b"\n") > kept:
            end = len(self._undrawn.rsplit(b"\n", kept + 1)[0])
            start = self._undrawn.find(b"\n", self._undrawn.rfind(b"\x1b", 0, end) + 1)
            del self._undrawn[start:end]

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


class Screen(pyte.Screen):
    """Extends pyte's screen with scrollback, an alternate screen, and tolerance of unknown control codes."""

    def __init__(self, columns: int, rows: int) -> None:
        self.answers = ""  # Replies to the program's queries, such as the cursor's position.
        self._scrollback: deque[str] = deque(maxlen=SCROLLBACK_LINES)
        self._main_screen: Any = None  # The saved main screen, while the alternate screen is shown.
        self._pending = b""
        self._marks = 0
        super().__init__(columns, rows)
        self._stream = pyte.ByteStream(self)

    def feed(self, data: bytes) -> None:
        data = _UNSUPPORTED_CODES.sub(b"", self._pending + data)
        cut = found.start() if (found := _UNFINISHED_CODE.search(data)) else len(data)
        self._pending = data[cut:]
        for piece in re.split(rb"(?=\x1b\[)", data[:cut]):
            with suppress(Exception):  # pyte resets its parser after an error, so only this piece is lost.
                self._stream.feed(piece)

    def text(self, scrollback: int) -> str:
        above = list(self._scrollback)[-scrollback:] if scrollback else []
        return "\n".join([*above, *(self._line(self.buffer[row]) for row in range(self.lines))]).rstrip("\n")

    def draw(self, data: str) -> None:
        """Draw text, with a limit on combining marks per cell, since pyte's time is quadratic in their number."""
        super().draw(data if data.isascii() else "".join(filter(self._should_draw, data)))

    def _should_draw(self, character: str) -> bool:
        self._marks = self._marks + 1 if unicodedata.combining(character) else 0
        return self._marks <= _MAX_COMBINING_MARKS

    def index(self) -> None:
        top, bottom = self.margins or (0, self.lines - 1)
        if self.cursor.y == bottom and not (top or self._main_screen):
            self._scrollback.append(self._line(self.buffer[0]))
        super().index()

    def set_mode(self, *modes: int, **kwargs: Any) -> None:
        if kwargs.get("private") and _ALTERNATE_SCREEN_MODES.intersection(modes) and not self._main_screen:
            self._main_screen = dict(self.buffer), self.cursor.x, self.cursor.y
            self.buffer.clear()
        super().set_mode(*modes, **kwargs)

    def reset_mode(self, *modes: int, **kwargs: Any) -> None:
        if kwargs.get("private") and _ALTERNATE_SCREEN_MODES.intersection(modes) and self._main_screen:
            (lines, self.cursor.x, self.cursor.y), self._main_screen = self._main_screen, None
            self.buffer.clear()
            self.buffer.update(lines)
        super().reset_mode(*modes, **kwargs)

    def write_process_input(self, data: str) -> None:
        self.answers = (self.answers + data)[-1000:]

    def _line(self, cells: Mapping[int, pyte.screens.Char]) -> str:
        width = min(self.columns, max(cells, default=-1) + 1)
        return "".join(cells[column].data for column in range(width)).rstrip()
