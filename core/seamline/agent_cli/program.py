"""A running agent CLI, and the check for whether a program is installed."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Self

from seamline._util import Json, logger
from seamline._util.errors import SeamlineError
from seamline.sessions import Session
from seamline.subprocess import Launch, Process, Subprocess
from seamline.text import from_json, one_line, to_json

MAX_MESSAGE_BYTES = 64 << 20
TAIL_BYTES = 4000
GRACE_SECONDS = 5  # How long a program gets to save its session after its stdin is closed.


class Program:
    """The process that `Cli.started` yields. Any output, on stdout or stderr, resets the idle timeout."""

    def __init__(self, name: str, process: Process, touch: Callable[[], None], mask: Callable[[str], str]) -> None:
        self._name, self._process, self._touch, self._mask = name, process, touch, mask
        self._unread = bytearray()
        self._tail = b""  # The latest output that was not a message, for error reports.
        self._stderr_reader = asyncio.create_task(self._read_stderr())

    async def write(self, text: str) -> None:
        with suppress(OSError):  # The program has exited, and the reader will report that.
            await self._process.write(text.encode(errors="replace"))

    async def send(self, message: Json) -> None:
        """Write `message` to stdin as one line of JSON."""
        await self.write(to_json(message).decode() + "\n")

    async def close_stdin(self) -> None:
        with suppress(OSError):
            await self._process.close_stdin()

    async def receive(self) -> Json | None:
        """Return the next line that is a JSON object, or None when the output ends. Other lines are skipped."""
        while line := await self._read_line():
            start = max(0, line.find(b'{"'))  # A stray print may lack its line break.
            with suppress(ValueError):
                if isinstance(message := from_json(line[start:].decode(errors="replace")), dict):
                    return message
            self._add_to_tail(line)
        return None

    async def output(self) -> str:
        """Read stdout to its end, and return the text."""
        while await self._read():
            pass
        content, self._unread = self._unread, bytearray()
        self._add_to_tail(bytes(content[-TAIL_BYTES:]))
        return content.decode(errors="replace")

    async def status(self) -> int | None:
        """Close stdin, and wait a few seconds for the exit status. Return None if the program is still running."""
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                await self.close_stdin()
                while await self._read():
                    self._unread.clear()
                await asyncio.wait([self._stderr_reader])
                return await self._process.wait()
        return None

    async def ending(self) -> str:
        """Describe how the program ended and what it last printed, for an error message."""
        match await self.status():
            case None:
                how = "closed its output"
            case 0:
                how = "exited before it was done"
            case status:
                how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
        tail = " ".join(self._mask(self._tail.decode(errors="replace")).split())
        tail = f"…{tail[-600:]}" if len(tail) > 600 else tail
        return f"{self._name} {how}. " + (f"It last said: {one_line(tail, 2000)}" if tail else "It said nothing.")

    @asynccontextmanager
    async def _supervise(self) -> AsyncIterator[Self]:
        try:
            yield self
            await self.status()
        finally:
            self._stderr_reader.cancel()
            await self._process.kill()

    async def _read_line(self) -> bytes:
        searched = 0
        while (end := self._unread.find(b"\n", searched) + 1) == 0:
            searched = end = len(self._unread)
            if not await self._read():
                break
        line = bytes(self._unread[:end])
        del self._unread[:end]
        return line

    async def _read(self) -> bool:
        data = await self._process.stdout.read(1 << 16)
        self._unread += data
        self._touch()
        if len(self._unread) > MAX_MESSAGE_BYTES:
            raise SeamlineError("PROTOCOL", f"{self._name} wrote a message of over {MAX_MESSAGE_BYTES >> 20} MiB.")
        return bool(data)

    async def _read_stderr(self) -> None:
        while data := await self._process.stderr.read(1 << 16):
            self._touch()
            self._add_to_tail(data)

    def _add_to_tail(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-TAIL_BYTES:]
        logger.debug("%s: %s", self._name, self._mask(data.decode(errors="replace")).rstrip())


# For a shell built-in such as `false`, `command -v` prints no path, even if a program has the same name.
_SEARCH = """
for name; do
    found=$(command -v -- "$name") && case $found in */*) test -f "$found" && test -x "$found";; esac
    [ $? = 0 ] && printf y || printf n
done
"""


async def is_program(subprocess: Subprocess, session: Session, name: str, env: Mapping[str, str]) -> bool:
    """Return whether the program exists in the session's world. Concurrent calls share one shell process."""
    waiting: dict[Hashable, tuple[list[str], asyncio.Task[str]]] = session.memo(__name__, dict)
    key = id(subprocess.adapter()), frozenset(env.items())

    async def search() -> str:
        names, _ = waiting.pop(key)
        shell = await subprocess.spawn(session, ["sh", "-c", _SEARCH, "sh", *names], Launch(env=env))
        answers = b""
        while data := await shell.stdout.read(len(names)):
            answers += data
        return answers.decode(errors="replace").ljust(len(names), "n")

    if key not in waiting:  # The search starts only after the concurrent calls have added their names.
        waiting[key] = [], asyncio.create_task(search())
    names, searching = waiting[key]
    names.append(name)
    return (await asyncio.shield(searching))[names.index(name)] == "y"
