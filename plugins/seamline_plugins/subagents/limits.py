"""Caps how deep subagents nest, how many a turn starts, and how many of one agent's run at once."""

import asyncio
from collections.abc import Awaitable, Callable

from pydantic import Field

from seamline import Context, PluginConfig, SeamlineError, hookimpl
from seamline.subagents import Job

inject = ["subagents", "agent"]


class Config(PluginConfig):
    depth: int = Field(2, ge=1, le=20, description="Levels of subagents. With 1, a subagent can start none.")
    count: int = Field(20, ge=1, description="Tasks in one turn of the user's, at all levels together.")
    at_once: int = Field(8, ge=1, description="Tasks of one caller that run side by side. More wait their turn.")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    settings = ctx.agent.carry(config, *Config.model_fields)

    async def limit(job: Job, next: Callable[[Job], Awaitable[str | None]]) -> str | None:
        config = settings(job.session)
        if job.depth > config.depth:
            raise _refusal(f"subagents nest only {config.depth} deep ({ctx.id}.depth)")
        if (top := job.session.lead).history.turn_start:  # Outside a turn, each task is the user's or a client's.
            started: list[str] = top.memo((ctx.id, top.history.turn), list)
            if len(started) >= config.count:
                raise _refusal(f"this turn has started its {config.count} subagents ({ctx.id}.count)")
            started.append(job.agent)
        # For each caller, or those that wait for their own subagents could take up every place.
        async with job.session.memo(ctx.id, lambda: asyncio.Semaphore(config.at_once)):
            return await next(job)

    ctx.on("subagents/run", limit)


def _refusal(cause: str) -> SeamlineError:
    return SeamlineError("BUDGET", f"{cause}. Do the task yourself.")
