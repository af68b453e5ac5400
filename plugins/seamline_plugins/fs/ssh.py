"""Provides `fs` from the machine that the row `ssh` connects to."""

from seamline import Context, hookimpl

inject = ["fs", "ssh"]


@hookimpl
def apply(ctx: Context) -> None:
    ctx.fs.register(["ssh"], ctx.ssh.files)
