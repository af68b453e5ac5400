"""Refuses to continue a session in another world, as when the user forgets the flag for its sandbox or machine."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated

from pydantic import Field

from seamline import Context, Grants, PluginConfig, SeamlineError, hookimpl
from seamline.agent import Result, Turn

inject = ["agent", "fs"]

EVENT = "session/world"
LOCAL = "local"  # The world until the log names another. A session may always leave this world.


class Config(PluginConfig):
    move: Annotated[bool | None, Grants((None, False, True))] = Field(
        None, description="Allow a session from another world to continue in this world."
    )


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    async def check(turn: Turn, next: Callable[[Turn], Awaitable[Result]]) -> Result:
        session, now = turn.session, {"route": ", ".join(ctx.fs.routes)}
        if len(ctx.fs.routes) == 1 and not getattr(ctx.fs.adapter(), "is_local", False):
            with suppress(OSError, SeamlineError):  # The turn reports this when it first uses the world.
                now["workspace"] = (await ctx.fs.resolve(session, ".")).workspace
        moves = session.history.recall(EVENT)
        before = moves[-1] if moves else {"route": LOCAL}
        changes = [key for key in now if before.get(key, now[key]) != now[key]]
        if changes and before["route"] != LOCAL and not config.move:
            where = f'the {"world" if changes[0] == "route" else "folder"} "{before[changes[0]]}"'
            advice = f"Give its --patch, --profile or --set again, or move it with --set {ctx.id}.move=true"
            raise SeamlineError("USAGE", f'this session works in {where}, not "{now[changes[0]]}". {advice}')
        if changes or now.keys() - before.keys():
            session.append(EVENT, now)
        return await next(turn)

    ctx.on("agent/turn", check)
