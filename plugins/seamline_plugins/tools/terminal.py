"""The terminal tool, for programs that ask questions or draw a screen. What is typed needs approval, as a command."""

import asyncio
import itertools
import re
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field

from seamline import Context, hookimpl
from seamline.sessions import Session
from seamline.subprocess import Launch
from seamline.terminals import Terminal, Terminals
from seamline.tools import ToolError

inject = ["tools", "terminals"]

MAX_TERMINALS = 16
QUIET_SECONDS = 0.3
FIRST_SECONDS = 2
SCROLLBACK_LINES = 2000
_LAUNCH = Launch(env={"HISTFILE": "", "BASH_ENV": ""})
_KEYS = {"enter": "\r", "tab": "\t", "escape": "\x1b", "backspace": "\x7f", "space": " ", "delete": "\x1b[3~"}
_KEYS |= {"up": "\x1b[A", "down": "\x1b[B", "right": "\x1b[C", "left": "\x1b[D", "home": "\x1b[H", "end": "\x1b[F"}
_KEYS |= {"page-up": "\x1b[5~", "page-down": "\x1b[6~"}


class Desk:
    """One session's terminals."""

    def __init__(self, terminals: Terminals, session: Session) -> None:
        self.terminals, self.session = terminals, session
        self.opened: dict[int, Terminal] = {}
        self.ids = itertools.count(len(session.history.recall("terminal/opened")) + 1)  # None is reused after a resume.

    async def open(self, command: str) -> int:
        if sum(terminal.status is None for terminal in self.opened.values()) >= MAX_TERMINALS:
            raise ToolError(f"{MAX_TERMINALS} terminals are open. Close one first.")
        await self.terminals.authorize(self.session, command or "bash", "sh", "(on a new terminal)")
        argv = ["bash", "--noprofile", "--norc", *(["-c", "--", command] if command else [])]
        self.opened[id := next(self.ids)] = await self.terminals.open(self.session, argv, _LAUNCH)
        self.session.append("terminal/opened", {"id": id})
        return id

    def chosen(self, id: int | None) -> int:
        likely = [id for id, terminal in self.opened.items() if terminal.status is None] or list(self.opened)
        if id in self.opened or (id is None and len(likely) == 1):
            return id or likely[0]
        if not self.opened:
            raise ToolError("No terminal is open. They end with the run, so open one again.")
        raise ToolError(f"Give the id of an open terminal: {', '.join(map(str, self.opened))}.")

    async def send(self, id: int, text: str, keys: list[str] | None, timeout: float) -> None:
        if not (text or keys):
            raise ToolError('Give the text to type, or keys, such as ["enter"].')
        if keys is None:
            keys = [] if text.endswith("\n") else ["enter"]
        typed = re.sub("\r?\n", "\r", text) + "".join(map(_code_of, keys))
        if typed != "\x03":  # Stopping something needs nobody's leave.
            where = f"(typed on terminal {id}, with the keys: {', '.join(keys) or 'none'})"
            await self.terminals.authorize(self.session, typed.replace("\r", "\n").removesuffix("\n"), "keys", where)
        try:
            await asyncio.wait_for(self.opened[id].send(typed), timeout)
        except TimeoutError:
            raise ToolError("The program is not reading what is typed. Read the terminal, or close it.") from None
        except OSError:
            raise ToolError("Its program has ended. Read the terminal, or open another.") from None


def _code_of(key: str) -> str:
    name = key.lower().replace("+", "-")
    if re.fullmatch(r"ctrl-[a-z\[\\\]_]", name):
        return chr(ord(name[-1]) & 31)
    if name not in _KEYS:
        raise ToolError(f'There is no key "{key}". Use ctrl-LETTER, or one of: {", ".join(_KEYS)}.')
    return _KEYS[name]


async def _until_still(terminal: Terminal, before: str | None) -> None:
    if await terminal.screen() == before:
        await _changes(terminal, FIRST_SECONDS)
    while await _changes(terminal, QUIET_SECONDS):
        pass


async def _until_shown(terminal: Terminal, text: str, times: int) -> None:
    while _times(text, await terminal.screen(SCROLLBACK_LINES)) < times and terminal.status is None:
        await asyncio.sleep(0.05)


def _times(text: str, screen: str) -> int:
    """White space does not count, since the screen wraps long lines and trims the space after a prompt."""
    return "".join(screen.split()).count("".join(text.split()))


async def _changes(terminal: Terminal, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(terminal.changed(), seconds)
        return terminal.status is None
    return False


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
        desk = session.memo(ctx, lambda: Desk(ctx.terminals, session))
        id = await desk.open(command) if action == "open" else desk.chosen(id)
        chosen = desk.opened[id]
        if action == "close":
            await desk.opened.pop(id).close()
            return f"Closed terminal {id}."
        before, wanted, times = "" if action == "open" else None, wait_for.strip(), 1
        if action == "send":  # Neither what is there already nor the echo of what is typed is an answer.
            before = await chosen.screen()
            times += _times(wanted, await chosen.screen(SCROLLBACK_LINES)) + _times(wanted, text)
            await desk.send(id, text, keys, timeout)
        with suppress(TimeoutError):
            await asyncio.wait_for(
                _until_shown(chosen, wanted, times) if wanted else _until_still(chosen, before), timeout
            )
        state = "is running" if chosen.status is None else f"has ended with status {chosen.status}"
        is_late = wanted and _times(wanted, await chosen.screen(SCROLLBACK_LINES)) < times
        late = f" It has not newly shown {wanted!r}." if is_late else ""
        return f"{await chosen.screen(scrollback)}\n[Terminal {id} {state}.{late}]".lstrip("\n")
