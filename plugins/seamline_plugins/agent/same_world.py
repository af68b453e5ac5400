"""Stops a session that worked in a sandbox or on another machine from going on here because a flag was forgotten."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from pydantic import Field

from seamline import Context, Grants, PluginConfig, SeamlineError, hookimpl
from seamline.agent import Result, Turn

inject = ["agent", "fs"]

EVENT = "session/world"
HERE = "local"  # Where a session is until its log says otherwise. It may leave freely.


class Config(PluginConfig):
    move: Annotated[bool | None, Grants((None, False, True))] = Field(
        None, description="Whether a session of another world may go on in this one."
    )


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    async def check(turn: Turn, next: Callable[[Turn], Awaitable[Result]]) -> Result:
        moves, now = turn.session.history.recall(EVENT), ", ".join(ctx.fs.routes)
        if (before := moves[-1]["route"] if moves else HERE) != now:
            if before != HERE and not config.move:
                advice = f"Give its --patch or --profile again, or move it with --set {ctx.id}.move=true"
                raise SeamlineError("USAGE", f'this session works in the world "{before}", not "{now}". {advice}')
            turn.session.append(EVENT, {"route": now})
        return await next(turn)

    ctx.on("agent/turn", check)
