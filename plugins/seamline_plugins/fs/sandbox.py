"""The files of the sandbox of the row `sandbox`."""

from seamline import Context, hookimpl

inject = ["fs", "sandbox"]


@hookimpl
def apply(ctx: Context) -> None:
    ctx.fs.register(["sandbox"], ctx.sandbox.files)
