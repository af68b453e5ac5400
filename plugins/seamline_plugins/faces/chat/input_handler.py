"""Acts on the lines that the user enters, in order. A line that fails goes back into the input."""

import asyncio
import re
from collections import deque
from contextlib import suppress

from seamline import SeamlineError
from seamline._util import logger
from seamline.fs import Fs
from seamline.text import one_line
from seamline_plugins.faces.chat.commands import Commands
from seamline_plugins.faces.chat.drawing import blocks
from seamline_plugins.faces.chat.session import Reloader, Seat
from seamline_plugins.faces.chat.terminal.screen import Screen

_COMMAND = re.compile(r"/([a-z][a-z0-9-]*)(?:\s+(.*))?", re.DOTALL)


class Lines:
    def __init__(self, fs: Fs, screen: Screen, seat: Seat, commands: Commands, reloader: Reloader) -> None:
        self.waiting: deque[str] = deque()
        self._fs, self._screen, self._seat, self._commands, self._reloader = fs, screen, seat, commands, reloader
        self._task: asyncio.Task[None] | None = None

    @property
    def is_busy(self) -> bool:
        return self._task is not None

    def enter(self, *lines: str) -> None:
        self.waiting += lines
        if self.waiting and not (self._task or self._reloader.carried):
            self._task = asyncio.create_task(self._work())
            self._task.add_done_callback(self._end)

    def cancel(self) -> None:
        if self._task and not self._task.cancelling():
            self._task.cancel()

    async def stop(self) -> None:
        if self._task:
            self.cancel()
            await asyncio.wait([self._task])

    async def _work(self) -> None:
        while self.waiting and not self._reloader.carried:
            line = self.waiting[0]
            command = await self._command_in(line)
            if not command:
                await self._seat.store()
                self._send(line)
            self.waiting.popleft()
            if command:
                await self._run(line, *command)

    def _end(self, task: asyncio.Task[None]) -> None:
        self._task = None
        if self._reloader.carried:
            self._screen.close()
        elif task.cancelled():
            self._screen.say("Cancelled.")
            self._give_back()
        elif error := task.exception():
            logger.debug("a line failed", exc_info=error)
            self._screen.fail(error)
            self._give_back()
        else:
            self.enter()  # One may have come since the work ended.
            self._screen.refresh()

    def _give_back(self) -> None:
        self._screen.editor.give_back(*self.waiting)
        self.waiting.clear()

    def _send(self, text: str) -> None:
        is_queued = self._seat.dialogue.send(text) is not None
        if is_queued and self._screen.is_plain:
            self._screen.say(f"Queued: {one_line(text)}")

    async def _run(self, line: str, name: str, argument: str) -> None:
        self._screen.out.write(blocks.message(line, self._screen.out.width))
        try:
            await self._commands.run(name, argument)
        except SeamlineError:
            if argument:  # A bare name is quicker typed again than cleared away.
                self.waiting.appendleft(line)
            raise

    async def _command_in(self, line: str) -> tuple[str, str] | None:
        """A line such as "/tmp is full" starts with a path, and is a message."""
        if not (found := _COMMAND.fullmatch(line.rstrip())):
            return None
        name, argument = found[1], found[2] or ""
        if name not in self._commands.descriptions():
            if name == "exit":
                return "quit", argument
            with suppress(OSError):
                place = await self._fs.resolve(self._seat.session, f"/{name}")
                if await self._fs.stat(self._seat.session, place.path):
                    return None
        return name, argument
