import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Literal, Protocol

from seamline._kernel.registry import Next, Seam
from seamline._util.errors import PluginCode, SeamlineError
from seamline._util.events import EventType
from seamline.agent.remote import Config, RemoteSettings, Settings
from seamline.agent.turn import Result, Step, Turn, Validator
from seamline.llm import Input, Reply, Request, Text, Thinking
from seamline.schemas import flaw
from seamline.sessions import Session

Section = str | Callable[[Session], Awaitable[str | None] | str | None]


class Runner(Protocol):
    """It may also have `model`, `thinking`, `request` and `obstacle`, as `Agent` has them."""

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
        thinking: Thinking | Literal["profile"] | None = None,
        validate: Validator | None = None,
    ) -> Result:
        """Without `thinking`, the level that was last chosen for the session holds. "profile" drops that choice."""
        content = [Text(task)] if isinstance(task, str) else task
        if not (isinstance(content, Sequence) and all(isinstance(block, Input) for block in content)):
            raise SeamlineError("USAGE", "a task is text, or a list of Text, Image and Audio from seamline.llm.")
        if not (task.strip() if isinstance(task, str) else task):
            raise SeamlineError("USAGE", "the task is empty. Say what the agent should do.")
        if schema is not None and (found := flaw(schema)):
            raise SeamlineError("USAGE", f"the schema of the answer is not a JSON Schema: {found}.")
        with PluginCode():
            level = None if thinking == "profile" else thinking or self.thinking(session, model)
            turn = Turn(session, content, model, schema, level, validate=validate)
            result: Result = await self.chain("turn", self.adapter().run)(turn)
        return result

    async def take_up(self, turn: Turn) -> Result:
        """Go on with a turn that `has_begun`. Its message is logged already, so what middleware does to that is too."""
        session, has_passed = turn.session, False

        async def run(passed: Turn) -> Result:
            nonlocal has_passed
            has_passed = True
            if list(passed.content) != list(turn.content):
                session.replace_task(passed.content)
            return await self.adapter().run(passed)

        try:
            with PluginCode():
                result: Result = await self.chain("turn", run)(turn)
        except Exception as error:
            result = Result.of(session, "", SeamlineError.of(error))
        if session.history.turn_start:
            if not has_passed:
                session.replace_task()
            await session.end_turn(result.outcome, result.error)
        return result

    def carry(self, config: Config, *names: str, must_match: bool = False) -> Callable[[Session], Config]:
        """Have these settings of this row, if they were given, go with each turn to where it runs. Name no secret.

        Gives a function for those that hold in a session: the ones that came with its turn, over `config`.
        With `must_match`, defaults go too, and the turn is refused where the row has other values.
        """
        self.mark_as_middleware(listed=False)
        return self.shared(RemoteSettings).add(self.caller.id, config, set(names), must_match)

    def carried(self) -> Settings:
        """What rows want to go with a turn, as JSON. For a provider that has turns run elsewhere."""
        return self.shared(RemoteSettings).dump()

    def adopt(self, session: Session, settings: Settings) -> None:
        """Let what `carried` gave in another process hold for an open session, and for its subagents."""
        self.shared(RemoteSettings).adopt(session, settings)

    def model(self, session: Session) -> str | None:
        """The `route/id` that the session's next turn would ask, unless given another. None if it is unknown."""
        declared = getattr(self.adapter(), "model", None)
        return (declared(session) if declared else None) or session.history.model

    def thinking(self, session: Session, model: str | None = None) -> Thinking | None:
        """The level that the user has chosen for the session's next turn, by a flag or in an earlier turn."""
        declared = getattr(self.adapter(), "thinking", None)
        return declared(session, model) if declared else None

    def request(self, session: Session, model: str | None = None) -> Request:
        """The route, model, keys and options of the session's next turn, with no prompt, tools or messages."""
        if declared := getattr(self.adapter(), "request", None):
            request: Request = declared(session, model)
            return request
        route, _, id = (model or self.model(session) or "").partition("/")
        if not id:
            raise SeamlineError("MODEL_NOT_FOUND", "the agent does not say which model it uses. Name one: ROUTE/MODEL.")
        return Request(route=route, model=id, session=session)

    def obstacle(self, route: str) -> str | None:
        """What to do before turns can use an `llm` route, as far as is known here."""
        declared = getattr(self.adapter(), "obstacle", None)
        return declared(route) if declared else None

    async def steer(self, session: Session, text: str) -> None:
        """Between two steps, add a message from the user. `agent/steer` middleware gets it first, as a `Turn`."""

        async def add(turn: Turn) -> None:
            session.append(
                EventType.USER_MESSAGE, {"content": [block.as_json() for block in turn.content], "steers": True}
            )

        with PluginCode():
            await self.chain("steer", add)(Turn(session, [Text(text)]))

    async def compact(self, session: Session, model: str | None = None) -> bool:
        """Between turns, have `agent/compact` middleware shorten the history. It gets a `Step`, and says if it did."""
        if not self.middleware("compact"):
            raise SeamlineError("USAGE", 'nothing in this profile compacts. Add or enable the row "compaction".')

        async def unchanged(step: Step) -> bool:
            return False

        with PluginCode():
            return bool(await self.chain("compact", unchanged)(Step(session, 0, self.request(session, model))))

    def add_prompt(self, section: Section) -> None:
        """Add text to the system prompt, in row order; or a function of the session, called once a turn."""
        self.shared(list[Section]).append(section)
        self.mark_as_middleware()

    async def prompt(self, session: Session) -> list[str]:
        """The sections that rows have added. For providers."""
        sections = self.shared(list[Section])
        values = (section if isinstance(section, str) else section(session) for section in sections)
        texts = [await value if isinstance(value, Awaitable) else value for value in values]
        return [text for text in texts if text]

    def wrap(self, event: str, row: str, middleware: Callable[..., Any], next: Next) -> Next:
        if event in ("turn", "step"):
            return partial(_checked, event, row, middleware, next)
        return super().wrap(event, row, middleware, next)


async def _checked(event: str, row: str, middleware: Callable[..., Any], next: Next, work: Turn | Step) -> Any:
    running = middleware(work, next)
    if inspect.isawaitable(running) and isinstance(returned := await running, Result if event == "turn" else Reply):
        return returned
    message = f'the agent/{event} middleware of "{row}" must end in "return await next({event})".'
    raise SeamlineError("BAD_PLUGIN", message)
