"""Starts programs on the machine that the row `ssh` is connected to."""

from seamline import Context, hookimpl

inject = ["subprocess", "ssh"]


@hookimpl
def apply(ctx: Context) -> None:
    ctx.subprocess.register(["ssh"], ctx.ssh.programs)
