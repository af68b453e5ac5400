"""What the two ways of drawing the live part have in common."""

import os
from collections.abc import Callable
from typing import NamedTuple, Protocol, TextIO

from prompt_toolkit.application import Application
from prompt_toolkit.data_structures import Size
from prompt_toolkit.layout import Layout
from prompt_toolkit.output import Output
from rich.text import Text

from seamline_plugins.faces.chat.drawing.rows import Rows
from seamline_plugins.faces.chat.terminal.menu import Menu


class Live(NamedTuple):
    """What is not final yet."""

    rows: Rows  # Above the input. If they do not fit, their end is shown.
    status: Text
    hint: str
    is_moving: bool = False


GetLive = Callable[[], Live]


class View(Protocol):
    layout: Layout
    output: Output
    reset: str  # What undoes its changes to the terminal's modes.

    def begin_frame(self, app: Application[None], finished: Rows) -> None:
        """Write the finished rows where the live part was."""

    def end_frame(self, app: Application[None]) -> None: ...

    def introduce(self, menu: Menu, width: int) -> Rows:
        """What goes into the scrollback when a menu opens."""

    def write_out(self, rows: Rows) -> None:
        """Where no live part is."""

    def write(self, text: str) -> None:
        """At once, and as it is."""


def size_of(terminal: TextIO) -> Size:
    try:
        columns, rows = os.get_terminal_size(terminal.fileno())
    except OSError:  # It has hung up.
        columns = rows = 0
    return Size(rows or 24, columns or 80)
