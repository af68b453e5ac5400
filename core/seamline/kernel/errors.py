"""Every expected failure is a `SeamlineError` with a stable code. Its message names the cause and the fix."""

import errno
from collections.abc import Iterable


class SeamlineError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @staticmethod
    def of(cause: BaseException) -> "SeamlineError":
        """The cause itself if it is one, `STORAGE` for a full disk, and otherwise an `INTERNAL` that names it."""
        if isinstance(cause, SeamlineError):
            return cause
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
            what = cause.filename or "the output"
            error = SeamlineError("STORAGE", f"cannot write {what}: {cause.strerror}. Free some space.")
        else:
            error = SeamlineError("INTERNAL", f"{explain(cause)}. --debug shows the traceback.")
        error.__cause__ = cause
        return error


class CompositionError(SeamlineError):
    """A profile cannot run. `problems` has every mistake that was found, each starting with its `file:line`."""

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = list(problems)
        super().__init__("COMPOSITION", "\n  ".join(["the profile cannot run.", *self.problems]))


def explain(error: BaseException) -> str:
    """One line for any exception, expected or not."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) if isinstance(error, SeamlineError) else f"{type(error).__name__}: {error}"


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or else the choices."""
    import difflib

    names = sorted(set(valid))
    if nearest := difflib.get_close_matches(wrong[:100].lower(), names, n=1):
        return f'Did you mean "{nearest[0]}"?'
    if not names:
        return "There is none to choose from."
    shown = [*names[:30], "..."] if len(names) > 30 else names
    return f"Choose from: {', '.join(shown)}."
