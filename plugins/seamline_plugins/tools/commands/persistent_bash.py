"""A bash tool whose shell keeps its folder, variables and jobs from call to call. It runs through `terminals`."""

from seamline import Context, Power, hookimpl
from seamline.sessions import Session
from seamline_plugins.tools.commands.persistent import PersistentShell, ShellDialect
from seamline_plugins.tools.commands.run import Seconds

inject = ["tools", "terminals", "fs"]

# Without -icanon, a terminal cuts lines at 4,096 bytes. This setting and the prompts are reset after each command.
_SETUP = r"""
unset HISTFILE TMOUT; set +H +o history
__prompt() {
    local __status=$?
    PS0= PS1= PS2=
    command -p stty -echo -icanon < /dev/tty || :
    builtin printf '\036TOKEN%d\036' $__status > /dev/tty
}
__after() { PROMPT_COMMAND='__prompt 2> /dev/null'; return $1; }
"""


def _setup(token: str) -> str:
    return _line(_SETUP.replace("TOKEN", token))


def _line(command: str) -> str:
    """Return a line that runs `command`. Control characters are escaped, so that the terminal cannot act on them."""
    data = command.encode(errors="replace")
    escaped = "".join(chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}" for byte in data)
    return f"eval -- $'{escaped}' < /dev/null; __after $? 2> /dev/null"


BASH = ShellDialect("sh", ["bash", "--noprofile", "--norc", "--noediting", "-i"], _setup, _line)


@hookimpl
def apply(ctx: Context) -> None:
    @ctx.tools.tool
    async def persistent_bash(session: Session, command: str, timeout: Seconds = 120) -> str:
        """Run a command, with no input, in a shell that keeps its folder, variables and jobs between calls."""
        return await session.memo(ctx, lambda: PersistentShell(ctx, session, BASH)).run(command, timeout)

    ctx.declare_powers([Power("command", gate="asks", through="terminals")])
