"""A channel to a program that runs in an E2B sandbox."""

from __future__ import annotations

import asyncio
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from e2b import AsyncCommandHandle, AsyncSandbox

MAX_INPUT_BYTES = 512 << 10  # For one request. In base64, this stays under the 1 MiB limit of many proxies.
CLOSE_SECONDS = 1  # For each step of closing. After a signal, the command line waits only 3 s in total.


class Command:
    """A program in the sandbox. Its output is one long HTTP response, and each write to its input is a request."""

    _handle: AsyncCommandHandle[None]

    def __init__(self) -> None:
        self._output: asyncio.Queue[bytes | Exception] = asyncio.Queue(16)
        self._is_closed = False

    async def start(self, sandbox: AsyncSandbox, argv: Sequence[str]) -> Self:
        self._handle = await sandbox.commands.run(
            f"exec {shlex.join(argv)} 2>&1",  # The SDK uses a login shell, which sets the template's PATH.
            background=True,
            stdin=True,
            on_stdout=lambda text: self._output.put(text.encode()),
            retain_output=False,
            timeout=0,  # By default, the SDK kills the program after a minute.
        )
        self._exit_task = asyncio.create_task(self._wait_for_exit())
        return self

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), MAX_INPUT_BYTES):
            await self._handle.send_stdin(data[start : start + MAX_INPUT_BYTES])

    async def read(self) -> bytes:
        if isinstance(data := await self._output.get(), Exception):
            raise data
        return data

    async def close(self) -> None:
        """End the program, which would outlive its stream. If that fails, it exits when the heartbeats stop."""
        if self._is_closed:
            return
        self._exit_task.cancel()
        await self._handle.disconnect()
        with suppress(Exception):
            async with asyncio.timeout(CLOSE_SECONDS):
                try:
                    await self._handle.close_stdin()
                except Exception:  # Templates from before envd 0.5.2 cannot close stdin.
                    await self._handle.kill()
            self._is_closed = True

    async def _wait_for_exit(self) -> None:
        from e2b import CommandExitException

        try:
            with suppress(CommandExitException):
                await self._handle.wait()
            await self._output.put(b"")
        except Exception as error:
            await self._output.put(error)
