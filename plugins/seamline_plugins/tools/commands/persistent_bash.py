"""A bash tool whose shell keeps its folder, variables and jobs from call to call. It runs through `terminals`."""

from seamline import Context, hookimpl
from seamline.sessions import Session
from seamline_plugins.tools.commands.lasting import Dialect, Lasting
from seamline_plugins.tools.commands.results import Seconds

inject = ["tools", "terminals", "fs"]


def _setup(token: str) -> str:
    """Without -icanon, a terminal cuts a line at 4,096 bytes. A command may have changed that, or the prompts."""
    prompt = "local status=$?; PS0= PS1= PS2=; command -p stty -echo -icanon isig < /dev/tty || :"
    mark = f"builtin printf '\\036{token}%d\\036' $status > /dev/tty"
    quiet = "unset HISTFILE TMOUT; set +H +o history"
    return _line(token, f"{quiet}; __prompt() {{ {prompt}; {mark}; }}; readonly PROMPT_COMMAND='__prompt 2> /dev/null'")


def _line(token: str, command: str) -> str:
    """Spelt in plain characters, so that the terminal obeys none of it."""
    data = command.encode(errors="replace")
    spelt = "".join(chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}" for byte in data)
    return f"builtin printf '\\036{token}\\036' > /dev/tty; eval -- $'{spelt}' < /dev/null"


BASH = Dialect("sh", ["bash", "--noprofile", "--norc", "--noediting", "-i"], _setup, _line)


@hookimpl
def apply(ctx: Context) -> None:
    @ctx.tools.tool
    async def persistent_bash(session: Session, command: str, timeout: Seconds = 120) -> str:
        """Run a command, with no input, in a shell that keeps its folder, variables and jobs between calls."""
        return await Lasting.of(ctx, session, BASH).run(command, timeout)
