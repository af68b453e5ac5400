"""The files of the machine that the row `ssh` is connected to."""

from seamline import Context, hookimpl

inject = ["fs", "ssh"]


@hookimpl
def apply(ctx: Context) -> None:
    ctx.fs.register(["ssh"], ctx.ssh.files)
