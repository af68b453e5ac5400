"""The text that the user is typing, and the history of earlier input."""

import asyncio
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer
from prompt_toolkit.document import Document
from prompt_toolkit.history import History

from seamline._util import logger
from seamline_plugins.faces.chat.terminal.menu import Menu

MAX_HISTORY_BYTES = 1 << 20  # Only this much of the end of the file is read.


class Editor:
    """Holds a draft message, and the answer to a menu. The draft is set aside while a menu is open."""

    def __init__(self, history: History, completer: Completer) -> None:
        self.draft = Buffer(history=history, completer=completer, complete_while_typing=True)
        self.answer = Buffer(on_text_changed=self._on_answer_changed)
        self.menu: Menu | None = None
        self.notice = ""  # A hint about the last key. The next key clears it.
        self._answered: asyncio.Future[str] | None = None

    @property
    def buffer(self) -> Buffer:
        return self.answer if self.menu else self.draft

    def restore(self, *texts: str) -> None:
        """Put `texts` back into the input, before whatever has been typed since."""
        if any(texts):
            self.draft.document = Document("\n".join(filter(None, [*texts, self.draft.text])))

    @contextmanager
    def show_menu(self, menu: Menu) -> Iterator[asyncio.Future[str]]:
        self.menu, self._answered = menu, asyncio.Future()
        try:
            yield self._answered
        finally:
            self.menu, self.notice = None, ""
            self.answer.reset()

    def move(self, step: int) -> None:
        """Move through the options, or move the cursor in a free-text answer."""
        assert self.menu
        if self.answer.text and not self.menu.is_searchable:
            if self.menu.takes_text and not self.menu.chosen:
                move_cursor = self.answer.cursor_up if step < 0 else self.answer.cursor_down
                move_cursor()
                return
            if not self.menu.chosen:
                self.restore(self.answer.text)
            self.answer.reset()
        self.menu.move(step)

    def confirm(self) -> None:
        assert self.menu and self._answered
        if (answer := self.menu.answer(self.answer.text)) is None:
            self.notice = "Choose one of the options first." if self.menu.options else "Type an answer first."
        elif not self._answered.done():
            self._answered.set_result(answer)

    def _on_answer_changed(self, answer: Buffer) -> None:
        if self.menu:
            self.menu.on_typed(answer.text)


class PrivateHistory(History):
    """The input of earlier chats, in a private file with one JSON string on each line."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._has_failed = False
        self._unsaved: list[str] = []

    def load_history_strings(self) -> Iterator[str]:
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - MAX_HISTORY_BYTES))
            for line in reversed(file.readlines()):
                with suppress(ValueError, RecursionError):
                    if isinstance(text := json.loads(line), str):
                        yield text

    def store_string(self, string: str) -> None:
        self._unsaved.append(string)  # Saved later: secrets to mask are not known until a turn has begun.

    def save(self, mask: Callable[[str], str]) -> None:
        lines, self._unsaved = [json.dumps(mask(text)) + "\n" for text in self._unsaved], []
        if not lines:
            return
        try:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with open(self._path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write("".join(lines).encode())
        except OSError as error:
            if not self._has_failed:
                logger.warning("Cannot keep the history in %s: %s.", self._path, error.strerror)
            self._has_failed = True
