import random
import time
from typing import Literal, cast

from seamline._util.errors import SeamlineError

ErrorCode = Literal[
    "AUTH",
    "RATE_LIMIT",
    "QUOTA",
    "CONTEXT_OVERFLOW",
    "MODEL_NOT_FOUND",
    "BAD_REQUEST",
    "SERVER",
    "TRANSPORT",
    "PROTOCOL",
    "CONTENT_FILTER",
    "UNSUPPORTED",
]

FIRST_WAIT = 0.5
LONGEST_BACKOFF = 30
LONGEST_WAIT = 120  # If a server asks for more, the user had better decide.


class LlmError(SeamlineError):
    """The one way for an adapter to fail. Keep the vendor's own words in the message."""

    def __init__(self, code: ErrorCode, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(code, message)
        self.retry_after = retry_after  # Seconds, if the server said.

    @property
    def retryable(self) -> bool:
        return self.code in ("RATE_LIMIT", "SERVER", "TRANSPORT", "PROTOCOL")

    def wait_before(self, retry: int, retries: int) -> float | None:
        """Seconds to wait before that retry, which counts from 1. None if it should not be made."""
        if not self.retryable or retry > retries:
            return None
        if self.retry_after is None:
            return round(min(LONGEST_BACKOFF, FIRST_WAIT * 2.0 ** min(retry - 1, 10)) * random.uniform(1, 1.25), 2)
        return self.retry_after if self.retry_after <= LONGEST_WAIT else None

    def reworded(self, message: str, code: ErrorCode | None = None) -> "LlmError":
        return LlmError(code or cast(ErrorCode, self.code), message, retry_after=self.retry_after)

    def with_reset_time(self) -> "LlmError":
        """The same error, saying when to come back if the server's wait is too long to sit out."""
        if not self.retryable or (self.retry_after or 0) <= LONGEST_WAIT:
            return self
        reset = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(time.time() + min(self.retry_after or 0, 1e9)))
        return self.reworded(f"{self.message} The server asks to wait until {reset}. Go on then with --continue.")
