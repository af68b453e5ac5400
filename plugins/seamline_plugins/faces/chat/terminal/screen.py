"""The prompt_toolkit application that owns the terminal while the chat runs."""

import asyncio
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TextIO

from prompt_toolkit.application import Application

from seamline import SeamlineError
from seamline_plugins.faces.chat.drawing import blocks
from seamline_plugins.faces.chat.drawing.rows import ACCENT, DIM, WARNING, paragraph
from seamline_plugins.faces.chat.terminal.editor import Editor
from seamline_plugins.faces.chat.terminal.full_view import FullView
from seamline_plugins.faces.chat.terminal.keyboard import PAUSE_SECONDS, Actions, Keyboard, key_bindings
from seamline_plugins.faces.chat.terminal.menu import Menu, Option
from seamline_plugins.faces.chat.terminal.output import LiveArea, Scrollback, terminal_size
from seamline_plugins.faces.chat.terminal.plain_view import PlainView
from seamline_plugins.faces.chat.terminal.safeguards import capture_output, restore_on_signal

# An unexpected question takes keys only after it has been visible, and the keyboard idle, for these times.
MIN_VISIBLE_SECONDS = 0.4
IDLE_SECONDS, DRAFT_IDLE_SECONDS = 0.5, 1.5


class Screen:
    def __init__(
        self, terminal: TextIO, editor: Editor, actions: Actions, live: Callable[[], LiveArea], is_plain: bool
    ) -> None:
        self.is_plain = is_plain or os.environ.get("TERM") in ("dumb", "unknown")
        self.editor = editor
        self.out = Scrollback(lambda: terminal_size(terminal).columns, self.refresh)
        self._terminal = terminal
        self._keyboard = Keyboard(sys.stdin)
        self._menu_lock = asyncio.Lock()
        has_colour = not os.environ.get("NO_COLOR")
        view = PlainView(terminal, editor) if self.is_plain else FullView(terminal, editor, live, has_colour)
        self._view = view
        self._app = Application[None](
            view.layout,
            key_bindings=key_bindings(editor, actions, self.close),
            input=self._keyboard,
            output=view.output,
            erase_when_done=True,
            min_redraw_interval=0.02,
            before_render=lambda app: view.begin_frame(app, self.out.take()),
            after_render=view.end_frame,
        )
        self._app.ttimeoutlen = PAUSE_SECONDS
        self._app.key_processor.before_key_press += self._clear_notice
        self._app.layout.focus(editor.draft)

    @property
    def height(self) -> int:
        return terminal_size(self._terminal).rows

    async def run(self, on_start: Callable[[], None]) -> None:
        """Run until `close` is called, or until the terminal is gone."""
        try:
            with (
                suppress(EOFError),
                restore_on_signal(self._terminal.fileno(), self._view.reset),
                capture_output(lambda line: self.say(line, WARNING)),
            ):
                await self._app.run_async(on_start, set_exception_handler=False, handle_sigint=False)
        finally:
            self.flush()

    def close(self) -> None:
        if self._app.is_running and not self._app.is_done:
            self._app.exit()

    def refresh(self) -> None:
        """Ask for a redraw. Any thread may call this."""
        self._app.invalidate()

    def flush(self) -> None:
        """Write the finished rows. This is for when the application is not running."""
        self._view.write_rows(self.out.take())

    def ring(self) -> None:
        self._view.write("\a")

    def say(self, text: str, style: str = DIM) -> None:
        self.out.write(paragraph(text, self.out.width, style), "remarks")

    def show_error(self, error: BaseException) -> None:
        self.out.write(blocks.failure(str(SeamlineError.of(error)), self.out.width))

    async def choose(self, question: str, options: Sequence[Option], default: int = 0) -> str:
        hint = "↑ ↓ or a number, then Enter. Esc cancels."
        return await self.ask(Menu(blocks.question(question, self.out.width), options, hint=hint, default=default))

    async def search(
        self, question: str, options: Sequence[Option], *, takes_text: bool = False, has_default: bool = True
    ) -> str:
        heading, hint = blocks.question(question, self.out.width), "Type to narrow, or ↑ ↓, then Enter. Esc cancels."
        default = 0 if options and has_default else None
        menu = Menu(heading, options, hint=hint, takes_text=takes_text, is_searchable=True, default=default)
        return await self.ask(menu)

    async def ask_for_text(self, question: str, *, is_secret: bool = False) -> str:
        heading, hint = blocks.question(question, self.out.width), "Enter confirms. Esc cancels."
        return await self.ask(Menu(heading, hint=hint, takes_text=True, is_secret=is_secret))

    async def ask(self, menu: Menu, *, is_unexpected: bool = False) -> str:
        """Return the chosen option's value, or the typed text. Cancelling the call removes the menu."""
        async with self._menu_lock:
            self.out.write(self._view.menu_intro(menu, self.out.width), menu)
            with self.out.hold_output():  # Keeps a subagent's progress from pushing the question out of view.
                if is_unexpected:
                    await self._wait_until_seen()
                answer = await self._wait_for_answer(menu, keeps_typing=is_unexpected)
        label = menu.chosen.label if menu.chosen else answer
        self.out.write(paragraph("(not shown)" if menu.is_secret else label, self.out.width, ACCENT, "  → "), menu)
        return answer

    async def _wait_until_seen(self) -> None:
        """Wait, so that text typed before the user saw the question cannot answer it."""
        await asyncio.sleep(MIN_VISIBLE_SECONDS)
        while self._keyboard.idle_seconds < (DRAFT_IDLE_SECONDS if self.editor.draft.text else IDLE_SECONDS):
            await asyncio.sleep(0.05)

    async def _wait_for_answer(self, menu: Menu, keeps_typing: bool) -> str:
        try:
            with self.editor.show_menu(menu) as answered:
                self._focus()
                try:
                    return await answered
                except asyncio.CancelledError:
                    if keeps_typing:
                        self.editor.restore(self.editor.answer.text)
                    raise
        finally:
            self._focus()

    def _focus(self) -> None:
        self._app.layout.focus(self.editor.buffer)
        self.refresh()

    def _clear_notice(self, _: object) -> None:
        self.editor.notice = ""
