"""A bash tool whose shell keeps its folder, variables and jobs from call to call. It runs through `terminals`."""

from seamline import Context, hookimpl
from seamline.sessions import Session
from seamline_plugins.tools.commands.persistent import Dialect, Lasting
from seamline_plugins.tools.commands.run import Seconds

inject = ["tools", "terminals", "fs"]


# Without -icanon, a terminal cuts a line at 4,096 bytes. A command may have changed that, or the prompts.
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
    """Spelt in plain characters, so that the terminal obeys none of it."""
    data = command.encode(errors="replace")
    spelt = "".join(chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}" for byte in data)
    return f"eval -- $'{spelt}' < /dev/null; __after $? 2> /dev/null"


BASH = Dialect("sh", ["bash", "--noprofile", "--norc", "--noediting", "-i"], _setup, _line)


@hookimpl
def apply(ctx: Context) -> None:
    @ctx.tools.tool
    async def persistent_bash(session: Session, command: str, timeout: Seconds = 120) -> str:
        """Run a command, with no input, in a shell that keeps its folder, variables and jobs between calls."""
        return await Lasting.of(ctx, session, BASH).run(command, timeout)
