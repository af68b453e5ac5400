"""Lists the skills in the system prompt, and gives the tool `skill`, which loads one."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic import Field

from seamline import Context, PluginConfig, hookimpl
from seamline.sessions import Session
from seamline_plugins.tools.skill.keeping import Keeping
from seamline_plugins.tools.skill.loading import Loading

inject = ["tools", "skills", "agent", "fs", "llm"]


class Config(PluginConfig):
    keep: int = Field(
        50_000, ge=0, description="Tokens of loaded skills to keep after a compaction, up to a third of the window."
    )


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    tool = f"{ctx.tools.prefix}skill"

    async def section(session: Session) -> str:
        if not any(spec.name == tool for spec in ctx.tools.specs(session)):  # A subagent may have fewer tools.
            return ""
        lines = [f"- {each.name}: {each.description}" for each in await ctx.skills.list(session) if not each.is_manual]
        opening = f"When a task fits one of these skills, first load it with the tool {tool}, then follow it."
        return "\n".join([opening, *lines]) if lines else ""

    keeping = Keeping(ctx.llm, tool, config.keep)
    ctx.agent.add_prompt(section)
    ctx.tools.tool(Loading(ctx.skills, ctx.fs, keeping).skill, read_only=True)
    ctx.on("agent/step", keeping.note)

    @ctx.lifespan
    @asynccontextmanager
    async def restore_after_compaction() -> AsyncIterator[None]:
        # Added at start, it is inside the middleware of all rows. So it sees a compaction, whatever their order.
        ctx.on("agent/step", keeping.restore)
        yield
