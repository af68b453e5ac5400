"""Detects a model or a middleware that has stalled."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from time import monotonic
from typing import Any

from seamline._util.errors import LlmError


class WaitCounter:
    """Counts the waits in progress that are not stalls: waits for a person, or for work with its own time limit."""

    def __init__(self) -> None:
        self.count = 0
        self.outer: AbstractContextManager[None] | None = None  # The parent session's counter, which counts them too.
        self._ended_at = monotonic()
        self._tools = 0  # How many of the waits are for a tool or a subagent.
        self._middleware = 0

    def __enter__(self) -> None:
        self.count += 1
        if self.outer:
            self.outer.__enter__()

    def __exit__(self, *_: object) -> None:
        self.count -= 1
        self._ended_at = monotonic()
        if self.outer:
            self.outer.__exit__(None, None, None)

    def idle_seconds(self, ignored: int = 0) -> float:
        """Return the seconds since the last wait ended. `ignored` is how many waits the caller is itself inside."""
        ignored = max(ignored, self._tools if self._middleware else 0)
        return 0 if self.count > ignored else monotonic() - self._ended_at

    @contextmanager
    def for_tool(self) -> Iterator[None]:
        """Wait for a tool. Middleware that runs during this wait can still stall."""
        self._tools += 1
        try:
            with self:
                yield
        finally:
            self._tools -= 1

    @contextmanager
    def in_middleware(self) -> Iterator[None]:
        """Wrap middleware that a tool may trigger. Its time counts as idle, unless it starts a wait of its own."""
        self._middleware += 1
        if self._tools:
            self._ended_at = monotonic()
        try:
            yield
        finally:
            self._middleware -= 1


class IdleTimer:
    """Cancels a task that waits too long for one chunk.

    `asyncio.timeout` around each chunk would cost more than the chunk does, so one timer serves the whole stream.
    """

    def __init__(self, seconds: float, middleware_idle: Callable[[], float] | None = None) -> None:
        self.seconds = seconds
        self.middleware_idle = middleware_idle  # For a timer around middleware: the middleware's idle seconds.
        self.task: asyncio.Task[Any] | None = None
        self.since = monotonic()
        self.expired = False
        self._loop = asyncio.get_running_loop()
        self._handle = self._loop.call_later(seconds, self._check)

    def resume(self) -> None:
        self.task, self.since = asyncio.current_task(self._loop), monotonic()

    def pause(self) -> None:
        """Stop counting while the consumer handles a chunk."""
        self.task = None

    @contextmanager
    def watch(self, route: str) -> Iterator[None]:
        """Start counting. Turn a cancellation by this timer, and no other, into a `TRANSPORT` error."""
        self.resume()
        try:
            yield
        except asyncio.CancelledError:
            if not (self.expired and self.task and self.task.uncancel() == 0):
                raise
            if self.middleware_idle:
                cause = f'llm/stream middleware held up the reply of "{route}" for {self.seconds:g} s.'
                advice = '"seamline seams" names its rows. If it is only slow, raise agent-loop.idle_timeout.'
                raise LlmError("TRANSPORT", f"{cause} {advice}") from None
            advice = "For a slow model, raise agent-loop.idle_timeout."
            raise LlmError("TRANSPORT", f'"{route}" sent nothing for {self.seconds:g} s. {advice}') from None
        finally:
            self._handle.cancel()

    def _check(self) -> None:
        seconds_left = self.since + self.seconds - monotonic() if self.task else self.seconds
        if self.middleware_idle:
            seconds_left = max(seconds_left, self.seconds - self.middleware_idle())
        if self.task and seconds_left <= 0:
            self.expired = True
            self.task.cancel()
        else:
            self._handle = self._loop.call_later(seconds_left, self._check)
