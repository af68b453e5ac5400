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
    """Some supervisors start a program with these closed. The first file to be opened would then stand in for one."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115


def take_stdout() -> TextIO:
    """The real stdout. From now on, whatever else is printed, even by a C library or a child, goes to stderr."""
    sys.stdout.flush()
    real = open(os.dup(1), "w", encoding="utf-8", errors="replace")  # noqa: SIM115
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return real


def log_to_stderr(debug: bool) -> None:
    class Inert(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return inert(without_secrets(super().format(record)))

    handler = logging.StreamHandler()
    handler.setFormatter(Inert())
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG if debug else logging.INFO)
    logger.propagate = False


def run(main: Callable[[], Coroutine[Any, Any, int]]) -> int:
    """Run `main` for its exit status. A signal cancels it, and gives 128 plus the signal's number."""
    from seamline._kernel.running import exits_as_errors

    status = 1
    signalled = False

    async def supervised() -> None:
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

        # Not the loop's own handlers, which cannot run while a plugin or a full pipe blocks the loop.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # Respect nohup.
                signal.signal(number, stop)
        # With any handler of its own, every signal wakes the loop, even one that reaches another thread.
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
        asyncio.run(supervised())
    except (Exception, KeyboardInterrupt):
        raise
    except BaseException as error:  # sys.exit() in a callback ends the loop, and its status may be 0.
        if not signalled:
            raise SeamlineError.of(error) from error
    return status


def _exit_soon(status: int) -> None:
    """A thread or task that a plugin left behind must not keep the process alive."""
    timer = threading.Timer(EXIT_GRACE_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()
