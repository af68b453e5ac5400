"""Runs command lines with bash, through `subprocess`, and so in whichever world that is."""

from dataclasses import replace

from seamline import Context, hookimpl
from seamline.sessions import Session
from seamline.subprocess import Launch, Process, Subprocess

inject = ["shell", "subprocess"]

# Nobody is there to page, edit or type a password. Git goes on with the message it has; other editors fail.
UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "SSH_ASKPASS_REQUIRE": "never",
    "TERM": "dumb",
    "BASH_ENV": "",
}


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
    ctx.shell.register(["bash"], Bash(ctx.subprocess))
