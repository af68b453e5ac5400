"""pyte's screen, with what it lacks: lines that scroll off, an alternate screen, and patience with unknown codes."""

import re
import unicodedata
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pyte

SCROLLBACK_LINES = 2000
_MOST_MARKS = 8
_ALTERNATE = {47, 1047, 1049}
_OTHER_ARROWS = 1 << 5  # pyte shifts the numbers of private modes.
# Codes that pyte would print, or fail on: strings for the terminal itself, and private or extended parameters.
_FOREIGN = re.compile(
    rb"\x1b[P^_][^\x1b]*\x1b\\|\x1b\[(?:[<=>][\d;]*[@-~]|\?[\d;]*[mnrsu]|[\d;]*:[\d;:]*m|[\d;?]*[!$%][@-~])"
)
_UNFINISHED = re.compile(rb"\x1b(?:\[[ -?]{0,64}|[P^_][^\x1b]{0,256}\x1b?)?\Z")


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
