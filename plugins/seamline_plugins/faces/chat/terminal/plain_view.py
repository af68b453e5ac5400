"""For screen readers and dumb terminals: one line of input, no animation, and no escape sequences at all."""

from contextlib import suppress
from typing import TextIO

from prompt_toolkit.application import Application
from prompt_toolkit.layout import BufferControl, HSplit, Layout, Window
from prompt_toolkit.output import DummyOutput, Output
from rich.cells import cell_len, chop_cells

from seamline.text import inert, same_start
from seamline_plugins.faces.chat.drawing.rows import Rows, remark, safe, styled
from seamline_plugins.faces.chat.terminal.editor import Editor
from seamline_plugins.faces.chat.terminal.menu import Menu
from seamline_plugins.faces.chat.terminal.view import size_of

MOST_OPTIONS = 30


class PlainView:
    reset = ""

    def __init__(self, terminal: TextIO, editor: Editor) -> None:
        self._terminal, self._editor = terminal, editor
        self._line = ""  # As it stands on the screen.
        self._before_cursor = ""
        self._notice = ""
        # prompt_toolkit edits the buffers, and draws nothing.
        self.output: Output = DummyOutput()
        self.layout = Layout(HSplit([Window(BufferControl(buffer)) for buffer in (editor.draft, editor.answer)]))

    def begin_frame(self, app: Application[None], finished: Rows) -> None:
        is_news = self._editor.notice not in ("", self._notice)
        self._notice = self._editor.notice
        rows = [*finished, styled(self._notice)] if is_news else finished
        if rows:
            self.write_out(rows)

    def end_frame(self, app: Application[None]) -> None:
        before, after = ("", "") if app.is_done else self._input()
        self._draw(before, after)

    def introduce(self, menu: Menu, width: int) -> Rows:
        menu.is_numbered |= menu.is_searchable
        return menu.heading + menu.rows(width, MOST_OPTIONS) + remark(menu.hint, width)

    def write_out(self, rows: Rows) -> None:
        self._draw("", "")
        self.write("".join(inert(row.plain) + "\r\n" for row in rows))

    def write(self, text: str) -> None:
        with suppress(OSError):  # It has hung up, and a signal says so.
            self._terminal.write(text)
            self._terminal.flush()

    def _input(self) -> tuple[str, str]:
        """What goes before and after the cursor. Of a long input, that is the part that the cursor is in."""
        menu, document = self._editor.menu, self._editor.buffer.document
        if menu and menu.is_secret:
            return "? ", ""
        room = max(2, size_of(self._terminal).columns - 4)
        page = max(0, document.cursor_position - 1) // (room * 4) * (room * 4)
        before = (chop_cells(_in_one_line(document.text_before_cursor[page:]), room) or [""])[-1]
        after = _in_one_line(document.text_after_cursor[:room])
        after += f" [{_in_one_line(menu.chosen.label[:room])}]" if menu and menu.chosen else ""
        while after and cell_len(before + after) > room:
            after = after[:-1]
        return ("? " if menu else "> ") + before, after

    def _draw(self, before: str, after: str) -> None:
        """Only what has changed is written, so that a screen reader says no more than that."""
        line = before + after
        if (line, before) == (self._line, self._before_cursor):
            return
        same = line[: same_start(line, self._before_cursor)]  # The old line begins with that too.
        blanks = " " * (cell_len(self._line) - cell_len(line))
        back = "\b" * (cell_len(self._before_cursor) - cell_len(same))
        self.write(back + line[len(same) :] + blanks + "\b" * cell_len(after + blanks))
        self._line, self._before_cursor = line, before


def _in_one_line(text: str) -> str:
    return safe(text).replace("\n", "\\n")
