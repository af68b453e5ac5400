"""Tells a paste from typing, even where the terminal does not mark it."""

import select
import time
from collections.abc import Iterator
from itertools import groupby
from typing import TextIO

from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

PAUSE_SECONDS = 0.04  # Keys that come closer together than this are one burst.
MOST_TYPED_AT_ONCE = 200
LONE_ESCAPE = Keys.F24  # Under its own name, it would wait to see if it is the start of Alt and a key.
_ALT_ENTER = "\x1b\r"


class Keyboard(Vt100Input):
    """Holds back a burst that may be a paste until prompt_toolkit flushes it, which it does after a pause."""

    def __init__(self, stdin: TextIO) -> None:
        super().__init__(stdin)
        self._burst: list[KeyPress] = []
        self._last_key_at = 0.0

    @property
    def quiet_seconds(self) -> float:
        return 0 if self._burst or self._has_unread() else time.monotonic() - self._last_key_at

    def read_keys(self) -> list[KeyPress]:
        self._last_key_at = time.monotonic()
        self._burst += super().read_keys()
        may_be_paste = len(self._burst) > MOST_TYPED_AT_ONCE or any(key.key == Keys.Enter for key in self._burst)
        return [] if may_be_paste else self._take()

    def flush_keys(self) -> list[KeyPress]:
        if self._has_unread():  # The pause was this process's own.
            return []
        self._burst += super().flush_keys()
        keys = self._take()
        if _is_paste(keys):
            return list(_as_pastes(keys))
        if keys and keys[-1].key == Keys.Escape:
            keys[-1] = KeyPress(LONE_ESCAPE, "")
        return keys

    def _take(self) -> list[KeyPress]:
        keys, self._burst = self._burst, []
        return keys

    def _has_unread(self) -> bool:
        return not self.closed and bool(select.select([self.fileno()], [], [], 0)[0])


def _is_paste(keys: list[KeyPress]) -> bool:
    """A short line and Enter is taken for typing, since a slow link delivers typing so."""
    texts = [key for key in keys if not isinstance(key.key, Keys) or key.key in (Keys.Enter, Keys.ControlJ, Keys.Tab)]
    return len(texts) > MOST_TYPED_AT_ONCE or any(key.key == Keys.Enter for key in texts[:-1])


def _as_pastes(keys: list[KeyPress]) -> Iterator[KeyPress]:
    """After a stall it may be typing all the same, so Backspace and Ctrl-C stay keys."""
    for is_key, run in groupby(keys, lambda key: key.key in (Keys.Backspace, Keys.ControlC)):
        if is_key:
            yield from run
        else:
            yield KeyPress(Keys.BracketedPaste, "".join(key.data for key in run).replace(_ALT_ENTER, "\n"))
