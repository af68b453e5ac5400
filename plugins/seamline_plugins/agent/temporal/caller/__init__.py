"""Hands each turn to a worker, through Temporal, and follows it in the log. The overlay `fleet` has it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import Field

from seamline import Context, SeamlineError, hookimpl, require_extra
from seamline._util.events import EventType
from seamline.agent import AgentConfig, Result, Turn
from seamline.llm import Request, Thinking
from seamline.sessions import Session
from seamline.slash import Prompt, Typed
from seamline_plugins.agent.temporal import protocol
from seamline_plugins.agent.temporal.protocol import COMMAND, COMMAND_END, Caller, Order

if TYPE_CHECKING:
    from seamline_plugins.agent.temporal.caller.dispatch import Dispatch

inject = ["agent", "sessions", "temporal", "llm", "tools", "fs", "subagents", "user"]


class Config(AgentConfig):
    silence: float = Field(4, ge=1, description="Seconds without a heartbeat, after which a turn moves.")
    commands: list[str] = Field(["compact", "undo"], description="Slash commands that run on the session's worker.")
    caller_only: list[str] = Field(
        ["checkpoints", "diffs", "otel", "steering", "user"],
        description="Ids of rows with middleware that workers may lack.",
    )


class Remote:
    def __init__(self, ctx: Context, config: Config, new_dispatch: Callable[[Session], Dispatch]) -> None:
        self.ctx, self.config, self._new_dispatch = ctx, config, new_dispatch

    def model(self, session: Session) -> str | None:
        try:
            request = self.request(session, None)
        except SeamlineError:  # The turn will say why.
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
        dispatch = await self._dispatch(session)
        await session.begin_turn(turn.content, self._order(turn))
        assert history.turn_start
        try:
            ending = await dispatch.hand_over("turn", history.turn_start.seq, EventType.TURN_END, turn.validate)
            error = dispatch.error_in(ending)
        except asyncio.CancelledError:
            await dispatch.end_any_turn("aborted", SeamlineError("INTERRUPTED", "the turn was cancelled."))
            raise
        except Exception as cause:
            error = SeamlineError.of(cause)
            await dispatch.end_any_turn("failed", error)
        has_answer = history.steps and history.messages and history.messages[-1].role == "assistant"
        return Result.of(session, history.messages[-1].text if has_answer else "", error)

    async def run_command(self, typed: Typed, next: Callable[[Typed], Awaitable[Any]]) -> Any:
        if typed.name not in self.config.commands:
            return await next(typed)
        session = typed.session
        dispatch = await self._dispatch(session)
        ordered = self._order(Turn(session, (), typed.model))
        asking = session.append(COMMAND, {"name": typed.name, "argument": typed.argument, **ordered})
        ending = await dispatch.hand_over("command", asking.seq, until=COMMAND_END)
        if error := dispatch.error_in(ending):
            raise error
        return Prompt(ending["prompt"]) if "prompt" in ending else ending["text"]

    async def _dispatch(self, session: Session) -> Dispatch:
        if not self.ctx.sessions.is_shared:
            raise SeamlineError("USAGE", "workers cannot reach this profile's sessions. Use all of --patch fleet.")
        dispatch = await session.resource(self, lambda: aclosing(self._new_dispatch(session)))
        await dispatch.take_back()  # The last try may have failed.
        return dispatch

    def _order(self, turn: Turn) -> dict[str, Any]:
        ctx, world = self.ctx, protocol.world_of(self.ctx.fs)
        caller = Caller(
            tools=[tool.name for tool in ctx.tools.specs(turn.session)],
            guards=[id for id in protocol.guards_of(ctx) if id not in self.config.caller_only],
            world=None if world == "local" else world,
            folder=protocol.folder_of(turn.session.cwd),
            adhoc=protocol.adhoc_of(ctx.llm),
        )
        return Order(
            model=self.config.model_for(turn.session, turn.model),
            thinking=turn.thinking,
            answer_schema=turn.schema,
            validates=True if turn.validate else None,
            settings=ctx.agent.carried(),
            caller=caller,
        ).model_dump(mode="json", exclude_none=True)


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("fleet", "temporalio")
    if config.api_key:
        advice = "Leave it out, and give the key to the workers: in their environment, or with seamline auth login."
        raise SeamlineError("USAGE", f"--api-key ({ctx.id}.api_key) would have to travel to a worker. {advice}")
    from seamline_plugins.agent.temporal.caller.dispatch import Dispatch, Lookout  # Loads temporalio.

    ctx.agent.carry(config, *config.carried())
    remote = Remote(ctx, config, partial(Dispatch, ctx, config.silence, Lookout(ctx.temporal)))
    ctx.agent.register(["temporal"], remote)
    ctx.on("slash/run", remote.run_command)
