"""Runs command lines with PowerShell 7, through `subprocess`, and so in whichever world that is."""

import re
from collections.abc import AsyncIterator
from dataclasses import replace

from seamline import Context, Finding, hookimpl
from seamline.sessions import Session
from seamline.shell import UNATTENDED, examine
from seamline.subprocess import Launch, Process, Subprocess

inject = ["shell", "subprocess"]

# By itself, PowerShell turns the status of any program that fails into 1. "exit" would lose a table in the making.
_PASS_THE_STATUS_ON = "\nif (-not $?) { $Host.SetShouldExit($LASTEXITCODE ? $LASTEXITCODE : 1) }"


class Pwsh:
    syntax = "powershell"

    def __init__(self, subprocess: Subprocess) -> None:
        self.subprocess = subprocess

    @property
    def confined(self) -> bool:
        return self.subprocess.confined

    async def spawn(self, session: Session, command: str, launch: Launch) -> Process:
        # Given directly, a command with a mistake in its syntax would fail without a word.
        quoted = re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", command + _PASS_THE_STATUS_ON)
        argv = ["pwsh", "-NoLogo", "-NoProfile", "-NonInteractive", "-Command", f"Invoke-Expression '{quoted}'"]
        return await self.subprocess.spawn(session, argv, replace(launch, env={**UNATTENDED, **launch.env}))

    def examine(self, session: Session) -> AsyncIterator[Finding]:
        return examine(self, session, "pwsh", '"$($PSVersionTable.PSVersion)"')


@hookimpl
def apply(ctx: Context) -> None:
    ctx.shell.register(["pwsh"], pwsh := Pwsh(ctx.subprocess))
    ctx.doctor(pwsh.examine)
