"""Provides `fs` from the sandbox that the row `sandbox` holds."""

from seamline import Context, hookimpl

inject = ["fs", "sandbox"]


@hookimpl
def apply(ctx: Context) -> None:
    ctx.fs.register(["sandbox"], ctx.sandbox.files)
