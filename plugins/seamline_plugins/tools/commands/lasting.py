"""A shell that stays open on a terminal. It prints a mark before each command, and one with the status after it."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from seamline import Context
from seamline.sessions import Session
from seamline.shell import UNATTENDED
from seamline.subprocess import Launch
from seamline.terminals import Terminal
from seamline.tools import ToolError
from seamline_plugins.tools.commands.marks import Marks
from seamline_plugins.tools.commands.output import Output
from seamline_plugins.tools.commands.results import check_size, kept_if_cancelled, result, shown

START_SECONDS = 60
INTERRUPT_SECONDS = 2
_AFRESH = "The shell has ended, so the next command starts in a new one, in the workspace."


class Dialect(NamedTuple):
    """A mark is the byte 0x1e, the token, any status, and 0x1e again. No line may hold one as it is typed."""

    syntax: str
    argv: Sequence[str]
    setup: Callable[[str], str]  # From the token, the line that prints a bare mark, and makes each prompt a mark.
    line: Callable[[str, str], str]  # From the token and a command, the line that prints a bare mark and runs it.


class Lasting:
    def __init__(self, ctx: Context, session: Session, dialect: Dialect) -> None:
        self.ctx, self.session, self.dialect = ctx, session, dialect
        self.token = os.urandom(8).hex()
        self.marks = Marks(self.token)
        self.terminal: Terminal | None = None
        self.has_told = False  # That the last shell has ended.
        self.one_at_a_time = asyncio.Lock()

    @staticmethod
    def of(ctx: Context, session: Session, dialect: Dialect) -> "Lasting":
        return session.memo(ctx, lambda: Lasting(ctx, session, dialect))

    async def run(self, command: str, timeout: float) -> str:
        check_size(command)
        await self.ctx.terminals.authorize(self.session, command, self.dialect.syntax)
        async with self.one_at_a_time:
            note = "" if self.terminal and self.terminal.status is None else await self._start()
            try:
                with kept_if_cancelled(output := self.marks.output):
                    status = await self._run(command, timeout)
            finally:
                self.marks.output = Output()  # For what jobs write until the next command.
            if self.terminal and self.terminal.status is not None:
                await self.terminal.close()
                note, self.has_told = _AFRESH, True
        return result(await shown(self.ctx.fs, self.session, output), status, timeout, note)

    async def _start(self) -> str:
        """Gives a note if the model may count on a shell that is gone."""
        had_one = any(each["row"] == self.ctx.id for each in self.session.history.recall("shell/opened"))
        is_news, self.has_told = had_one and not self.has_told, False
        self.marks, launch = Marks(self.token), Launch(env=UNATTENDED, terminal=(200, 50))
        self.terminal = await self.ctx.terminals.open(self.session, self.dialect.argv, launch, self.marks.feed)
        self.session.append("shell/opened", {"row": self.ctx.id})
        try:
            await self._type(self.dialect.setup(self.token) + "\n", START_SECONDS)
        finally:
            if self.marks.status is None:
                await self.terminal.close()
        if self.marks.status is None:
            raise ToolError(f"The shell did not start. Its screen shows:\n{await self.terminal.screen()}")
        self.marks.output = Output()
        return "This is a new shell, without the folder and variables of the last." * is_news

    async def _run(self, command: str, timeout: float) -> int | None:
        assert self.terminal
        status, self.marks.is_echo = None, True
        try:
            status = await self._type(self.dialect.line(self.token, command) + "\n", timeout)
        finally:
            if status is None and await self._type("\x03", INTERRUPT_SECONDS) is None:
                await self.terminal.close()
        return status

    async def _type(self, keys: str, seconds: float) -> int | None:
        """The status at the next prompt, or the shell's own if it ends. None if neither comes in time."""
        assert self.terminal
        self.marks.status = None
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                with suppress(OSError):
                    await self.terminal.send(keys)  # If it fails, the shell has ended.
                while self.marks.status is None and self.terminal.status is None:
                    await self.terminal.changed()
        return self.terminal.status if self.marks.status is None else self.marks.status
