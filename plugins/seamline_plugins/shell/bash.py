"""Runs command lines with bash. It uses `subprocess`, so it works in any world."""

from dataclasses import replace

from seamline import Context, hookimpl
from seamline.sessions import Session
from seamline.shell import UNATTENDED, examine
from seamline.subprocess import Launch, Process, Subprocess

inject = ["shell", "subprocess"]


class Bash:
    def __init__(self, subprocess: Subprocess) -> None:
        self.subprocess = subprocess

    @property
    def confined(self) -> bool:
        return self.subprocess.confined

    async def spawn(self, session: Session, command: str, launch: Launch) -> Process:
        argv = ["bash", "--noprofile", "--norc", "-c", "--", command]
        return await self.subprocess.spawn(session, argv, replace(launch, env={**UNATTENDED, **launch.env}))


@hookimpl
def apply(ctx: Context) -> None:
    ctx.shell.register(["bash"], bash := Bash(ctx.subprocess))
    ctx.doctor(lambda session: examine(bash, session, "bash", "echo $BASH_VERSION"))
