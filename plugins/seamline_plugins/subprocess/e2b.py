"""Starts programs in the E2B sandbox that the row `e2b` holds."""

from seamline import Context, hookimpl
from seamline.world import tell_the_model

inject = ["subprocess", "e2b", "agent"]


@hookimpl
def apply(ctx: Context) -> None:
    ctx.subprocess.register(["e2b"], ctx.e2b.programs)
    tell_the_model(ctx, lambda: f"in a virtual machine, in {ctx.e2b.workspace}. {ctx.e2b.limits}")
