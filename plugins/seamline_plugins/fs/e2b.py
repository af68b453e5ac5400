"""The files of the E2B sandbox of the row `e2b`."""

from seamline import Context, hookimpl

inject = ["fs", "e2b"]


@hookimpl
def apply(ctx: Context) -> None:
    ctx.fs.register(["e2b"], ctx.e2b.files)
