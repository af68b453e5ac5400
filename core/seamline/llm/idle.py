import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from seamline.llm.errors import LlmError


class IdleTimer:
    """Cancels the task that waits too long for one chunk.

    `asyncio.timeout` around each chunk would cost more than the chunk does. This keeps one timer for the stream.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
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
            advice = "For a slow model, raise agent-loop.idle_timeout."
            raise LlmError("TRANSPORT", f'"{route}" sent nothing for {self.seconds:g} s. {advice}') from None
        finally:
            self._handle.cancel()

    def _check(self) -> None:
        left = self.since + self.seconds - monotonic() if self.waiting else self.seconds
        if self.waiting and left <= 0:
            self.expired = True
            self.waiting.cancel()
        else:
            self._handle = self._loop.call_later(left, self._check)
