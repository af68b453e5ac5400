"""Starts programs on the machine that the row `ssh` connects to."""

from seamline import Context, hookimpl
from seamline.world import tell_the_model

inject = ["subprocess", "ssh", "agent"]


@hookimpl
def apply(ctx: Context) -> None:
    ctx.subprocess.register(["ssh"], ctx.ssh.programs)
    tell_the_model(ctx, lambda: f"over ssh, on {ctx.ssh.name}, in {ctx.ssh.workspace or 'the same folder'}.")
