"""The exceptions that cross layers, and helpers for their messages."""

import asyncio
import errno
import time
from collections.abc import Awaitable, Iterable
from typing import Literal, TypeVar, cast

from seamline._util.secrets import without_secrets

Value = TypeVar("Value")


class SeamlineError(Exception):
    """An expected failure. `code` is stable, for programs. `message` names the cause and the fix, for people."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @staticmethod
    def of(cause: BaseException) -> "SeamlineError":
        """Convert any exception to a `SeamlineError` whose message has no secrets, and so is safe to show.

        A `SeamlineError` keeps its code. A full disk becomes `STORAGE`, and anything else becomes `INTERNAL`.
        """
        if isinstance(cause, SeamlineError):
            cause._reword(without_secrets(cause.message))
            return cause
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
            what = cause.filename or "the output"
            error = SeamlineError("STORAGE", f"cannot write {what}: {cause.strerror}. Free some space.")
        else:
            error = SeamlineError("INTERNAL", f"{without_secrets(explain(cause))}. --debug shows the traceback.")
        error.__cause__ = cause
        return error

    def _reword(self, message: str) -> None:
        if message != self.message:
            self.message, self.args = message, (self.code, message)


class CompositionError(SeamlineError):
    """A profile cannot run. `problems` lists every error that was found, each with its `file:line`."""

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = list(problems)
        super().__init__("COMPOSITION", "\n  ".join(["the profile cannot run.", *self.problems]))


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
    "BAD_CALL",
    "CONTENT_FILTER",
    "UNSUPPORTED",
]

FIRST_WAIT = 0.5
LONGEST_BACKOFF = 30
LONGEST_WAIT = 120  # If a server asks for a longer wait, the user should decide.
# In the message of a `CONTEXT_OVERFLOW`, a number follows these words if a rate limit caps the size of one request.
ACCOUNT_LIMIT = "The account's rate limit allows one request at most"


class LlmError(SeamlineError):
    """The error that an `llm` adapter raises. Keep the vendor's own words in the message."""

    def __init__(self, code: ErrorCode, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(code, message)
        self.retry_after = retry_after  # Seconds, if the server asked for a wait.

    @property
    def retryable(self) -> bool:
        return self.code in ("RATE_LIMIT", "SERVER", "TRANSPORT", "PROTOCOL", "BAD_CALL")

    def wait_before(self, retry: int, retries: int) -> float | None:
        """Return the seconds to wait before retry number `retry` (from 1) of `retries`, or None for no retry."""
        if not self.retryable or retry > retries:
            return None
        if self.code == "BAD_CALL":  # The server is well, so waiting would gain nothing.
            return 0
        if self.retry_after is None:
            import random

            return round(min(LONGEST_BACKOFF, FIRST_WAIT * 2.0 ** min(retry - 1, 10)) * random.uniform(1, 1.25), 2)
        return self.retry_after if self.retry_after <= LONGEST_WAIT else None

    def reworded(self, message: str, code: ErrorCode | None = None) -> "LlmError":
        """Return a copy with another message, and optionally another code."""
        return LlmError(code or cast(ErrorCode, self.code), message, retry_after=self.retry_after)

    def with_reset_time(self) -> "LlmError":
        """Add the time at which to try again, if the server asked for a wait that is too long for a retry."""
        if not self.retryable or (self.retry_after or 0) <= LONGEST_WAIT:
            return self
        reset = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(time.time() + min(self.retry_after or 0, 1e9)))
        return self.reworded(f"{self.message} The server asks to wait until {reset}. After that, use --continue.")


class _WrappedExit(Exception):
    """Wraps an exception, such as `SystemExit`, that `except Exception` would not catch."""


class PluginCode:
    """Encloses a call into a plugin, and turns `sys.exit()` and similar exceptions into ordinary exceptions.

    `KeyboardInterrupt` passes through, and so does a cancellation that was requested.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None or isinstance(error, Exception | KeyboardInterrupt | GeneratorExit):
            return
        if not (isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling()):
            raise _WrappedExit(explain(error)) from error


async def as_plugin_code(work: Awaitable[Value]) -> Value:
    with PluginCode():
        return await work


def explain(error: BaseException) -> str:
    """Describe any exception in one line."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, _WrappedExit) and error.__cause__:
        return explain(error.__cause__)
    if isinstance(error, SystemExit):
        return f"SystemExit: a plugin called sys.exit({'' if error.code is None else repr(error.code)})"
    if isinstance(error, asyncio.CancelledError):
        return "CancelledError: a plugin raised it, or cancelled its own task"
    return str(error) if isinstance(error, SeamlineError) else f"{type(error).__name__}: {error}"


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the nearest valid name, or else lists the choices."""
    import difflib

    names = sorted(set(valid))
    if nearest := difflib.get_close_matches(wrong[:100].lower(), names, n=1):
        return f'Did you mean "{nearest[0]}"?'
    if not names:
        return "There is none to choose from."
    shown = [*names[:30], "..."] if len(names) > 30 else names
    return f"Choose from: {', '.join(shown)}."


def suggest_by_word(wrong: str, valid: Iterable[str]) -> str:
    """Like `suggest`, but first offer the names that have `wrong` as whole words, as `mcp-client` has `mcp`."""
    names = sorted(set(valid))
    if not (related := [f'"{name}"' for name in names if f"-{wrong.lower()}-" in f"-{name}-"]):
        return suggest(wrong, names)
    return f"Did you mean {' or '.join(filter(None, [', '.join(related[:-1]), related[-1]]))}?"
