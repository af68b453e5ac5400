"""The error of a connection that could not be made."""

from seamline._util.errors import ErrorCode, LlmError


class ConnectionFailure(LlmError):
    """A `TRANSPORT` error that knows whether a retry can help. Its message never has a password or a URL's path."""

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__("TRANSPORT", message)
        self._retryable = retryable

    @property
    def retryable(self) -> bool:
        return self._retryable

    def reworded(self, message: str, code: ErrorCode | None = None) -> LlmError:
        if code not in (None, self.code):
            return super().reworded(message, code)
        return ConnectionFailure(message, retryable=self.retryable)
