from typing import Literal

from seamline.errors import SeamlineError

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


class LlmError(SeamlineError):
    """The one way for an adapter to fail. Keep the vendor's own words in the message."""

    def __init__(self, code: ErrorCode, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(code, message)
        self.retry_after = retry_after  # Seconds, if the server said.

    @property
    def retryable(self) -> bool:
        return self.code in ("RATE_LIMIT", "SERVER", "TRANSPORT", "PROTOCOL")
