from __future__ import annotations

import asyncio
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from e2b import AsyncCommandHandle, AsyncSandbox

PIECE_BYTES = 512 << 10  # Of input in one request. In base64 it is under the 1 MiB at which many proxies refuse.
PARTING_SECONDS = 1  # For each step of closing. After a signal the command line waits only 3 s for all of them.


class Command:
    """A program in the sandbox, as a channel. Its output is one long response, and each input is a request."""

    _handle: AsyncCommandHandle[None]

    def __init__(self) -> None:
        self._output: asyncio.Queue[bytes | Exception] = asyncio.Queue(16)
        self._is_closed = False

    async def start(self, sandbox: AsyncSandbox, argv: Sequence[str]) -> Self:
        self._handle = await sandbox.commands.run(
            f"exec {shlex.join(argv)} 2>&1",  # In a login shell, which sets the template's PATH.
            background=True,
            stdin=True,
            on_stdout=lambda text: self._output.put(text.encode()),
            retain_output=False,
            timeout=0,  # By default it is killed after a minute.
        )
        self._ending = asyncio.create_task(self._await_end())
        return self

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), PIECE_BYTES):
            await self._handle.send_stdin(data[start : start + PIECE_BYTES])

    async def read(self) -> bytes:
        if isinstance(data := await self._output.get(), Exception):
            raise data
        return data

    async def close(self) -> None:
        """The program outlives its stream. If this cannot reach it, the silence ends it."""
        if self._is_closed:
            return
        self._ending.cancel()
        await self._handle.disconnect()
        with suppress(Exception):
            async with asyncio.timeout(PARTING_SECONDS):
                try:
                    await self._handle.close_stdin()
                except Exception:  # As in a template from before envd 0.5.2.
                    await self._handle.kill()
            self._is_closed = True

    async def _await_end(self) -> None:
        from e2b import CommandExitException

        try:
            with suppress(CommandExitException):
                await self._handle.wait()
            await self._output.put(b"")
        except Exception as error:
            await self._output.put(error)
