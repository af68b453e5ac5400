from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from seamline._util.errors import SeamlineError
from seamline.llm import Input, Request, Thinking, Usage
from seamline.sessions import Session

Validator = Callable[[str], Awaitable[str | None]]  # Given the answer, it says what is wrong with it, if anything.


@dataclass(frozen=True)
class Turn:
    """What a provider of `agent` is asked to do. `agent/turn` middleware wraps it, and returns the `Result`."""

    session: Session
    content: Sequence[Input]
    model: str | None = None  # Instead of the session's or the profile's.
    schema: dict[str, Any] | None = None  # A JSON Schema for the answer.
    thinking: Thinking | None = None  # Instead of the profile's.
    has_begun: bool = False  # Another process has logged its start, and perhaps some steps. This one goes on with it.
    validate: Validator | None = None  # The turn is not completed with an answer that this refuses.


@dataclass(frozen=True)
class Step:
    """One request and the tool calls of its reply. `agent/step` middleware wraps it, and returns the `Reply`."""

    session: Session
    number: int  # Counts from 1 in each turn.
    template: Request  # All but the messages.
    retries: int = 0  # Extra tries that each of its requests may have.
    validate: Validator | None = None  # That of the turn.

    @property
    def request(self) -> Request:
        """With the history as it stands now, so it shows a `history/replace` that was just appended."""
        return self.template._with(messages=tuple(self.session.history.messages), is_step=True)


@dataclass(frozen=True)
class Result:
    """How a turn ended."""

    text: str
    usage: Usage  # Of this turn.
    session_id: str
    outcome: Literal["completed", "failed"] = "completed"
    error: SeamlineError | None = None
    _: KW_ONLY
    session_usage: Usage = field(default_factory=Usage)  # Of all its turns.
    output: Any = None  # The answer as an object, if `Harness.run` was given `output`.

    @staticmethod
    def of(session: Session, text: str, error: SeamlineError | None = None) -> "Result":
        """For the turn that has just ended."""
        turn, total = session.history.turn_usage, session.history.usage
        if error:
            error._reword(session.masked(error.message))
        outcome: Literal["completed", "failed"] = "failed" if error else "completed"
        return Result(session.masked(text), turn, session.id, outcome, error, session_usage=total)


class TurnFailed(SeamlineError):
    """Raised by `Harness`, with the code of the cause. The session, named in `result`, can be resumed."""

    def __init__(self, error: SeamlineError, result: Result) -> None:
        super().__init__(error.code, error.message)
        self.result = result
