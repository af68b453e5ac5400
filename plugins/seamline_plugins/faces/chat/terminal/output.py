"""The two parts of the chat's output: the scrollback, and the live area below it."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TextIO

from prompt_toolkit.data_structures import Size
from rich.text import Text

from seamline_plugins.faces.chat.drawing.rows import Rows


class Scrollback:
    """Finished rows on their way to the terminal. Each row is written once, and never redrawn."""

    def __init__(self, columns: Callable[[], int], on_write: Callable[[], object]) -> None:
        self._columns = columns
        self._on_write = on_write
        self._rows: deque[Text] = deque()  # Other threads also append to this.
        self._group: object = None
        self._releasable: int | None = None  # While output is held, how many earlier rows may still go out.

    @property
    def width(self) -> int:
        """One column less than the window, since terminals disagree about a row that fills the last column."""
        return self._columns() - 1

    def write(self, rows: Rows, group: object = None) -> None:
        """Queue `rows`. A blank row comes first, unless the previous rows were in the same group."""
        if rows:
            self._rows.extend(self.with_gap(rows, group))
            self._group = group
            self._on_write()

    def with_gap(self, rows: Rows, group: object = None) -> Rows:
        """Return `rows` with the blank row that `write` would add."""
        return [Text(), *rows] if rows and (group is None or group != self._group) else rows

    @contextmanager
    def hold_output(self) -> Iterator[None]:
        """Delay the rows that are written inside the block until the block ends."""
        self._releasable = len(self._rows)
        try:
            yield
        finally:
            self._releasable = None
            self._on_write()

    def take(self) -> Rows:
        rows = [self._rows.popleft() for _ in range(len(self._rows) if self._releasable is None else self._releasable)]
        self._releasable = None if self._releasable is None else 0
        for row in rows:
            row.rstrip()
        return rows


class LiveArea(NamedTuple):
    """The part of the screen that is not final yet, and is redrawn in each frame."""

    rows: Rows  # Drawn above the input. If the rows do not fit, the last rows are shown.
    status: Text
    hint: str
    is_animated: bool = False


def terminal_size(terminal: TextIO) -> Size:
    try:
        columns, rows = os.get_terminal_size(terminal.fileno())
    except OSError:  # The terminal has hung up.
        columns = rows = 0
    return Size(rows or 24, columns or 80)
