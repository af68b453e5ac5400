"""Catches what is logged or printed while the chat runs, by Python or not, so that it cannot tear the screen."""

import os
import signal
import sys
import termios
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

LONGEST_LINE = 1 << 14
_STREAMS = (1, 2)  # Both lead to stderr by now.
_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def captured(on_line: Callable[[str], object]) -> Iterator[None]:
    """`on_line` is called in another thread. A stderr that leads to a file is left alone."""
    if not os.isatty(2):
        yield
        return
    real, (outlet, inlet) = os.dup(2), os.pipe()
    is_over = False

    def relay() -> None:
        # Any kind of line end will do, so that a progress bar is seen too.
        with open(outlet, encoding="utf-8", errors="replace") as pipe, open(real, "w", encoding="utf-8") as terminal:
            while line := pipe.readline(LONGEST_LINE):
                if is_over:  # A child that was started meanwhile still holds the pipe.
                    with suppress(OSError):
                        print(line, end="", file=terminal, flush=True)
                elif line.strip():
                    on_line(line.rstrip())

    # In a thread, or a long print on the loop would wait for ever for room in the pipe.
    reader = threading.Thread(target=relay, daemon=True)
    reader.start()
    _lead_to(inlet)
    os.close(inlet)
    try:
        yield
    finally:
        _lead_to(real)
        reader.join(0.2)
        is_over = True


def _lead_to(target: int) -> None:
    with suppress(OSError):
        sys.stderr.flush()
    for stream in _STREAMS:
        os.dup2(target, stream)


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
