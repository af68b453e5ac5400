"""Provides `fs` from the E2B sandbox that the row `e2b` holds."""

from seamline import Context, hookimpl

inject = ["fs", "e2b"]


@hookimpl
def apply(ctx: Context) -> None:
    ctx.fs.register(["e2b"], ctx.e2b.files)
