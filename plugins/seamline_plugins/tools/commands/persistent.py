"""A shell that stays open on a terminal. After each command it prints a mark, with the status."""

import asyncio
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from seamline import Context
from seamline._util.events import EventType
from seamline.sessions import Session
from seamline.shell import UNATTENDED
from seamline.subprocess import Launch
from seamline.terminals import Terminal
from seamline.tools import ToolError
from seamline_plugins.tools.commands.run import Output, check_size, kept_if_cancelled, result, shown

_FOR_THE_TERMINAL = re.compile(rb"\r(?=\n)|\x1b\[[\d;?]{0,20}[A-Za-z]")
START_SECONDS = 60
_IS_NEW = "This ran in a new shell, without the folder, variables and jobs of the last."
_AFRESH = "The shell has ended, so the next command starts in a new one, in the workspace."


class Marks:
    """Parts what a shell writes into its output and its marks, wherever a read happens to end."""

    def __init__(self, token: str) -> None:
        self.output = Output()
        self.status: int | None = None
        self._mark = re.compile(rb"\x1e%s(-?\d{0,10})\x1e" % token.encode())
        self._longest = len(token) + 12
        self._held = b""

    def feed(self, data: bytes) -> None:
        *pairs, rest = self._mark.split(self._held + data)
        for text, status in zip(pairs[::2], pairs[1::2], strict=True):
            self._add(text)
            self.status = int(status) if status else self.status
        cut = max(rest.rfind(start, -self._longest) for start in (b"\x1e", b"\x1b"))
        cut = len(rest) - rest.endswith(b"\r") if cut < 0 else cut
        self._add(rest[:cut])
        self._held = rest[cut:]

    def _add(self, text: bytes) -> None:
        self.output.add(_FOR_THE_TERMINAL.sub(b"", text))


class Dialect(NamedTuple):
    """A mark is the byte 0x1e, the token, any status, and 0x1e again. No line may hold one as it is typed."""

    syntax: str
    argv: Sequence[str]
    setup: Callable[[str], str]  # From the token, the line that ends all echo, and makes each prompt a mark.
    line: Callable[[str], str]  # From a command, the line that runs it.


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
        await self.ctx.terminals.authorize(self.session, command, self.dialect.syntax, "(in the persistent shell)")
        async with self.one_at_a_time:
            note = "" if self.terminal and self.terminal.status is None else await self._start()
            assert self.terminal
            try:
                with kept_if_cancelled(output := self.marks.output):
                    status = await self._type(self.dialect.line(command), timeout)
            finally:
                self.marks.output = Output()  # For what jobs write until the next command.
            if self.terminal.status is not None:
                note, self.has_told = _AFRESH, True
        return result(await shown(self.ctx.fs, self.session, output), status, timeout, note)

    async def _start(self) -> str:
        """Gives a note if the model may count on a shell that is gone."""
        had_one = any(each["row"] == self.ctx.id for each in self.session.history.recall(EventType.SHELL_OPENED))
        is_news, self.has_told = had_one and not self.has_told, False
        last_words, self.marks = self.marks.output, Marks(self.token)
        launch = Launch(env=UNATTENDED, terminal=(200, 50))
        self.terminal = await self.ctx.terminals.open(self.session, self.dialect.argv, launch, self.marks.feed)
        self.session.append(EventType.SHELL_OPENED, {"row": self.ctx.id})
        await self._type(self.dialect.setup(self.token), START_SECONDS)
        if self.marks.status is None:
            raise ToolError(f"The shell did not start. Its screen shows:\n{await self.terminal.screen()}")
        self.marks.output = last_words
        return _IS_NEW if is_news else ""

    async def _type(self, line: str, seconds: float) -> int | None:
        """The status at the next prompt, or the shell's own if it ends. None if neither comes in time.

        With no prompt, the shell is ended. Ctrl-C would not do: if a program catches it, the rest of the line runs.
        """
        assert self.terminal
        self.marks.status = None
        try:
            async with asyncio.timeout(seconds):
                with suppress(OSError):  # The shell has ended.
                    await self.terminal.send(line + "\n")
                while self.marks.status is None and self.terminal.status is None:
                    await self.terminal.changed()
            return self.terminal.status if self.marks.status is None else self.marks.status
        except TimeoutError:
            return None
        finally:
            if self.marks.status is None:
                await self.terminal.close()
