"""A shell that stays open on a terminal. After each command, the shell prints a marker with the exit status."""

import asyncio
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from seamline import Context
from seamline._util import event_types
from seamline.sessions import Session
from seamline.shell import UNATTENDED
from seamline.subprocess import Launch
from seamline.terminals import Terminal
from seamline.tools import ToolError
from seamline_plugins.tools.commands.run import Output, attach_on_cancel, check_size, format_output, format_result

START_SECONDS = 60
_NEW_SHELL_NOTE = "This ran in a new shell, without the folder, variables and jobs of the last."
_SHELL_ENDED_NOTE = "The shell has ended, so the next command starts in a new one, in the workspace."


class MarkerParser:
    """Splits a shell's output into text and markers, even when a read ends in the middle of a marker."""

    def __init__(self, token: str) -> None:
        self.output = Output()
        self.status: int | None = None
        self._marker = re.compile(rb"\x1e%s(-?\d{0,10})\x1e" % token.encode())
        self._max_marker_length = len(token) + 12
        self._pending = b""

    def feed(self, data: bytes) -> None:
        *pairs, rest = self._marker.split(self._pending + data)
        for text, status in zip(pairs[::2], pairs[1::2], strict=True):
            self.output.add(text)
            self.status = int(status) if status else self.status
        cut = rest.rfind(b"\x1e", -self._max_marker_length)
        cut = len(rest) if cut < 0 else cut
        self.output.add(rest[:cut])
        self._pending = rest[cut:]


class ShellDialect(NamedTuple):
    """How to drive one kind of shell.

    A marker is 0x1e, the token, an optional exit status and 0x1e. A typed line must not contain a literal marker.
    """

    syntax: str
    argv: Sequence[str]
    setup: Callable[[str], str]  # Takes the token. Returns the line that turns off echo and sets up the markers.
    line: Callable[[str], str]  # Takes a command. Returns the line that runs it.


class PersistentShell:
    def __init__(self, ctx: Context, session: Session, dialect: ShellDialect) -> None:
        self.ctx, self.session, self.dialect = ctx, session, dialect
        self.token = os.urandom(8).hex()
        self.parser = MarkerParser(self.token)
        self.terminal: Terminal | None = None
        self.has_reported_end = False  # Whether the model knows that the last shell has ended.
        self.lock = asyncio.Lock()

    async def run(self, command: str, timeout: float) -> str:
        check_size(command)
        await self.ctx.terminals.authorize(self.session, command, self.dialect.syntax, "(in the persistent shell)")
        async with self.lock:
            note = "" if self.terminal and self.terminal.status is None else await self._start()
            assert self.terminal
            try:
                with attach_on_cancel(self.session, output := self.parser.output):
                    status = await self._send_line(self.dialect.line(command), timeout)
            finally:
                self.parser.output = Output()  # Collects what background jobs print until the next command.
            if self.terminal.status is not None:
                note, self.has_reported_end = _SHELL_ENDED_NOTE, True
        return format_result(await format_output(self.ctx.fs, self.session, output), status, timeout, note)

    async def _start(self) -> str:
        """Start a new shell. Return a note for the model if it may still expect the previous shell."""
        had_shell = any(each["row"] == self.ctx.id for each in self.session.history.recall(event_types.SHELL_OPENED))
        needs_note, self.has_reported_end = had_shell and not self.has_reported_end, False
        leftover, self.parser = self.parser.output, MarkerParser(self.token)
        launch = Launch(env=UNATTENDED, terminal=(200, 50))
        self.terminal = await self.ctx.terminals.open(self.session, self.dialect.argv, launch, self.parser.feed)
        self.session.append(event_types.SHELL_OPENED, {"row": self.ctx.id})
        await self._send_line(self.dialect.setup(self.token), START_SECONDS)
        if self.parser.status is None:
            raise ToolError(f"The shell did not start. Its screen shows:\n{await self.terminal.screen()}")
        self.parser.output = leftover
        return _NEW_SHELL_NOTE if needs_note else ""

    async def _send_line(self, line: str, seconds: float) -> int | None:
        """Send a line. Return the status at the next prompt, the shell's status if it exits, or None on a timeout.

        If no prompt comes, close the shell. After a Ctrl-C that a program catches, the rest of the line would run.
        """
        assert self.terminal
        self.parser.status = None
        try:
            async with asyncio.timeout(seconds):
                with suppress(OSError):  # The shell has ended.
                    await self.terminal.send(line + "\n")
                while self.parser.status is None and self.terminal.status is None:
                    await self.terminal.changed()
            return self.terminal.status if self.parser.status is None else self.parser.status
        except TimeoutError:
            return None
        finally:
            if self.parser.status is None:
                await self.terminal.close()
