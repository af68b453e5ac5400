"""Runs command lines with PowerShell 7. It uses `subprocess`, so it works in any world."""

import re
from dataclasses import replace

from seamline import Context, hookimpl
from seamline.sessions import Session
from seamline.shell import UNATTENDED, examine
from seamline.subprocess import Launch, Process, Subprocess

inject = ["shell", "subprocess"]

# Without this wrapper, PowerShell would hide syntax errors, and would report any program's failure as status 1.
# It would also cut tables at 80 columns, and "exit" would lose a table that is still being formatted.
_RUN = """
try { $null = [ScriptBlock]::Create($__text) }
catch { [Console]::Error.WriteLine($_.Exception.InnerException.Message); exit 1 }
. ([ScriptBlock]::Create("$__text`n`n`$global:__ok = `$?")) | Out-String -Stream -Width 4096
if (-not ($__ok ?? ($? -and -not $LASTEXITCODE))) { $Host.SetShouldExit($LASTEXITCODE ? $LASTEXITCODE : 1) }
"""


class Pwsh:
    syntax = "powershell"

    def __init__(self, subprocess: Subprocess) -> None:
        self.subprocess = subprocess

    @property
    def confined(self) -> bool:
        return self.subprocess.confined

    async def spawn(self, session: Session, command: str, launch: Launch) -> Process:
        quoted = re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", command)
        argv = ["pwsh", "-NoLogo", "-NoProfile", "-NonInteractive", "-Command", f"$__text = '{quoted}'{_RUN}"]
        return await self.subprocess.spawn(session, argv, replace(launch, env={**UNATTENDED, **launch.env}))


@hookimpl
def apply(ctx: Context) -> None:
    ctx.shell.register(["pwsh"], pwsh := Pwsh(ctx.subprocess))
    ctx.doctor(lambda session: examine(pwsh, session, "pwsh", '"$($PSVersionTable.PSVersion)"'))
