"""The view for screen readers and dumb terminals: one line of input, no animation, and no escape sequences."""

from contextlib import suppress
from typing import TextIO

from prompt_toolkit.application import Application
from prompt_toolkit.layout import BufferControl, HSplit, Layout, Window
from prompt_toolkit.output import DummyOutput
from rich.cells import cell_len, chop_cells

from seamline.text import inert, same_start
from seamline_plugins.faces.chat.drawing.rows import Rows, paragraph, sanitize, styled
from seamline_plugins.faces.chat.terminal.editor import Editor
from seamline_plugins.faces.chat.terminal.menu import Menu
from seamline_plugins.faces.chat.terminal.output import terminal_size

MAX_OPTIONS = 30


class PlainView:
    reset = ""

    def __init__(self, terminal: TextIO, editor: Editor) -> None:
        self._terminal, self._editor = terminal, editor
        self._line = ""  # The input line that is on the screen.
        self._before_cursor = ""
        self._notice = ""
        # prompt_toolkit edits the buffers, and draws nothing.
        self.output = DummyOutput()
        self.layout = Layout(HSplit([Window(BufferControl(buffer)) for buffer in (editor.draft, editor.answer)]))

    def begin_frame(self, app: Application[None], finished: Rows) -> None:
        has_new_notice = self._editor.notice not in ("", self._notice)
        self._notice = self._editor.notice
        rows = [*finished, styled(self._notice)] if has_new_notice else finished
        if rows:
            self.write_rows(rows)

    def end_frame(self, app: Application[None]) -> None:
        before, after = ("", "") if app.is_done else self._input()
        self._draw(before, after)

    def menu_intro(self, menu: Menu, width: int) -> Rows:
        menu.is_numbered |= menu.is_searchable
        return menu.heading + menu.rows(width, MAX_OPTIONS) + paragraph(menu.hint, width)

    def write_rows(self, rows: Rows) -> None:
        self._draw("", "")
        self.write("".join(inert(row.plain) + "\r\n" for row in rows))

    def write(self, text: str) -> None:
        with suppress(OSError):  # The terminal has hung up, and SIGHUP reports that.
            self._terminal.write(text)
            self._terminal.flush()

    def _input(self) -> tuple[str, str]:
        """Return the text before and after the cursor. A long input is cut to the part that holds the cursor."""
        menu, document = self._editor.menu, self._editor.buffer.document
        if menu and menu.is_secret:
            return "? ", ""
        room = max(2, terminal_size(self._terminal).columns - 4)
        page = max(0, document.cursor_position - 1) // (room * 4) * (room * 4)
        before = (chop_cells(_in_one_line(document.text_before_cursor[page:]), room) or [""])[-1]
        after = _in_one_line(document.text_after_cursor[:room])
        after += f" [{_in_one_line(menu.chosen.label[:room])}]" if menu and menu.chosen else ""
        while after and cell_len(before + after) > room:
            after = after[:-1]
        return ("? " if menu else "> ") + before, after

    def _draw(self, before: str, after: str) -> None:
        """Write only what has changed, so that a screen reader does not repeat the line."""
        line = before + after
        if (line, before) == (self._line, self._before_cursor):
            return
        same = line[: same_start(line, self._before_cursor)]  # The start that both lines share.
        blanks = " " * (cell_len(self._line) - cell_len(line))
        back = "\b" * (cell_len(self._before_cursor) - cell_len(same))
        self.write(back + line[len(same) :] + blanks + "\b" * cell_len(after + blanks))
        self._line, self._before_cursor = line, before


def _in_one_line(text: str) -> str:
    return sanitize(text).replace("\n", "\\n")
