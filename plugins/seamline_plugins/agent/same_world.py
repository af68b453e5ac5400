"""Stops a session that worked in a sandbox or on another machine from going on here because a flag was forgotten."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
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
        session, now = turn.session, {"route": ", ".join(ctx.fs.routes)}
        if len(ctx.fs.routes) == 1 and not getattr(ctx.fs.adapter(), "is_local", False):
            with suppress(OSError, SeamlineError):  # The turn's own first use of the world reports that.
                now["workspace"] = (await ctx.fs.resolve(session, ".")).workspace
        moves = session.history.recall(EVENT)
        before = moves[-1] if moves else {"route": HERE}
        changes = [key for key in now if before.get(key, now[key]) != now[key]]
        if changes and before["route"] != HERE and not config.move:
            where = f'the {"world" if changes[0] == "route" else "folder"} "{before[changes[0]]}"'
            advice = f"Give its --patch, --profile or --set again, or move it with --set {ctx.id}.move=true"
            raise SeamlineError("USAGE", f'this session works in {where}, not "{now[changes[0]]}". {advice}')
        if changes or now.keys() - before.keys():
            session.append(EVENT, now)
        return await next(turn)

    ctx.on("agent/turn", check)
