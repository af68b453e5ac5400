"""Adds the `/compact` command, which replaces the conversation with a summary."""

from seamline import Context, hookimpl
from seamline.slash import Typed

inject = ["slash", "agent"]


@hookimpl
def apply(ctx: Context) -> None:
    @ctx.slash.command
    async def compact(typed: Typed) -> str | None:
        """Replace the conversation so far with a summary, to free the context."""
        return None if await ctx.agent.compact(typed.session, typed.model) else "There is too little to summarise."
