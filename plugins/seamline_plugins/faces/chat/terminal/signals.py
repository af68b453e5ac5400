"""Restores the terminal as soon as a signal comes. If a plugin blocks the loop, nothing else would."""

import os
import signal
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def restored_on_signal(keyboard: int, screen: int, reset: str) -> Iterator[None]:
    modes = termios.tcgetattr(keyboard)
    handlers = {number: handler for number in _ENDINGS if callable(handler := signal.getsignal(number))}

    def restore(number: int, frame: FrameType | None) -> None:
        with suppress(OSError, termios.error):  # After a hang-up there is no terminal.
            termios.tcsetattr(keyboard, termios.TCSANOW, modes)
            os.write(screen, reset.encode())
        handlers[signal.Signals(number)](number, frame)

    for number in handlers:
        signal.signal(number, restore)
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
