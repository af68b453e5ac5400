"""Finished rows on their way to the terminal. Each is written once, and never drawn again."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.text import Text

from seamline_plugins.faces.chat.drawing.rows import Rows


class Scrollback:
    def __init__(self, columns: Callable[[], int], on_write: Callable[[], object]) -> None:
        self._columns = columns
        self._on_write = on_write
        self._rows: deque[Text] = deque()  # Other threads add to it too.
        self._group: object = None
        self._free: int | None = None  # How many rows may go out, while later ones are held back.

    @property
    def width(self) -> int:
        """Terminals differ over a row that fills their last column."""
        return self._columns() - 1

    def write(self, rows: Rows, group: object = None) -> None:
        """After a blank row, unless the rows before were of the same group."""
        if rows:
            self._rows.extend(self.spaced(rows, group))
            self._group = group
            self._on_write()

    def spaced(self, rows: Rows, group: object = None) -> Rows:
        """As `write` would have them."""
        return [Text(), *rows] if rows and (group is None or group != self._group) else rows

    @contextmanager
    def holding_back(self) -> Iterator[None]:
        """What is written meanwhile goes out afterwards."""
        self._free = len(self._rows)
        try:
            yield
        finally:
            self._free = None
            self._on_write()

    def take(self) -> Rows:
        rows = [self._rows.popleft() for _ in range(len(self._rows) if self._free is None else self._free)]
        self._free = None if self._free is None else 0
        for row in rows:
            row.rstrip()
        return rows
