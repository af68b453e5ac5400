"""The pwsh tool. It asks for a permit, and runs the command through `shell`."""

from seamline import Context, Power, hookimpl
from seamline.sessions import Session
from seamline_plugins.tools.commands.run import Seconds, run_in_new_shell

inject = ["tools", "shell", "fs"]


@hookimpl
def apply(ctx: Context) -> None:
    @ctx.tools.tool
    async def pwsh(session: Session, command: str, timeout: Seconds = 120) -> str:
        """Run a PowerShell command in a new shell, in the workspace, with no input. `timeout` is in seconds."""
        return await run_in_new_shell(ctx, session, command, timeout)

    ctx.declare_powers([Power("command", gate="asks", through="shell")])
