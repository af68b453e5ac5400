"""The plugin `agent-temporal`, from the overlay `fleet`. It sends each turn to a worker, and follows the log."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import Field

from seamline import Context, Power, SeamlineError, hookimpl, require_extra
from seamline._util import event_types
from seamline.agent import AgentConfig, Result, Turn
from seamline.llm import Message, Request, Thinking
from seamline.sessions import Session
from seamline.slash import Prompt, Typed
from seamline_plugins.agent.temporal import protocol
from seamline_plugins.agent.temporal.protocol import COMMAND, COMMAND_END, CallerProfile, TurnRequest

if TYPE_CHECKING:
    from seamline_plugins.agent.temporal.caller.dispatch import Dispatcher

inject = ["agent", "sessions", "temporal", "llm", "tools", "fs", "subagents", "user"]


class Config(AgentConfig):
    silence: float = Field(4, ge=1, description="Seconds without a heartbeat, after which a turn is moved.")
    commands: list[str] = Field(["compact", "undo"], description="Slash commands that run on the session's worker.")
    caller_only: list[str] = Field(
        ["checkpoints", "diffs", "otel", "steering", "user"],
        description="Ids of rows with middleware that workers may lack.",
    )


class RemoteRunner:
    """The `agent` adapter of a caller."""

    def __init__(self, ctx: Context, config: Config, new_dispatcher: Callable[[Session], Dispatcher]) -> None:
        self.ctx, self.config, self._new_dispatcher = ctx, config, new_dispatcher

    def model(self, session: Session) -> str | None:
        try:
            request = self.request(session, None)
        except SeamlineError:  # The turn itself will report the error.
            return None
        return f"{request.route}/{request.model}"

    def thinking(self, session: Session, model: str | None) -> Thinking | None:
        return self.config.thinking_for(session, self.ctx.llm, lambda: self.request(session, model))

    def request(self, session: Session, model: str | None) -> Request:
        name = self.config.model_for(session, model)
        try:
            route, id = self.ctx.llm.resolve(name, by_credential=False)
        except SeamlineError:  # Workers may have routes that this profile lacks.
            route, _, id = name.partition("/")
            if not id:
                raise
        return Request(route=route, model=id, session=session, **self.config.options)

    async def run(self, turn: Turn) -> Result:
        session, history = turn.session, turn.session.history
        dispatcher = await self._dispatcher(session)
        await session.begin_turn(turn.content, self._build_request(turn))
        assert history.turn_start
        try:
            end_data = await dispatcher.run_on_worker(
                "turn", history.turn_start.seq, event_types.TURN_END, turn.validate
            )
            error = dispatcher.read_error(end_data)
        except asyncio.CancelledError:
            await dispatcher.end_open_turn("aborted", SeamlineError("INTERRUPTED", "the turn was cancelled."))
            raise
        except Exception as cause:
            error = SeamlineError.of(cause)
            await dispatcher.end_open_turn("failed", error)
        has_answer = history.steps and history.messages and history.messages[-1].role == "assistant"
        return Result.of(session, history.messages[-1].text if has_answer else "", error)

    async def run_command(self, typed: Typed, next: Callable[[Typed], Awaitable[Any]]) -> Any:
        if typed.name not in self.config.commands:
            return await next(typed)
        session = typed.session
        dispatcher = await self._dispatcher(session)
        request = self._build_request(Turn(session, (), typed.model))
        event = session.append(COMMAND, {"name": typed.name, "argument": typed.argument, **request})
        end_data = await dispatcher.run_on_worker("command", event.seq, until=COMMAND_END)
        if error := dispatcher.read_error(end_data):
            raise error
        attached: Any = Message.from_json({"role": "user", "content": end_data.get("attachments", ())}).content
        return Prompt(end_data["prompt"], attached) if "prompt" in end_data else end_data["text"]

    async def _dispatcher(self, session: Session) -> Dispatcher:
        if not self.ctx.sessions.is_shared:
            raise SeamlineError(
                "USAGE", "workers cannot reach this profile's sessions. Keep every row of --patch fleet."
            )
        dispatcher = await session.resource(self, lambda: aclosing(self._new_dispatcher(session)))
        await dispatcher.take_back()  # The previous call may have failed to do this.
        return dispatcher

    def _build_request(self, turn: Turn) -> dict[str, Any]:
        ctx, world = self.ctx, protocol.describe_world(self.ctx.fs)
        caller = CallerProfile(
            tools=[tool.name for tool in ctx.tools.specs(turn.session)],
            guards=[id for id in protocol.guard_ids(ctx) if id not in self.config.caller_only],
            world=None if world == "local" else world,
            folder=protocol.folder_digest(turn.session.cwd),
            adhoc=protocol.base_url_digest(ctx.llm),
        )
        return TurnRequest(
            model=self.config.model_for(turn.session, turn.model),
            thinking=turn.thinking,
            answer_schema=turn.schema,
            validates=True if turn.validate else None,
            settings=ctx.agent.carried(),
            caller=caller,
        ).model_dump(mode="json", exclude_none=True)


def _powers(config: Config) -> Iterator[Power]:
    yield Power("model", config.model, setting="model", through="llm")
    for index, id in enumerate(config.caller_only):
        if id not in Config.model_fields["caller_only"].default:  # Those rows refuse nothing.
            yield Power("code", f'a worker that lacks "{id}"', setting=("caller_only", index))


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("fleet", "temporalio")
    if config.api_key:
        advice = "Leave it out, and give the key to the workers: in their environment, or with seamline auth login."
        raise SeamlineError("USAGE", f"--api-key ({ctx.id}.api_key) would have to travel to a worker. {advice}")
    from seamline_plugins.agent.temporal.caller.dispatch import Dispatcher, WorkerWarnings  # Loads temporalio.

    ctx.agent.carry(config, *config.carried())
    runner = RemoteRunner(ctx, config, partial(Dispatcher, ctx, config.silence, WorkerWarnings(ctx.temporal)))
    ctx.agent.register(["temporal"], runner)
    ctx.on("slash/run", runner.run_command)
    ctx.declare_powers(lambda: _powers(config))
