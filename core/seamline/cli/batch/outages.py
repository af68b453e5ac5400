"""Tells a task's own failure from one that would hit every task, such as a missing key or a store that is down."""

from seamline._util.errors import SeamlineError
from seamline.cli.batch.attempt import LOST_SESSION, Attempt

IN_A_ROW = 10
_OWN = (
    *LOST_SESSION,
    "BAD_OUTPUT",
    "BUDGET",
    "CONTENT_FILTER",
    "CONTEXT_OVERFLOW",
    "DENIED",
    "MAX_STEPS",
    "MAX_TOKENS",
    "REPEATED_CALL",
)
_OF_THE_SETUP = ("AUTH", "QUOTA", "STORAGE")


def may_be_an_outage(error: SeamlineError | None) -> bool:
    return error is not None and error.code not in _OWN


class Outage:
    """Of one model. Such failures get no result until it shows that the model works for other tasks."""

    def __init__(self) -> None:
        self.error: SeamlineError | None = None  # Set once it is taken for an outage, for the rest of the run.
        self._held: list[Attempt] = []
        self._has_worked = False

    def hold(self, attempt: Attempt) -> None:
        self._held.append(attempt)
        if len(self._held) == IN_A_ROW:
            self.error = attempt.error

    def after_success(self) -> list[Attempt]:
        """The failures that were their tasks' own after all."""
        self._has_worked = True
        return self._released()

    def at_the_end(self) -> list[Attempt]:
        """The same, when no task is left that could show it."""
        errors = [attempt.error for attempt in self._held if attempt.error]
        if errors and not self._has_worked and all(error.code in _OF_THE_SETUP for error in errors):
            self.error = errors[-1]
        return self._released()

    def _released(self) -> list[Attempt]:
        if self.error:
            return []
        released, self._held = self._held, []
        return released
