"""The command's own process: its standard streams, its signals and its exit."""

import asyncio
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TextIO

from seamline._util import logger
from seamline._util.errors import SeamlineError
from seamline._util.secrets import without_secrets
from seamline.text import inert

EXIT_GRACE_SECONDS = 3


def open_closed_streams() -> None:
    """Open /dev/null for each closed standard stream. Otherwise the next opened file would take its descriptor."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115


def take_stdout() -> TextIO:
    """Return the real stdout. All other output then goes to stderr, even from a C library or a child process."""
    sys.stdout.flush()
    real = open(os.dup(1), "w", encoding="utf-8", errors="replace")  # noqa: SIM115
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return real


def log_to_stderr(debug: bool) -> None:
    class SafeFormatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return inert(without_secrets(super().format(record)))

    handler = logging.StreamHandler()
    handler.setFormatter(SafeFormatter())
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG if debug else logging.INFO)
    logger.propagate = False


def run(main: Callable[[], Coroutine[Any, Any, int]]) -> int:
    """Run the async function `main`, and return its result as the exit status. Call this last, and only once.

    SIGINT, SIGTERM or SIGHUP cancels `main`, and the status is then 128 plus the signal's number. The process is ended
    3 seconds after a signal or after `main` returns, even if a plugin has left a thread running.
    """
    from seamline._kernel.running import exits_as_errors

    status = 1
    signalled = False

    async def supervise() -> None:
        nonlocal status
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task

        def stop(number: int, _: object) -> None:
            nonlocal status, signalled
            if signalled:
                os._exit(status)
            status, signalled = 128 + number, True
            _exit_soon(status)
            if not loop.is_closed():
                loop.call_soon_threadsafe(task.cancel)

        # The loop's own signal handlers cannot run while a plugin or a full pipe blocks the loop.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # Respect nohup.
                signal.signal(number, stop)
        # Once the loop has any handler, every signal wakes the loop, even a signal that reaches another thread.
        loop.add_signal_handler(signal.SIGURG, lambda: None)
        try:
            with exits_as_errors():
                result = await main()
            status = status if signalled else result
        except asyncio.CancelledError:
            if not signalled:
                raise
        finally:
            _exit_soon(status)

    try:
        asyncio.run(supervise())
    except (Exception, KeyboardInterrupt):
        raise
    except BaseException as error:  # sys.exit() in a callback ends the loop, and its status may be 0.
        if not signalled:
            raise SeamlineError.of(error) from error
    return status


def _exit_soon(status: int) -> None:
    """End the process after a grace period, in case a plugin has left a thread or a task running."""
    timer = threading.Timer(EXIT_GRACE_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()
