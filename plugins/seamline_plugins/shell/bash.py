"""Runs command lines with bash, through `subprocess`, and so in whichever world that is."""

from collections.abc import AsyncIterator
from dataclasses import replace

from seamline import Context, Finding, hookimpl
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

    async def examine(self, session: Session) -> AsyncIterator[Finding]:
        try:
            process = await self.spawn(session, "echo $BASH_VERSION", Launch(merge_stderr=True))
            said = (await process.stdout.read(1000)).decode(errors="replace").strip()
            if await process.wait():
                raise OSError(said)
        except OSError as error:
            yield Finding("problem", f"bash does not run: {error}", "Install it, on the PATH where commands run.")
        else:
            yield Finding("ok", f"bash {said} runs")


@hookimpl
def apply(ctx: Context) -> None:
    ctx.shell.register(["bash"], bash := Bash(ctx.subprocess))
    ctx.doctor(bash.examine)
