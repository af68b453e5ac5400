"""The harness's end of one supervised program."""

import asyncio
import os
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from seamline.subprocess import Launch

SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))


class Pipe:
    """Output that ends when the program does, and not when the last of its children lets go of the pipe."""

    def __init__(self) -> None:
        self.fd, self.far_end = os.pipe()
        os.set_blocking(self.fd, False)
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._rest: bytes | None = None  # Once the program has exited, what it wrote that is still unread.

    async def read(self, size: int, /) -> bytes:
        while self._rest is None:
            # Always waits first, so that a flood of output cannot starve the event loop.
            self._changed.clear()
            self._loop.add_reader(self.fd, self._changed.set)
            try:
                await self._changed.wait()
            finally:
                if self._rest is None:
                    self._loop.remove_reader(self.fd)
            if self._rest is None:
                with suppress(BlockingIOError):
                    return os.read(self.fd, size)
        data, self._rest = self._rest[:size], self._rest[size:]
        return data

    def end(self) -> None:
        """Keep what is in the pipe now. Throw away what children write later, or they would block."""
        self._rest = b""
        with suppress(BlockingIOError):
            self._rest = os.read(self.fd, 1 << 20)
        self._changed.set()
        self._loop.add_reader(self.fd, self._discard)

    def close(self) -> None:
        if self._rest is None:
            self.end()
        self._loop.remove_reader(self.fd)
        os.close(self.fd)

    def _discard(self) -> None:
        with suppress(BlockingIOError):
            if not os.read(self.fd, 1 << 16):
                self._loop.remove_reader(self.fd)


class LocalProcess:
    def __init__(self) -> None:
        self.stdout, self.stderr = Pipe(), Pipe()
        self._lifeline, self._far_end = socket.socketpair()
        self._supervisor: asyncio.subprocess.Process | None = None
        self._settled = asyncio.Event()  # It has started, or failed to.
        self._exited = asyncio.Event()
        self._failure: Exception | None = None
        self._status = -signal.SIGKILL.value
        self._life: asyncio.Task[None]

    @classmethod
    async def start(
        cls, argv: Sequence[str], cwd: str, env: dict[str, str], launch: Launch, running: set[Self]
    ) -> Self:
        """`running` holds it for as long as it, or anything that it started, is alive."""
        process = cls()
        process._life = asyncio.create_task(process._live(argv, cwd, env, launch))
        running.add(process)
        process._life.add_done_callback(lambda _: running.discard(process))
        try:
            await process._settled.wait()
        except asyncio.CancelledError:
            await process.kill()
            raise
        if process._failure:
            raise process._failure
        return process

    async def write(self, data: bytes) -> None:
        self._stdin.write(data)
        await self._stdin.drain()

    async def close_stdin(self) -> None:
        self._stdin.close()

    async def wait(self) -> int:
        await self._exited.wait()
        return self._status

    async def kill(self) -> None:
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)
        await asyncio.shield(self._life)

    @property
    def _stdin(self) -> asyncio.StreamWriter:
        if not (self._supervisor and self._supervisor.stdin):
            raise ValueError("this program was started without Launch(stdin=True)")
        return self._supervisor.stdin

    async def _live(self, argv: Sequence[str], cwd: str, env: dict[str, str], launch: Launch) -> None:
        reports, writer = await asyncio.open_unix_connection(sock=self._lifeline)
        try:
            self._supervisor = await self._spawn(argv, cwd, env, launch)
            pid = int(await reports.readline() or -1)
            if pid < 0:
                raise OSError(-pid, os.strerror(-pid), argv[0])
            self._settled.set()
            if status := await reports.readline():
                self._status = int(status)
            else:  # Someone killed the supervisor.
                with suppress(OSError):
                    os.killpg(pid, signal.SIGKILL)
            self.stdout.end()
            self.stderr.end()
            self._exited.set()
            await reports.read()
        except Exception as error:
            self._failure = error
        finally:
            writer.close()
            self.stdout.close()
            self.stderr.close()
            if self._supervisor:
                await self._supervisor.wait()
            self._settled.set()
            self._exited.set()

    async def _spawn(
        self, argv: Sequence[str], cwd: str, env: dict[str, str], launch: Launch
    ) -> asyncio.subprocess.Process:
        with ExitStack() as far_ends:
            far_ends.enter_context(self._far_end)
            far_ends.callback(os.close, self.stdout.far_end)
            far_ends.callback(os.close, self.stderr.far_end)
            return await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", SUPERVISOR, str(self._far_end.fileno()), *argv),
                cwd=cwd,
                env=env,
                stdin=asyncio.subprocess.PIPE if launch.stdin else asyncio.subprocess.DEVNULL,
                stdout=self.stdout.far_end,
                stderr=(self.stdout if launch.merge_stderr else self.stderr).far_end,
                pass_fds=[self._far_end.fileno()],
                start_new_session=True,  # No terminal to prompt on, and Ctrl-C reaches only the harness.
            )
