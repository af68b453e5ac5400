"""`ctx.agent`, and the protocol that its providers implement."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Literal, Protocol

from seamline._kernel.registry import Next, Seam
from seamline._util import event_types
from seamline._util.errors import PluginCode, SeamlineError
from seamline.agent.remote import Config, RemoteSettings, Settings
from seamline.agent.turn import Result, Step, Turn, Validator
from seamline.llm import Input, Reply, Request, Text, Thinking
from seamline.schemas import flaw
from seamline.sessions import Session

Section = str | Callable[[Session], Awaitable[str | None] | str | None]


class Runner(Protocol):
    """Runs turns. A runner may also define `model`, `thinking`, `request` and `obstacle`, which `Agent` calls."""

    async def run(self, turn: Turn) -> Result:
        """Run the turn, and log it from `turn/start` to `turn/end`.

        Return a failure as a `Result`. If cancelled, log the end of the turn and re-raise.
        """


class Agent(Seam[Runner]):
    """Runs turns through the `agent/turn` middleware, and collects the sections of the system prompt."""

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
        """Run one turn for `task`. See `Turn` for the meaning of `model`, `schema` and `validate`.

        `thinking` defaults to the level last chosen for the session. "profile" goes back to the profile's level.
        """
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
        """Continue a turn that another process began. `turn.has_begun` must be true.

        The user's message is already in the log. If middleware changes the message, the change is logged too.
        """
        session, reached_runner = turn.session, False

        async def run(passed: Turn) -> Result:
            nonlocal reached_runner
            reached_runner = True
            if list(passed.content) != list(turn.content):
                session.replace_task(passed.content)
            return await self.adapter().run(passed)

        try:
            with PluginCode():
                result: Result = await self.chain("turn", run)(turn)
        except Exception as error:
            result = Result.of(session, "", SeamlineError.of(error))
        if session.history.turn_start:
            if not reached_runner:
                session.replace_task()
            await session.end_turn(result.outcome, result.error)
        return result

    def carry(self, config: Config, *names: str, must_match: bool = False) -> Callable[[Session], Config]:
        """Send the named settings of the calling row with each turn that runs on a worker. Do not name a secret.

        Returns a function that gets a session's config: `config`, overridden by the settings sent with the turn. Only
        settings that the profile sets are sent. With `must_match`, defaults are sent too, and a worker whose row has
        other values refuses the turn.
        """
        self.mark_as_middleware(listed=False)
        return self.shared(RemoteSettings).add(self.caller.id, config, set(names), must_match)

    def carried(self) -> Settings:
        """Return the settings that rows passed to `carry`, as JSON, for a provider to send to a worker."""
        return self.shared(RemoteSettings).dump()

    def adopt(self, session: Session, settings: Settings) -> None:
        """On a worker, apply the settings that `carried` returned in the caller to a session and its subagents."""
        self.shared(RemoteSettings).adopt(session, settings)

    def model(self, session: Session) -> str | None:
        """Return the default `route/id` of the session's next turn, or None if it is unknown."""
        method = getattr(self.adapter(), "model", None)
        return (method(session) if method else None) or session.history.model

    def thinking(self, session: Session, model: str | None = None) -> Thinking | None:
        """Return the thinking level that the user chose for the session, with a flag or in an earlier turn."""
        method = getattr(self.adapter(), "thinking", None)
        return method(session, model) if method else None

    def request(self, session: Session, model: str | None = None) -> Request:
        """Return the next turn's route, model, keys and options, as a request with no prompt, tools or messages."""
        if method := getattr(self.adapter(), "request", None):
            request: Request = method(session, model)
            return request
        route, _, id = (model or self.model(session) or "").partition("/")
        if not id:
            raise SeamlineError("MODEL_NOT_FOUND", "the agent does not say which model it uses. Name one: ROUTE/MODEL.")
        return Request(route=route, model=id, session=session)

    def obstacle(self, route: str) -> str | None:
        """Return what the user must do before turns can use an `llm` route, or None if no problem is known."""
        method = getattr(self.adapter(), "obstacle", None)
        return method(route) if method else None

    async def steer(self, session: Session, text: str) -> None:
        """Add a user message between two steps. The message first passes through `agent/steer` middleware."""

        async def add(turn: Turn) -> None:
            content = [block.as_json() for block in turn.content]
            session.append(event_types.USER_MESSAGE, {"content": content, "steers": True})

        with PluginCode():
            await self.chain("steer", add)(Turn(session, [Text(text)]))

    async def compact(self, session: Session, model: str | None = None) -> bool:
        """Ask the `agent/compact` middleware to shorten the history, between turns. Return whether it did."""
        if not self.middleware("compact"):
            raise SeamlineError("USAGE", 'nothing in this profile compacts. Add or enable the row "compaction".')

        async def unchanged(step: Step) -> bool:
            return False

        with PluginCode():
            return bool(await self.chain("compact", unchanged)(Step(session, 0, self.request(session, model))))

    def add_prompt(self, section: Section, *, last: bool = False) -> None:
        """Add a section to the system prompt, in row order. If it is a function, it gets the session once a turn.

        Set `last` for text that differs between sessions. It then follows the text that a prompt cache can share.
        """
        self.shared(list[tuple[Section, bool]]).append((section, last))
        self.mark_as_middleware()

    async def prompt(self, session: Session) -> list[str]:
        """Return the sections that rows added with `add_prompt`, for a provider to put in the system prompt."""
        texts: dict[bool, list[str]] = {False: [], True: []}
        for section, last in self.shared(list[tuple[Section, bool]]):
            value = section if isinstance(section, str) else section(session)
            if text := await value if isinstance(value, Awaitable) else value:
                texts[last].append(text)
        return texts[False] + texts[True]

    def wrap(self, event: str, row: str, middleware: Callable[..., Any], next: Next) -> Next:
        if event in ("turn", "step"):
            return partial(_call_and_check, event, row, middleware, next)
        return super().wrap(event, row, middleware, next)


async def _call_and_check(event: str, row: str, middleware: Callable[..., Any], next: Next, value: Turn | Step) -> Any:
    pending = middleware(value, next)
    if inspect.isawaitable(pending) and isinstance(returned := await pending, Result if event == "turn" else Reply):
        return returned
    message = f'the agent/{event} middleware of "{row}" must end in "return await next({event})".'
    raise SeamlineError("BAD_PLUGIN", message)
