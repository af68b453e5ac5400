"""Stops a session that worked in a sandbox or on another machine from going on here because a flag was forgotten."""

from collections.abc import Awaitable, Callable

from pydantic import Field

from seamline import Context, PluginConfig, SeamlineError, hookimpl
from seamline.agent import Step
from seamline.llm import Reply

inject = ["agent", "fs"]

EVENT = "session/world"
HERE = "local"  # Where a session is until its log says otherwise.


class Config(PluginConfig):
    move: bool | None = Field(None, description="Whether a session of another world may go on here.")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    async def check(step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        moves, now = step.session.history.recall(EVENT), ", ".join(ctx.fs.routes)
        if (before := moves[-1]["route"] if moves else HERE) != now:
            if now == HERE and not config.move:
                advice = f"Give its --patch or --profile again, or move it here with --set {ctx.id}.move=true"
                raise SeamlineError("USAGE", f'this session works in the world "{before}". {advice}')
            step.session.append(EVENT, {"route": now})
        return await next(step)

    ctx.on("agent/step", check)
