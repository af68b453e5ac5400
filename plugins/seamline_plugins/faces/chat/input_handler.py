"""Handles the lines that the user enters, in order. A line that fails goes back into the input."""

import asyncio
from collections import deque
from contextlib import suppress

from seamline import SeamlineError
from seamline._util import logger
from seamline.fs import Fs
from seamline.slash import Slash
from seamline.text import one_line
from seamline_plugins.faces.chat.commands import Commands
from seamline_plugins.faces.chat.drawing import blocks
from seamline_plugins.faces.chat.session import ActiveSession
from seamline_plugins.faces.chat.terminal.screen import Screen


class InputHandler:
    def __init__(self, fs: Fs, screen: Screen, active: ActiveSession, commands: Commands) -> None:
        self.waiting: deque[str] = deque()
        self._fs, self._screen, self._active, self._commands = fs, screen, active, commands
        self._task: asyncio.Task[None] | None = None

    @property
    def is_busy(self) -> bool:
        return self._task is not None

    def enter(self, *lines: str) -> None:
        self.waiting += lines
        if self.waiting and not (self._task or self._commands.reloader.carried):
            self._task = asyncio.create_task(self._handle_lines())
            self._task.add_done_callback(self._on_done)

    def cancel(self) -> None:
        if self._task and not self._task.cancelling():
            self._task.cancel()

    async def stop(self) -> None:
        if self._task:
            self.cancel()
            await asyncio.wait([self._task])

    async def _handle_lines(self) -> None:
        while self.waiting and not self._commands.reloader.carried:
            line = self.waiting[0]
            command = await self._parse_command(line)
            if not command:
                await self._active.ensure_stored()
                is_queued = self._active.dialogue.send(line) is not None
                if is_queued and self._screen.is_plain:
                    self._screen.say(f"Queued: {one_line(line)}")
            self.waiting.popleft()
            if command:
                await self._run(line, *command)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._task = None
        if self._commands.reloader.carried:
            self._screen.close()
        elif task.cancelled():
            self._screen.say("Cancelled.")
            self._restore_waiting()
        elif error := task.exception():
            logger.debug("a line failed", exc_info=error)
            self._screen.show_error(error)
            self._restore_waiting()
        else:
            self.enter()  # A line may have arrived since the task ended.
            self._screen.refresh()

    def _restore_waiting(self) -> None:
        self._screen.editor.restore(*self.waiting)
        self.waiting.clear()

    async def _run(self, line: str, name: str, argument: str) -> None:
        self._screen.out.write(blocks.message(line, self._screen.out.width))
        try:
            await self._commands.run(name, argument)
        except SeamlineError:
            if argument:  # A bare command is quicker to retype than to clear from the input.
                self.waiting.appendleft(line)
            raise

    async def _parse_command(self, line: str) -> tuple[str, str] | None:
        """Return the name and the argument, or None for a message. "/tmp is full" is a message if /tmp exists."""
        if not (found := Slash.split(line)):
            return None
        name, argument = found
        if name not in self._commands.descriptions():
            if name == "exit":
                return "quit", argument
            with suppress(OSError):
                place = await self._fs.resolve(self._active.session, f"/{name}")
                if await self._fs.stat(self._active.session, place.path):
                    return None
        return name, argument
