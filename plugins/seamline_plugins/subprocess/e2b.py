"""Starts programs in the E2B sandbox of the row `e2b`."""

from seamline import Context, hookimpl

inject = ["subprocess", "e2b"]


@hookimpl
def apply(ctx: Context) -> None:
    ctx.subprocess.register(["e2b"], ctx.e2b.programs)
