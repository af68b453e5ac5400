"""A pwsh tool whose shell keeps its folder, variables and jobs from call to call. It runs through `terminals`."""

import base64

from seamline import Context, Power, hookimpl
from seamline.sessions import Session
from seamline_plugins.tools.commands.persistent import PersistentShell, ShellDialect
from seamline_plugins.tools.commands.run import Seconds

inject = ["tools", "terminals", "fs"]

# PowerShell's own line reader echoes slowly, so this script replaces it. Each line is a command in base64.
# The prompt is constant, since scripts such as Activate.ps1 would replace it.
_SETUP = """
$ProgressPreference = 'SilentlyContinue'
New-Variable __keys ([IO.StreamReader]::new('/dev/tty')) -Option Constant
$__ok = $true
Remove-Item function:prompt
$null = New-Item function:prompt -Options Constant -Value { "`u{1e}TOKEN`u{1e}" }
$null = New-Item function:PSConsoleHostReadLine -Options Constant -Value {
    [Console]::Write("`u{1e}TOKEN$($__ok ? 0 : $LASTEXITCODE ? $LASTEXITCODE : 1)`u{1e}")
    $text = [Text.Encoding]::UTF8.GetString([Convert]::FromBase64String($__keys.ReadLine()))
    $global:__ok, $global:LASTEXITCODE = $null, 0
    try { $null = [ScriptBlock]::Create($text) }
    catch { [Console]::WriteLine($_.Exception.InnerException.Message); return '$__ok = $false' }
    $global:__command = [ScriptBlock]::Create("$text`n`n`$global:__ok = `$?")
    '. $__command; $__ok ??= $? -and -not $LASTEXITCODE'
}
"""


def _setup(token: str) -> str:
    encoded = _line(_SETUP.replace("TOKEN", token))
    return f"Invoke-Expression ([Text.Encoding]::UTF8.GetString([Convert]::FromBase64String('{encoded}')))"


def _line(command: str) -> str:
    return base64.b64encode(command.encode(errors="replace")).decode()


PWSH = ShellDialect("powershell", ["pwsh", "-NoLogo", "-NoProfile", "-NonInteractive"], _setup, _line)


@hookimpl
def apply(ctx: Context) -> None:
    @ctx.tools.tool
    async def persistent_pwsh(session: Session, command: str, timeout: Seconds = 120) -> str:
        """Run a PowerShell command in a shell that keeps its folder, variables and jobs between calls."""
        return await session.memo(ctx, lambda: PersistentShell(ctx, session, PWSH)).run(command, timeout)

    ctx.declare_powers([Power("command", gate="asks", through="terminals")])
