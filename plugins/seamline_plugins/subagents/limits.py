"""Limits how deep subagents nest, how many a turn starts, and how many run at once for each caller."""

import asyncio
from collections.abc import Awaitable, Callable

from pydantic import Field

from seamline import Context, PluginConfig, SeamlineError, hookimpl
from seamline.subagents import Job

inject = ["subagents", "agent"]


class Config(PluginConfig):
    depth: int = Field(2, ge=1, le=20, description="Levels of subagents. With 1, a subagent can start none.")
    count: int = Field(20, ge=1, description="Tasks in one turn of the main agent, over all levels.")
    at_once: int = Field(8, ge=1, description="Concurrent tasks for each caller. Further tasks wait.")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    settings = ctx.agent.carry(config, *Config.model_fields)

    async def limit(job: Job, next: Callable[[Job], Awaitable[str | None]]) -> str | None:
        config = settings(job.session)
        if job.depth > config.depth:
            raise _refusal(f"subagents nest only {config.depth} deep ({ctx.id}.depth)")
        if (lead := job.session.lead).history.turn_start:  # Outside a turn, tasks come from the user or a client.
            started: list[str] = lead.memo((ctx.id, lead.history.turn), list)
            if len(started) >= config.count:
                raise _refusal(f"this turn has started its {config.count} subagents ({ctx.id}.count)")
            started.append(job.agent)
        # Each caller has its own semaphore. Otherwise agents that wait for their subagents could take every slot.
        async with job.session.memo(ctx.id, lambda: asyncio.Semaphore(config.at_once)):
            return await next(job)

    ctx.on("subagents/run", limit)


def _refusal(cause: str) -> SeamlineError:
    return SeamlineError("BUDGET", f"{cause}. Do the task yourself.")
