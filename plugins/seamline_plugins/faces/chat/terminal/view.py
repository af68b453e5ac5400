"""The interface that the full view and the plain view share."""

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


class LiveArea(NamedTuple):
    """The part of the screen that is not final yet, and is redrawn in each frame."""

    rows: Rows  # Drawn above the input. If the rows do not fit, the last rows are shown.
    status: Text
    hint: str
    is_animated: bool = False


GetLiveArea = Callable[[], LiveArea]


class View(Protocol):
    layout: Layout
    output: Output
    reset: str  # The escape sequences that undo the view's changes to the terminal's modes.

    def begin_frame(self, app: Application[None], finished: Rows) -> None:
        """Write the finished rows where the live area was."""

    def end_frame(self, app: Application[None]) -> None: ...

    def menu_intro(self, menu: Menu, width: int) -> Rows:
        """Return the rows that go into the scrollback when a menu opens."""

    def write_rows(self, rows: Rows) -> None:
        """Write rows while no live area is on the screen."""

    def write(self, text: str) -> None:
        """Write `text` at once, unchanged."""


def terminal_size(terminal: TextIO) -> Size:
    try:
        columns, rows = os.get_terminal_size(terminal.fileno())
    except OSError:  # The terminal has hung up.
        columns = rows = 0
    return Size(rows or 24, columns or 80)
