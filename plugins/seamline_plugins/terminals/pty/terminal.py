"""pyte's screen, with what it lacks: lines that scroll off, an alternate screen, and patience with unknown codes."""

import asyncio
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import pyte

from seamline.subprocess import Process

UNDRAWN_BYTES = 256 << 10
_SLICE_BYTES = 4096
_QUESTION = re.compile(rb"\x1b\[(?:[56]n|0?c)")  # The program waits for the answer.
_ARROW = re.compile(r"\x1b\[([ABCDHF])")
SCROLLBACK_LINES = 2000
_MOST_MARKS = 8
_ALTERNATE = {47, 1047, 1049}
_OTHER_ARROWS = 1 << 5  # pyte shifts the numbers of private modes.
# Codes that pyte would print, or fail on: strings for the terminal itself, and private or extended parameters.
_FOREIGN = re.compile(
    rb"\x1b[P^_][^\x1b]*\x1b\\|\x1b\[(?:[<=>][\d;]*[@-~]|\?[\d;]*[mnrsu]|[\d;]*:[\d;:]*m|[\d;?]*[!$%][@-~])"
)
_UNFINISHED = re.compile(rb"\x1b(?:\[[ -?]{0,64}|[P^_][^\x1b]{0,256}\x1b?)?\Z")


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


class Screen(pyte.Screen):
    def __init__(self, columns: int, rows: int) -> None:
        self.answers = ""  # To what the program has asked, such as where the cursor is.
        self._gone: deque[str] = deque(maxlen=SCROLLBACK_LINES)
        self._main: Any = None  # What is behind the alternate screen.
        self._held = b""
        self._marks = 0
        super().__init__(columns, rows)
        self._stream = pyte.ByteStream(self)

    @property
    def wants_other_arrows(self) -> bool:
        return _OTHER_ARROWS in self.mode

    def feed(self, data: bytes) -> None:
        data = _FOREIGN.sub(b"", self._held + data)
        cut = found.start() if (found := _UNFINISHED.search(data)) else len(data)
        self._held = data[cut:]
        for piece in re.split(rb"(?=\x1b\[)", data[:cut]):
            with suppress(Exception):  # It has then started afresh, and only this piece is lost.
                self._stream.feed(piece)

    def text(self, scrollback: int) -> str:
        gone = list(self._gone)[-scrollback:] if scrollback else []
        return "\n".join([*gone, *(self._line(self.buffer[row]) for row in range(self.lines))]).rstrip("\n")

    def draw(self, data: str) -> None:
        """Marks that combine are dropped once a cell has a few, since pyte's time grows with their square."""
        super().draw(data if data.isascii() else "".join(filter(self._has_room_for, data)))

    def _has_room_for(self, character: str) -> bool:
        self._marks = self._marks + 1 if unicodedata.combining(character) else 0
        return self._marks <= _MOST_MARKS

    def index(self) -> None:
        top, bottom = self.margins or (0, self.lines - 1)
        if self.cursor.y == bottom and not (top or self._main):
            self._gone.append(self._line(self.buffer[0]))
        super().index()

    def set_mode(self, *modes: int, **kwargs: Any) -> None:
        if kwargs.get("private") and _ALTERNATE.intersection(modes) and not self._main:
            self._main = dict(self.buffer), self.cursor.x, self.cursor.y
            self.buffer.clear()
        super().set_mode(*modes, **kwargs)

    def reset_mode(self, *modes: int, **kwargs: Any) -> None:
        if kwargs.get("private") and _ALTERNATE.intersection(modes) and self._main:
            (lines, self.cursor.x, self.cursor.y), self._main = self._main, None
            self.buffer.clear()
            self.buffer.update(lines)
        super().reset_mode(*modes, **kwargs)

    def write_process_input(self, data: str) -> None:
        self.answers = (self.answers + data)[-1000:]

    def _line(self, cells: Mapping[int, pyte.screens.Char]) -> str:
        width = min(self.columns, max(cells, default=-1) + 1)
        return "".join(cells[column].data for column in range(width)).rstrip()
