import asyncio
import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Protocol

from seamline._util.errors import SeamlineError

CLOSING_SECONDS = 2


class Channel(Protocol):
    """The streams of a program in another world. They need carry only ASCII."""

    async def write(self, data: bytes) -> None:
        """To its input."""

    async def read(self) -> bytes:
        """What comes next of its output and its errors. Empty once it has ended."""


class Unreachable(SeamlineError, OSError):
    """Say why, and what to do about it."""

    def __init__(self, message: str) -> None:
        super().__init__("UNREACHABLE", message)


class _Pipes:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self.input, self.output = process.stdin, process.stdout

    async def write(self, data: bytes) -> None:
        self.input.write(data)
        await self.input.drain()

    async def read(self) -> bytes:
        return await self.output.read(1 << 20)


@asynccontextmanager
async def piped(argv: Sequence[str], env: Mapping[str, str], pass_fds: Sequence[int] = ()) -> AsyncIterator[Channel]:
    """A channel through a program of this machine, such as `docker exec -i`."""
    pipe, merged = asyncio.subprocess.PIPE, asyncio.subprocess.STDOUT
    starting = asyncio.create_task(
        asyncio.create_subprocess_exec(
            *argv, stdin=pipe, stdout=pipe, stderr=merged, env=env, pass_fds=pass_fds, start_new_session=True
        )
    )
    try:
        yield _Pipes(await asyncio.shield(starting))  # Cancelled, it would kill the program but not its children.
    finally:
        await _end(await starting)


async def _end(process: asyncio.subprocess.Process) -> None:
    pipes = _Pipes(process)
    pipes.input.close()
    try:
        async with asyncio.timeout(CLOSING_SECONDS):
            while await pipes.read():
                pass
            await process.wait()
    except TimeoutError:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
