import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from time import monotonic
from typing import Any

from seamline._util.errors import LlmError


class Waits:
    """Counts the waits in progress that are no stall, since they are for a person or have a limit of their own."""

    def __init__(self) -> None:
        self.count = 0
        self.outer: AbstractContextManager[None] | None = None  # Whose wait each of these is too.
        self._ended_at = monotonic()
        self._tools = 0  # Of the waits, those for a tool or a subagent.
        self._guards = 0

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
        """Since the last wait. `ignored` is the number of those that the caller is itself inside."""
        ignored = max(ignored, self._tools if self._guards else 0)
        return 0 if self.count > ignored else monotonic() - self._ended_at

    @contextmanager
    def for_tool(self) -> Iterator[None]:
        """A wait that does not excuse the middleware which runs inside it."""
        self._tools += 1
        try:
            with self:
                yield
        finally:
            self._tools -= 1

    @contextmanager
    def in_middleware(self) -> Iterator[None]:
        """Around middleware that a tool may call. Its time is idle, unless it has a wait of its own."""
        self._guards += 1
        if self._tools:
            self._ended_at = monotonic()
        try:
            yield
        finally:
            self._guards -= 1


class IdleTimer:
    """Cancels the task that waits too long for one chunk.

    `asyncio.timeout` around each chunk would cost more than the chunk does. This keeps one timer for the stream.
    """

    def __init__(self, seconds: float, middleware_idle: Callable[[], float] | None = None) -> None:
        self.seconds = seconds
        self.middleware_idle = middleware_idle  # For the timer around middleware: how long that has waited for nothing.
        self.waiting: asyncio.Task[Any] | None = None
        self.since = monotonic()
        self.expired = False
        self._loop = asyncio.get_running_loop()
        self._handle = self._loop.call_later(seconds, self._check)

    def resume(self) -> None:
        self.waiting, self.since = asyncio.current_task(self._loop), monotonic()

    def pause(self) -> None:
        """While the consumer has the chunk, the time is not the model's."""
        self.waiting = None

    @contextmanager
    def watching(self, route: str) -> Iterator[None]:
        """Turns its own cancellation, and no other, into an error."""
        self.resume()
        try:
            yield
        except asyncio.CancelledError:
            if not (self.expired and self.waiting and self.waiting.uncancel() == 0):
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
        left = self.since + self.seconds - monotonic() if self.waiting else self.seconds
        if self.middleware_idle:
            left = max(left, self.seconds - self.middleware_idle())
        if self.waiting and left <= 0:
            self.expired = True
            self.waiting.cancel()
        else:
            self._handle = self._loop.call_later(left, self._check)
