"""Reads the keyboard, tells a paste from typing, and binds the keys that go beyond prompt_toolkit's Emacs keys."""

import select
import time
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Protocol, TextIO

from prompt_toolkit.filters import Condition
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyBindings, KeyPress, KeyPressEvent
from prompt_toolkit.keys import Keys

from seamline_plugins.faces.chat.terminal.editor import Editor

PAUSE_SECONDS = 0.04  # Keys that come closer together than this are one burst.
MAX_TYPED_BURST = 200
LONE_ESCAPE = Keys.F24  # Replaces Escape, after which prompt_toolkit would wait for the rest of an Alt key.
_ALT_ENTER = "\x1b\r"


class Keyboard(Vt100Input):
    """Detects unmarked pastes. A burst that may be a paste is held until prompt_toolkit flushes after a pause."""

    def __init__(self, stdin: TextIO) -> None:
        super().__init__(stdin)
        self._burst: list[KeyPress] = []
        self._last_key_at = 0.0

    @property
    def idle_seconds(self) -> float:
        return 0 if self._burst or self._has_unread() else time.monotonic() - self._last_key_at

    def read_keys(self) -> list[KeyPress]:
        self._last_key_at = time.monotonic()
        self._burst += super().read_keys()
        if len(self._burst) > MAX_TYPED_BURST or any(key.key == Keys.Enter for key in self._burst):
            return []  # This may be a paste.
        keys, self._burst = self._burst, []
        return keys

    def flush_keys(self) -> list[KeyPress]:
        if self._has_unread():  # This process stalled, and the input did not pause.
            return []
        keys, self._burst = self._burst + super().flush_keys(), []
        if _is_paste(keys):
            return list(_as_pastes(keys))
        if keys and keys[-1].key == Keys.Escape:
            keys[-1] = KeyPress(LONE_ESCAPE, "")
        return keys

    def _has_unread(self) -> bool:
        return not self.closed and bool(select.select([self.fileno()], [], [], 0)[0])


def _is_paste(keys: list[KeyPress]) -> bool:
    """A short line that ends in Enter counts as typing, since a slow connection delivers typing in bursts."""
    texts = [key for key in keys if not isinstance(key.key, Keys) or key.key in (Keys.Enter, Keys.ControlJ, Keys.Tab)]
    return len(texts) > MAX_TYPED_BURST or any(key.key == Keys.Enter for key in texts[:-1])


def _as_pastes(keys: list[KeyPress]) -> Iterator[KeyPress]:
    """Turn a burst into paste events. Backspace and Ctrl-C stay keys, since after a stall the burst may be typing."""
    for is_key, run in groupby(keys, lambda key: key.key in (Keys.Backspace, Keys.ControlC)):
        if is_key:
            yield from run
        else:
            yield KeyPress(Keys.BracketedPaste, "".join(key.data for key in run).replace(_ALT_ENTER, "\n"))


class Actions(Protocol):
    def submit(self, text: str) -> None: ...

    def interrupt(self) -> bool:
        """Stop what is running, and return whether anything was."""

    def withdraw(self) -> bool:
        """Take back the last queued message, and return whether there was one."""


def key_bindings(editor: Editor, actions: Actions, close: Callable[[], None]) -> KeyBindings:
    keys, draft = KeyBindings(), editor.draft
    in_menu = Condition(lambda: editor.menu is not None)
    has_warned = False

    @keys.add("enter", filter=~in_menu)
    def send(event: KeyPressEvent) -> None:
        if draft.complete_state and draft.complete_state.current_completion:
            draft.complete_state = None
        elif draft.document.char_before_cursor == "\\" and draft.document.is_cursor_at_the_end_of_line:
            draft.delete_before_cursor()
            draft.insert_text("\n")
        elif (text := draft.text).strip():
            draft.reset(append_to_history=True)
            actions.submit(text)

    @keys.add("enter", filter=in_menu)
    def confirm(event: KeyPressEvent) -> None:
        editor.confirm()

    @keys.add("escape", "enter")
    @keys.add("c-j")
    def new_line(event: KeyPressEvent) -> None:
        editor.buffer.insert_text("\n")

    @keys.add("tab", filter=~in_menu)
    def complete(event: KeyPressEvent) -> None:
        if not draft.complete_state:
            draft.start_completion(select_first=True)
        elif len(completions := draft.complete_state.completions) == 1:
            draft.apply_completion(completions[0])
        else:
            draft.complete_next()

    @keys.add("backspace", filter=~in_menu)
    def erase(event: KeyPressEvent) -> None:
        draft.delete_before_cursor()
        draft.start_completion()

    @keys.add("up", filter=~in_menu)
    def go_back(event: KeyPressEvent) -> None:
        if draft.text or not actions.withdraw():
            draft.auto_up()

    @keys.add("up", filter=in_menu)
    @keys.add("down", filter=in_menu)
    def choose(event: KeyPressEvent) -> None:
        editor.move(-1 if event.key_sequence[0].key == "up" else 1)

    @keys.add(LONE_ESCAPE)
    @keys.add("escape", LONE_ESCAPE)
    def escape(event: KeyPressEvent) -> None:
        if draft.complete_state and not editor.menu:
            draft.cancel_completion()
        else:
            actions.interrupt()

    @keys.add("c-c")
    def stop(event: KeyPressEvent) -> None:
        nonlocal has_warned
        if actions.interrupt():
            has_warned = False
        elif draft.text:
            draft.reset()  # Keep it out of the history: it may be a secret that was pasted by mistake.
            has_warned = False
        elif event.is_repeat and has_warned:
            close()
        else:
            editor.notice, has_warned = "Press Ctrl-C again to quit.", True

    @keys.add("c-d", filter=Condition(lambda: not editor.buffer.text))
    def quit(event: KeyPressEvent) -> None:
        close()

    @keys.add("c-z")
    def suspend(event: KeyPressEvent) -> None:
        event.app.suspend_to_background()

    return keys
