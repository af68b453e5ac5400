"""Protects the terminal while the chat runs: captures stray output, and restores the terminal's modes on a signal."""

import os
import signal
import sys
import termios
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

MAX_LINE_LENGTH = 1 << 14
_STREAMS = (1, 2)  # The launcher has already pointed stdout at stderr.
_EXIT_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def capture_output(on_line: Callable[[str], object]) -> Iterator[None]:
    """Pass each printed or logged line to `on_line`, in another thread. A redirected stderr is left alone."""
    if not os.isatty(2):
        yield
        return
    real, (read_end, write_end) = os.dup(2), os.pipe()
    is_over = False

    def relay() -> None:
        # Text mode also ends a line at \r, so that a progress bar shows too.
        with open(read_end, encoding="utf-8", errors="replace") as pipe, open(real, "w", encoding="utf-8") as terminal:
            while line := pipe.readline(MAX_LINE_LENGTH):
                if is_over:  # A child process that started during the chat still holds the pipe.
                    with suppress(OSError):
                        print(line, end="", file=terminal, flush=True)
                elif line.strip():
                    on_line(line.rstrip())

    # Without a thread, a long print on the event loop would wait forever for room in the pipe.
    reader = threading.Thread(target=relay, daemon=True)
    reader.start()
    _redirect_to(write_end)
    os.close(write_end)
    try:
        yield
    finally:
        _redirect_to(real)
        reader.join(0.2)
        is_over = True


def _redirect_to(target: int) -> None:
    with suppress(OSError):
        sys.stderr.flush()
    for stream in _STREAMS:
        os.dup2(target, stream)


@contextmanager
def restore_on_signal(screen: int, reset: str) -> Iterator[None]:
    """Restore the terminal inside the signal handler. If a plugin blocks the event loop, no other cleanup runs."""
    modes = termios.tcgetattr(0)
    handlers = {number: handler for number in _EXIT_SIGNALS if callable(handler := signal.getsignal(number))}

    def restore(number: int, frame: FrameType | None) -> None:
        with suppress(OSError, termios.error):  # After a hang-up there is no terminal.
            termios.tcsetattr(0, termios.TCSANOW, modes)
            os.write(screen, reset.encode())
        handlers[signal.Signals(number)](number, frame)

    for number in handlers:
        signal.signal(number, restore)
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
