"""The values that `agent` middleware receives and returns."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from seamline._util.errors import SeamlineError
from seamline.llm import Citation, Input, Request, Thinking, Usage
from seamline.sessions import Session

Validator = Callable[[str], Awaitable[str | None]]  # Takes an answer. Returns what is wrong with it, or None.


@dataclass(frozen=True)
class Turn:
    """A user's message for the agent to answer. `agent/turn` middleware receives it, and returns a `Result`."""

    session: Session
    content: Sequence[Input]
    model: str | None = None  # Overrides the session's model and the profile's model.
    schema: dict[str, Any] | None = None  # A JSON Schema for the answer.
    thinking: Thinking | None = None  # Overrides the profile's level.
    has_begun: bool = False  # Another process has logged the turn's start, and perhaps some steps.
    validate: Validator | None = None  # If this rejects the final answer, the turn fails.


@dataclass(frozen=True)
class Step:
    """One model request and its tool calls. `agent/step` middleware receives it, and returns a `Reply`."""

    session: Session
    number: int  # Counts from 1 in each turn.
    template: Request  # The request without its messages. Replace this field to change the request.
    retries: int = 0  # How many times a failed request may be retried.
    validate: Validator | None = None  # The turn's validator.

    @property
    def request(self) -> Request:
        """`template` with the session's current messages, including any `history/replace` just appended."""
        return self.template._with(messages=tuple(self.session.history.messages), is_step=True)


@dataclass(frozen=True)
class Result:
    """How a turn ended."""

    text: str
    usage: Usage  # What this turn used.
    session_id: str
    outcome: Literal["completed", "failed"] = "completed"
    error: SeamlineError | None = None
    _: KW_ONLY
    session_usage: Usage = field(default_factory=Usage)  # What all turns of the session used.
    output: Any = None  # The answer as an object, if `Harness.run` was given `output`.
    citations: Sequence[Citation] = ()  # What the turn's replies cite, if the model's vendor searched the web.

    @staticmethod
    def of(session: Session, text: str, error: SeamlineError | None = None) -> "Result":
        """Build the result of the session's latest turn, with secrets masked. With `error`, the turn failed."""
        turn, total = session.history.turn_usage, session.history.usage
        if error:
            error._reword(session.masked(error.message))
        outcome: Literal["completed", "failed"] = "failed" if error else "completed"
        cited = tuple(session.history.citations)
        return Result(session.masked(text), turn, session.id, outcome, error, session_usage=total, citations=cited)


class TurnFailed(SeamlineError):
    """The error that `Harness` raises for a failed turn. It has the cause's code. The session can be resumed."""

    def __init__(self, error: SeamlineError, result: Result) -> None:
        super().__init__(error.code, error.message)
        self.result = result
