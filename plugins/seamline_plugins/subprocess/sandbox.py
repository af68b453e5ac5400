"""Starts programs in the sandbox of the row `sandbox`. They are confined, so commands run without approval."""

from seamline import Context, hookimpl
from seamline.world import tell_the_model

inject = ["subprocess", "sandbox", "agent"]


@hookimpl
def apply(ctx: Context) -> None:
    ctx.subprocess.register(["sandbox"], ctx.sandbox.programs)
    tell_the_model(ctx, lambda: f"in a sandbox. {ctx.sandbox.limits}")
