"""The terminal tool, for programs that ask questions or draw a screen. Typing needs approval, as a command does."""

import asyncio
import itertools
import re
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field

from seamline import Context, Power, hookimpl
from seamline._util import event_types
from seamline.sessions import Session
from seamline.subprocess import Launch
from seamline.terminals import Terminal, Terminals, pending_lines
from seamline.tools import ToolError

inject = ["tools", "terminals"]

MAX_TERMINALS = 16
_LAUNCH = Launch(env={"HISTFILE": "", "BASH_ENV": ""})
_KEYS = {"enter": "\r", "tab": "\t", "escape": "\x1b", "backspace": "\x7f", "space": " ", "delete": "\x1b[3~"}
_KEYS |= {"up": "\x1b[A", "down": "\x1b[B", "right": "\x1b[C", "left": "\x1b[D", "home": "\x1b[H", "end": "\x1b[F"}
_KEYS |= {"page-up": "\x1b[5~", "page-down": "\x1b[6~"}
QUIET_SECONDS = 0.3
FIRST_CHANGE_SECONDS = 2
SCROLLBACK_LINES = 2000


class SessionTerminals:
    """The terminals of one session."""

    def __init__(self, terminals: Terminals, session: Session, tool: str) -> None:
        self.terminals, self.session = terminals, session
        self.opened: dict[int, Terminal] = {}
        self.pending = pending_lines(session, tool)
        earlier = len(session.history.recall(event_types.TERMINAL_OPENED))
        self.ids = itertools.count(earlier + 1)  # No id is reused after a resume.

    async def open(self, command: str) -> int:
        if sum(terminal.status is None for terminal in self.opened.values()) >= MAX_TERMINALS:
            raise ToolError(f"{MAX_TERMINALS} terminals are open. Close one first.")
        await self.terminals.authorize(self.session, command or "bash", "sh", "(on a new terminal)")
        argv = ["bash", "--noprofile", "--norc", *(["-c", "--", command] if command else [])]
        terminal = await self.terminals.open(self.session, argv, _LAUNCH)
        id = next(self.ids)
        self.opened[id] = terminal
        self.session.append(event_types.TERMINAL_OPENED, {"id": id})
        return id

    def find_id(self, id: int | None) -> int:
        candidates = [id for id, terminal in self.opened.items() if terminal.status is None] or list(self.opened)
        if id in self.opened or (id is None and len(candidates) == 1):
            return id or candidates[0]
        if not self.opened:
            raise ToolError("No terminal is open. They end with the run, so open one again.")
        raise ToolError(f"Give the id of an open terminal: {', '.join(map(str, self.opened))}.")

    async def send(self, id: int, text: str, keys: list[str] | None, timeout: float) -> None:
        if not (text or keys):
            raise ToolError('Give the text to type, or keys, such as ["enter"].')
        if keys is None:
            keys = [] if text.endswith("\n") else ["enter"]
        typed = re.sub("\r?\n", "\r", text) + "".join(map(_key_code, keys))
        if typed != "\x03":  # Ctrl-C alone needs no approval.
            where = f"(typed on terminal {id}, with the keys: {', '.join(keys) or 'none'})"
            await self.terminals.authorize(self.session, typed.replace("\r", "\n"), "keys", where)
        self.pending[id] = _unfinished_line(self.pending.get(id, "") + typed)
        try:
            await asyncio.wait_for(self.opened[id].send(typed), timeout)
        except TimeoutError:
            raise ToolError("The program is not reading what is typed. Read the terminal, or close it.") from None
        except OSError:
            raise ToolError("Its program has ended. Read the terminal, or open another.") from None


def _unfinished_line(typed: str) -> str:
    """Return the text after the last enter, ctrl-c or ctrl-u. A backslash before an enter continues the line."""
    line: list[str] = []
    for key in re.findall(r"(?s)\\\\|\\[\r\n]|\x1b\[[0-9]*[A-Z~]|.", typed):
        if key in "\r\n\x03\x15":
            line.clear()
        elif key in "\x7f\b":
            del line[-1:]
        elif key.isprintable() or key == "\t":
            line += key
    return "".join(line)


def _key_code(key: str) -> str:
    name = key.lower().replace("+", "-")
    if re.fullmatch(r"ctrl-[a-z\[\\\]_]", name):
        return chr(ord(name[-1]) & 31)
    if name not in _KEYS:
        raise ToolError(f'There is no key "{key}". Use ctrl-LETTER, or one of: {", ".join(_KEYS)}.')
    return _KEYS[name]


async def _wait_until_still(terminal: Terminal, before: str | None) -> None:
    """Wait until the screen stops changing. If it still equals `before`, wait longer for its first change."""
    if await terminal.screen() == before:
        with suppress(TimeoutError):
            await asyncio.wait_for(terminal.changed(), FIRST_CHANGE_SECONDS)
    with suppress(TimeoutError):
        while terminal.status is None:
            await asyncio.wait_for(terminal.changed(), QUIET_SECONDS)


async def _wait_for_text(terminal: Terminal, text: str, min_count: int) -> None:
    while await _count_on_screen(terminal, text) < min_count and terminal.status is None:
        await asyncio.sleep(0.05)


async def _count_on_screen(terminal: Terminal, text: str) -> int:
    return _count(await terminal.screen(SCROLLBACK_LINES), text)


def _count(screen: str, text: str) -> int:
    """Count `text`, ignoring white space, since the screen wraps long lines and trims the space after a prompt."""
    return "".join(screen.split()).count("".join(text.split()))


@hookimpl
def apply(ctx: Context) -> None:
    @ctx.tools.tool
    async def terminal(
        session: Session,
        action: Literal["open", "send", "read", "close"],
        id: int | None = None,
        command: str = "",
        text: Annotated[str, Field(max_length=100_000)] = "",
        keys: list[str] | None = None,
        wait_for: str = "",
        timeout: Annotated[float, Field(gt=0, le=3600)] = 10,
        scrollback: Annotated[int, Field(ge=0, le=SCROLLBACK_LINES)] = 0,
    ) -> str:
        """Use an interactive program, and see its screen. open starts `command`, or a shell.

        send types `text`, then `keys`, such as escape, up or ctrl-c. Without `keys` it ends the line. Each action waits
        until the screen is still, or until the text `wait_for` appears. `scrollback` adds lines from above the screen.
        """
        terminals = session.memo(ctx, lambda: SessionTerminals(ctx.terminals, session, f"{ctx.tools.prefix}terminal"))
        id = await terminals.open(command) if action == "open" else terminals.find_id(id)
        selected = terminals.opened[id]
        if action == "close":
            terminals.pending.pop(id, None)
            await terminals.opened.pop(id).close()
            return f"Closed terminal {id}."
        before = "" if action == "open" else None
        wanted, min_count = wait_for.strip(), 1
        if action == "send":  # Do not count text that is already on the screen, or the echo of the typed text.
            before = await selected.screen()
            min_count += await _count_on_screen(selected, wanted) + _count(text, wanted)
            await terminals.send(id, text, keys, timeout)
        with suppress(TimeoutError):
            waiting = _wait_for_text(selected, wanted, min_count) if wanted else _wait_until_still(selected, before)
            await asyncio.wait_for(waiting, timeout)
        state = "is running" if selected.status is None else f"has ended with status {selected.status}"
        is_missing = wanted and await _count_on_screen(selected, wanted) < min_count
        note = f" It has not newly shown {wanted!r}." if is_missing else ""
        return f"{await selected.screen(scrollback)}\n[Terminal {id} {state}.{note}]".lstrip("\n")

    ctx.declare_powers([Power("command", gate="asks", through="terminals")])
