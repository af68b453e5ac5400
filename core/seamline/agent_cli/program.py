"""A running agent CLI: its messages, and its last words."""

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
GRACE_SECONDS = 5  # To save its session, once its input has ended.


class Program:
    """From `Cli.started`. All that it writes, on either stream, is a sign of life."""

    def __init__(self, name: str, process: Process, touch: Callable[[], None], masked: Callable[[str], str]) -> None:
        self._name, self._process, self._touch, self._masked = name, process, touch, masked
        self._unread = bytearray()
        self._said = b""  # The end of what it wrote beside its messages.
        self._errors = asyncio.create_task(self._read_errors())

    async def write(self, text: str) -> None:
        with suppress(OSError):  # It has exited, which the reader is about to find.
            await self._process.write(text.encode(errors="replace"))

    async def send(self, message: Json) -> None:
        await self.write(to_json(message).decode() + "\n")

    async def close_stdin(self) -> None:
        with suppress(OSError):
            await self._process.close_stdin()

    async def receive(self) -> Json | None:
        """The next line that is a JSON object, or None at the end. A banner is passed over."""
        while line := await self._line():
            start = max(0, line.find(b'{"'))  # A stray print may lack its line break.
            with suppress(ValueError):
                if isinstance(message := from_json(line[start:].decode(errors="replace")), dict):
                    return message
            self._note(line)
        return None

    async def output(self) -> str:
        """All that it has yet to write."""
        while await self._read():
            pass
        content, self._unread = self._unread, bytearray()
        self._note(bytes(content[-TAIL_BYTES:]))
        return content.decode(errors="replace")

    async def status(self) -> int | None:
        """Ends its input, and waits a little for its exit. None if it goes on all the same."""
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                await self.close_stdin()
                while await self._read():
                    self._unread.clear()
                await asyncio.wait([self._errors])
                return await self._process.wait()
        return None

    async def ending(self) -> str:
        """For a program that has stopped short: how it did, and what it last said."""
        match await self.status():
            case None:
                how = "closed its output"
            case 0:
                how = "exited before it was done"
            case status:
                how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
        words = " ".join(self._masked(self._said.decode(errors="replace")).split())
        words = f"…{words[-600:]}" if len(words) > 600 else words
        return f"{self._name} {how}. " + (f"It last said: {one_line(words, 2000)}" if words else "It said nothing.")

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[Self]:
        try:
            yield self
            await self.status()
        finally:
            self._errors.cancel()
            await self._process.kill()

    async def _line(self) -> bytes:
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

    async def _read_errors(self) -> None:
        while data := await self._process.stderr.read(1 << 16):
            self._touch()
            self._note(data)

    def _note(self, data: bytes) -> None:
        self._said = (self._said + data)[-TAIL_BYTES:]
        logger.debug("%s: %s", self._name, self._masked(data.decode(errors="replace")).rstrip())


# A built-in, such as `false`, is found with no path, and hides the program of its name.
_SEARCH = """
for name; do
    found=$(command -v -- "$name") && case $found in */*) test -f "$found" && test -x "$found";; esac
    [ $? = 0 ] && printf y || printf n
done
"""


async def is_program(subprocess: Subprocess, session: Session, name: str, env: Mapping[str, str]) -> bool:
    waiting: dict[Hashable, tuple[list[str], asyncio.Task[str]]] = session.memo(__name__, dict)
    key = id(subprocess.adapter()), frozenset(env.items())

    async def search() -> str:
        names, _ = waiting.pop(key)
        shell = await subprocess.spawn(session, ["sh", "-c", _SEARCH, "sh", *names], Launch(env=env))
        answers = b""
        while data := await shell.stdout.read(len(names)):
            answers += data
        return answers.decode(errors="replace").ljust(len(names), "n")

    if key not in waiting:  # The task begins once all that were started beside this one have added their names.
        waiting[key] = [], asyncio.create_task(search())
    names, searching = waiting[key]
    names.append(name)
    return (await asyncio.shield(searching))[names.index(name)] == "y"
