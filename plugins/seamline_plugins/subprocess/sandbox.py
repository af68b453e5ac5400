"""Starts programs in the sandbox that the row `sandbox` holds. They are confined, so commands need no approval."""

from seamline import Context, hookimpl
from seamline.world import tell_the_model

inject = ["subprocess", "sandbox", "agent", "sessions"]


@hookimpl
def apply(ctx: Context) -> None:
    ctx.subprocess.register(["sandbox"], ctx.sandbox.programs)
    ctx.sandbox.denied_paths = ctx.sessions.enforce_denied_paths(ctx.subprocess.branch)
    tell_the_model(ctx, lambda: f"in a sandbox. {ctx.sandbox.limits}")
