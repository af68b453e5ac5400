"""The `agent` seam: taking one turn of a session, from the user's message to the final answer."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, Protocol

from seamline.errors import SeamlineError
from seamline.kernel.registry import Entry, Seam
from seamline.llm import Input, Reply, Request, Text, Thinking, Usage
from seamline.schemas import flaw
from seamline.sessions import Session

__all__ = ["Agent", "Result", "Runner", "Step", "Turn", "TurnFailed"]

Section = str | Callable[[Session], Awaitable[str | None] | str | None]


@dataclass(frozen=True)
class Turn:
    """What a provider of `agent` is asked to do. `agent/turn` middleware wraps it, and returns the `Result`."""

    session: Session
    content: Sequence[Input]
    model: str | None = None  # Instead of the session's or the profile's.
    schema: dict[str, Any] | None = None  # A JSON Schema for the answer.
    thinking: Thinking | None = None  # Instead of the profile's.
    has_begun: bool = False  # Another process has logged its start, and perhaps some steps. This one goes on with it.


@dataclass(frozen=True)
class Step:
    """One request and the tool calls of its reply. `agent/step` middleware wraps it, and returns the `Reply`."""

    session: Session
    number: int  # Counts from 1 in each turn.
    template: Request  # All but the messages.
    retries: int = 0  # Extra tries that each of its requests may have.

    @property
    def request(self) -> Request:
        """With the history as it stands now, so it shows a `history/replace` that was just appended."""
        return replace(self.template, messages=tuple(self.session.history.messages), is_step=True)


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
        return Result(text, turn, session.id, "failed" if error else "completed", error, session_usage=total)


class TurnFailed(SeamlineError):
    """Raised by `Harness`, with the code of the cause. The session, named in `result`, can be resumed."""

    def __init__(self, error: SeamlineError, result: Result) -> None:
        super().__init__(error.code, error.message)
        self.result = result


class Runner(Protocol):
    """It may also have `model` and `request`, as `Agent` has them."""

    async def run(self, turn: Turn) -> Result:
        """Log the turn from `turn/start` to `turn/end`. A failure is a result; a cancellation is logged and raised."""


class Agent(Seam[Runner]):
    requires = ("run",)
    events = ("turn", "step", "steer", "compact")

    async def run(
        self,
        session: Session,
        task: str | Sequence[Input],
        model: str | None = None,
        *,
        schema: dict[str, Any] | None = None,
        thinking: Thinking | None = None,
    ) -> Result:
        content = [Text(task)] if isinstance(task, str) else task
        if not (isinstance(content, Sequence) and all(isinstance(block, Input) for block in content)):
            raise SeamlineError("USAGE", "a task is text, or a list of Text, Image and Audio from seamline.llm.")
        if not (task.strip() if isinstance(task, str) else task):
            raise SeamlineError("USAGE", "the task is empty. Say what the agent should do.")
        if schema is not None and (found := flaw(schema)):
            raise SeamlineError("USAGE", f"the schema of the answer is not a JSON Schema: {found}.")
        result: Result = await self.chain("turn", self.adapter().run)(Turn(session, content, model, schema, thinking))
        return result

    def model(self, session: Session) -> str | None:
        """The `route/id` that the session's next turn would ask, unless given another. None if it is unknown."""
        declared = getattr(self.adapter(), "model", None)
        return (declared(session) if declared else None) or session.history.model

    def request(self, session: Session, model: str | None = None) -> Request:
        """The route, model, keys and options of the session's next turn, with no prompt, tools or messages."""
        if declared := getattr(self.adapter(), "request", None):
            request: Request = declared(session, model)
            return request
        route, _, id = (model or self.model(session) or "").partition("/")
        if not id:
            raise SeamlineError("MODEL_NOT_FOUND", "the agent does not say which model it uses. Name one: ROUTE/MODEL.")
        return Request(route=route, model=id, session=session)

    async def steer(self, session: Session, text: str) -> None:
        """Between two steps, add a message from the user. `agent/steer` middleware gets it first, as a `Turn`."""

        async def add(turn: Turn) -> None:
            session.append("user/message", {"content": [block.as_json() for block in turn.content], "steers": True})

        await self.chain("steer", add)(Turn(session, [Text(text)]))

    async def compact(self, session: Session, model: str | None = None) -> bool:
        """Between turns, have `agent/compact` middleware shorten the history. It gets a `Step`, and says if it did."""
        if "compact" not in self._registry.middleware:
            raise SeamlineError("USAGE", 'nothing in this profile compacts. Add or enable the row "compaction".')

        async def unchanged(step: Step) -> bool:
            return False

        return bool(await self.chain("compact", unchanged)(Step(session, 0, self.request(session, model))))

    def add_prompt(self, section: Section) -> None:
        """Add text to the system prompt, in row order; or a function of the session, called once a turn."""
        self._registry.add_middleware("prompt", section, self._row)

    async def prompt(self, session: Session) -> list[str]:
        """The sections that rows have added. For providers."""
        sections = [entry.value for entry in self._registry.middleware.get("prompt", [])]
        values = (section if isinstance(section, str) else section(session) for section in sections)
        texts = [await value if isinstance(value, Awaitable) else value for value in values]
        return [text for text in texts if text]

    def _link(self, middleware: Entry, next: Callable[[Any], Any]) -> Callable[[Any], Any]:
        around = (entry for event in ("turn", "step") for entry in self._registry.middleware.get(event, []))

        async def checked(work: Turn | Step) -> Any:
            name, outcome = ("turn", Result) if isinstance(work, Turn) else ("step", Reply)
            running = middleware.value(work, next)
            if isinstance(running, Awaitable) and isinstance(returned := await running, outcome):
                return returned
            message = f'the agent/{name} middleware of "{middleware.row.id}" must end in "return await next({name})".'
            raise SeamlineError("BAD_PLUGIN", message)

        return checked if any(middleware is entry for entry in around) else super()._link(middleware, next)
