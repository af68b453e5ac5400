"""Draws the live area: work in progress, a menu, the input and the status line. `PlainView` has the same methods."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer, CompletionState
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.layout import (
    BufferControl,
    ConditionalContainer,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    VerticalAlign,
    Window,
)
from prompt_toolkit.layout.processors import ConditionalProcessor, PasswordProcessor
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from rich.text import Text

from seamline_plugins.faces.chat.drawing.rows import ACCENT, DIM, PROMPT, WARNING, Rows, as_ansi, clip, fold, styled
from seamline_plugins.faces.chat.terminal.editor import Editor
from seamline_plugins.faces.chat.terminal.menu import Menu, Option
from seamline_plugins.faces.chat.terminal.output import LiveArea, terminal_size

FRAME_SECONDS = 0.1
MAX_OPTIONS = 10
MAX_COMPLETIONS = 6
SHORT_WINDOW_ROWS = 6  # A window this short has no room for the horizontal rule.


class FullView:
    reset = "\x1b[?2004l\x1b[?7h\x1b[?25h"  # Resets the terminal: no bracketed paste, wrapping on, cursor shown.

    def __init__(self, terminal: TextIO, editor: Editor, live: Callable[[], LiveArea], has_colour: bool) -> None:
        self._editor, self._live, self._has_colour = editor, live, has_colour
        self.output = _FrameOutput(terminal, has_colour)
        self._above: Rows = []
        self._below: Rows = []
        self._next_frame: asyncio.TimerHandle | None = None
        above = Window(FormattedTextControl(lambda: self._format(self._above)), height=lambda: len(self._above))
        below = Window(FormattedTextControl(lambda: self._format(self._below)), height=lambda: len(self._below))
        parts = [above, self._input(editor.draft), self._input(editor.answer), below]
        self.layout = Layout(HSplit(parts, align=VerticalAlign.TOP, window_too_small=Window()))

    def begin_frame(self, app: Application[None], finished: Rows) -> None:
        """Write the finished rows where the live area was, and lay out the new live area."""
        self.output.is_in_frame = True
        if finished:
            app.renderer.erase()
            self.write_rows(finished)
        self._lay_out(live := self._live())
        if self._next_frame:
            self._next_frame.cancel()
        if live.is_animated:
            self._next_frame = asyncio.get_running_loop().call_later(FRAME_SECONDS, app.invalidate)

    def end_frame(self, app: Application[None]) -> None:
        self.output.is_in_frame = False
        self.output.flush()

    def menu_intro(self, menu: Menu, width: int) -> Rows:
        """Return the rows that go into the scrollback when a menu opens."""
        return menu.heading

    def write_rows(self, rows: Rows) -> None:
        """Write rows while no live area is on the screen."""
        self.write("".join(as_ansi(row, self._has_colour) + "\r\n" for row in rows))

    def write(self, text: str) -> None:
        self.output.write_raw(text)
        self.output.flush()

    def _lay_out(self, live: LiveArea) -> None:
        """Lay out a frame. Keep the rule below the cursor, or a shrinking window would leave a copy of the rule."""
        editor, (height, columns) = self._editor, self.output.get_size()
        width, menu, completing = columns - 1, editor.menu, editor.draft.complete_state
        usual_hint = menu.hint if menu else live.hint
        hint = styled(editor.notice, WARNING) if editor.notice else styled(usual_hint, DIM)
        if completing and completing.completions and not menu:
            footer = _completions(completing, width, min(MAX_COMPLETIONS, height // 4))
        else:
            footer = [_status_line(Text() if menu else live.status, hint, width, bool(menu or editor.notice))]
        if height > SHORT_WINDOW_ROWS:
            footer.insert(0, styled("─" * width, DIM))
        self._below = footer[: height - 1]
        room = max(0, height - len(self._below) - self._input_height())
        if menu:
            gap = [Text()] if len(menu.heading) > 1 and menu.options else []
            rows = gap + _fit_menu(menu, width, room - 1)
        else:
            rows = fold(live.rows[-height:], width)
        self._above = [*rows, Text()][-room:] if room else []

    def _input_height(self) -> int:
        """Estimate the height of the input. The input scrolls if the estimate is too low."""
        height, columns = self.output.get_size()
        limit = max(1, height // 3)
        lines = self._editor.buffer.text[: limit * columns].split("\n")
        return min(limit, sum(Text(line).cell_len // max(1, columns - len(PROMPT)) + 1 for line in lines))

    def _input(self, buffer: Buffer) -> ConditionalContainer:
        is_secret = Condition(lambda: bool(self._editor.menu and self._editor.menu.is_secret))
        control = BufferControl(buffer, input_processors=[ConditionalProcessor(PasswordProcessor("•"), is_secret)])
        window = Window(
            control, height=lambda: Dimension.exact(self._input_height()), wrap_lines=True, get_line_prefix=self._margin
        )
        return ConditionalContainer(window, Condition(lambda: self._editor.buffer is buffer))

    def _margin(self, line: int, wraps: int) -> StyleAndTextTuples:
        mark, colour = ("? ", WARNING) if self._editor.menu else (PROMPT, ACCENT)
        return [(f"bold ansi{colour}", "  " if line or wraps else mark)]

    def _format(self, rows: Rows) -> ANSI:
        return ANSI("\n".join(as_ansi(row, self._has_colour) for row in rows))


class _FrameOutput(Vt100_Output):
    """Sends each frame in one write, so that nothing flickers. It never asks the terminal where the cursor is."""

    def __init__(self, terminal: TextIO, has_colour: bool) -> None:
        depth = ColorDepth.DEPTH_4_BIT if has_colour else ColorDepth.DEPTH_1_BIT
        super().__init__(terminal, lambda: terminal_size(terminal), default_color_depth=depth, enable_cpr=False)
        self.is_in_frame = False

    def flush(self) -> None:
        if not self.is_in_frame:
            with suppress(OSError):  # The terminal has hung up, and SIGHUP reports that.
                super().flush()


def _fit_menu(menu: Menu, width: int, room: int) -> Rows:
    """Draw as many options as fit in `room` rows. An option may take several rows."""
    attempts = (menu.rows(width, limit) for limit in range(MAX_OPTIONS, 0, -1))
    return next((rows for rows in attempts if len(rows) <= room), None) or menu.rows(width, 1)[: max(1, room)]


def _completions(state: CompletionState, width: int, limit: int) -> Rows:
    options = [Option(each.text, each.display_text, each.display_meta_text) for each in state.completions]
    return Menu([], options, is_searchable=True, default=state.complete_index).rows(width, max(1, limit))


def _status_line(status: Text, hint: Text, width: int, is_hint_needed: bool) -> Text:
    gap = width - status.cell_len - hint.cell_len
    if status and gap >= 2:
        return status + " " * gap + hint
    return clip((hint if is_hint_needed else status).copy(), width)
