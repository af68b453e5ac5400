"""Notices connections, processes and writes, through Python's audit events."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

_EVENTS = ("socket.connect", "socket.bind", "socket.getaddrinfo", "subprocess.Popen", "os.system")
_noticed: ContextVar[list[str] | None] = ContextVar("noticed", default=None)


@contextmanager
def side_effects() -> Iterator[list[str]]:
    """Those of imports do not count, since libraries have their own."""
    _listen()
    token = _noticed.set(noticed := list[str]())
    try:
        yield noticed
    finally:
        _noticed.reset(token)


@cache
def _listen() -> None:
    """Once, since a hook cannot be removed."""
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if (noticed := _noticed.get()) is None:
        return
    is_write = event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if (is_write or event in _EVENTS) and not _is_importing():
        noticed.append(f"writing {arguments[0]}" if is_write else event)


def _is_importing() -> bool:
    return any(frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in traceback.walk_stack(None))
