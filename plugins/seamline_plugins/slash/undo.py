"""Adds the `/undo` command, which restores the files that a turn changed."""

from seamline import Context, SeamlineError, hookimpl
from seamline._util import event_types
from seamline.checkpoints import plan_undo
from seamline.slash import Typed
from seamline.user import Display, Question

inject = ["slash", "sessions", "fs", "tools", "user"]


@hookimpl
def apply(ctx: Context) -> None:
    @ctx.slash.command
    async def undo(typed: Typed) -> None:
        """Take back the file changes of the last turn that changed files, or of a numbered turn."""
        session, number = typed.session, typed.argument.removeprefix("--turn").strip()
        if number and not (number.isdecimal() and len(number) < 10):
            raise SeamlineError("USAGE", "/undo takes the number of a turn, or no argument.")
        await session.flush()
        events = [event async for event in ctx.sessions.read(session.id) if event.type != event_types.ASSISTANT_CHUNK]
        plan = await plan_undo(session, events, [ctx.fs], ctx.tools.is_read_only, int(number) if number else None)
        await ctx.user.show(session, Display("diff", "\n".join(plan.preview())))
        if plan.turn is None:
            return
        if await ctx.user.ask(session, Question(f"Undo turn {plan.turn}?", ["yes", "no"])) == "yes":
            lines, _ = await plan.apply(session)
            await ctx.user.show(session, Display("diff", "\n".join(lines)))
