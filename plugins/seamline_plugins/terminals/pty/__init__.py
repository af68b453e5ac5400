"""Opens pseudo-terminals through `subprocess`, so they run in its world. Needs the `terminals` extra."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from seamline import Context, hookimpl, require_extra
from seamline.sessions import Session
from seamline.subprocess import Launch, Subprocess
from seamline.terminals import Terminal

inject = ["terminals", "subprocess"]


class Pty:
    def __init__(self, subprocess: Subprocess) -> None:
        self.subprocess = subprocess

    @property
    def confined(self) -> bool:
        return self.subprocess.confined

    async def open(
        self, session: Session, argv: Sequence[str], launch: Launch, on_output: Callable[[bytes], object] | None
    ) -> Terminal:
        from seamline_plugins.terminals.pty.terminal import PtyTerminal

        assert launch.terminal
        process = await self.subprocess.spawn(session, argv, replace(launch, env={"TERM": "xterm", **launch.env}))
        return PtyTerminal(process, launch.terminal, on_output)


@hookimpl
def apply(ctx: Context) -> None:
    require_extra("terminals", "pyte")
    ctx.terminals.register(["pty"], Pty(ctx.subprocess))
