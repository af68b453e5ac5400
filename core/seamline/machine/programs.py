"""Starts programs, each under a supervisor process that ends the program when the harness is gone."""

from __future__ import annotations

import asyncio
import errno
import os
import signal
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from seamline.machine.reading import read_source

# Variables with these endings hold model credentials, even if no row of the profile names them.
_CREDENTIAL_ENDINGS = ("_API_KEY", "ANTHROPIC_AUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "_OAUTH_TOKEN", "HF_TOKEN")
# The supervisor reads its source from its socket, since another machine has no such file.
_RUN_SUPERVISOR = "import os,sys;exec(os.read(int(sys.argv[1]),65536))"
_MAX_UNREAD_BYTES = 1 << 20


def without_credentials(env: Mapping[str, str]) -> dict[str, str]:
    """Return a copy of `env` without the variables that usually hold model credentials, such as `*_API_KEY`."""
    return {name: value for name, value in env.items() if not name.endswith(_CREDENTIAL_ENDINGS)}


class Programs:
    """One session's running programs. Each program behaves as a `seamline.subprocess.Process`."""

    def __init__(self, workspace: str) -> None:
        self._workspace = os.path.expanduser(workspace)
        self._running: set[SupervisedProcess] = set()  # Each stays here until all of its children have ended too.

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None,
        env: Mapping[str, str],
        stdin: bool,
        merge_stderr: bool,
        terminal: Sequence[int] | None,
    ) -> SupervisedProcess:
        """Start a program. The keywords are the fields of a `Launch`, except that `env` is the complete environment."""
        process = SupervisedProcess(argv, os.path.join(self._workspace, cwd or ""), env, stdin, merge_stderr, terminal)
        self._running.add(process)
        process.task.add_done_callback(lambda _: self._running.discard(process))
        await process.wait_until_started()
        return process

    async def aclose(self) -> None:
        """Kill every program, and everything that the programs started."""
        await asyncio.gather(*(process.kill() for process in self._running))


class SupervisedProcess:
    """The harness's handle on one program and its supervisor."""

    def __init__(
        self,
        argv: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        stdin: bool,
        merge_stderr: bool,
        terminal: Sequence[int] | None,
    ) -> None:
        self._terminal = PseudoTerminal(*terminal) if terminal else None
        self.stdout, self.stderr = self._terminal or Pipe(), Pipe()
        self._input = asyncio.subprocess.PIPE if stdin else asyncio.subprocess.DEVNULL
        self._errors = self.stdout if merge_stderr or terminal else self.stderr
        self._socket, self._child_socket = socket.socketpair()
        self._socket.sendall(read_source("seamline.machine.supervisor").encode())
        self._supervisor: asyncio.subprocess.Process | None = None
        self._start_finished = asyncio.Event()  # Set on success and on failure.
        self._exited = asyncio.Event()
        self._failure: Exception | None = None
        self._status = -signal.SIGKILL.value
        self.task = asyncio.create_task(self._run(argv, cwd, env))  # Done when the program's children have ended too.

    async def wait_until_started(self) -> None:
        try:
            await self._start_finished.wait()
        except asyncio.CancelledError:
            await self.kill()
            raise
        if self._failure:
            raise self._failure

    async def write(self, data: bytes) -> None:
        if self._terminal:
            await self._terminal.write(data)
        else:
            self._stdin.write(data)
            await self._stdin.drain()

    async def close_stdin(self) -> None:
        if self._terminal:
            await self._terminal.write(b"\x04")
        else:
            self._stdin.close()

    async def wait(self) -> int:
        await self._exited.wait()
        return self._status

    async def kill(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        await asyncio.shield(self.task)

    @property
    def _stdin(self) -> asyncio.StreamWriter:
        if not (self._supervisor and self._supervisor.stdin):
            raise ValueError("this program was started without Launch(stdin=True)")
        return self._supervisor.stdin

    async def _run(self, argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> None:
        reports, writer = await asyncio.open_unix_connection(sock=self._socket)
        try:
            self._supervisor = await self._spawn(argv, cwd, env)
            pid = int(await reports.readline() or -1)
            if pid < 0:
                raise OSError(-pid, os.strerror(-pid), argv[0])
            self._start_finished.set()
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
            self._start_finished.set()
            self._exited.set()

    async def _spawn(self, argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> asyncio.subprocess.Process:
        with ExitStack() as child_ends:
            child_ends.enter_context(self._child_socket)
            child_ends.callback(os.close, self.stdout.child_fd)
            child_ends.callback(os.close, self.stderr.child_fd)
            return await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", "-c", _RUN_SUPERVISOR, str(self._child_socket.fileno()), *argv),
                cwd=cwd,
                env=env,
                stdin=self._terminal.child_fd if self._terminal else self._input,
                stdout=self.stdout.child_fd,
                stderr=self._errors.child_fd,
                pass_fds=[self._child_socket.fileno()],
                start_new_session=True,  # No terminal to prompt on, and Ctrl-C reaches only the harness.
            )


class Pipe:
    """A program's output. The output ends when the program exits, even if a child still holds the pipe open."""

    def __init__(self, ends: tuple[int, int] | None = None) -> None:
        self.fd, self.child_fd = ends or os.pipe()
        os.set_blocking(self.fd, False)
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._rest: bytes | None = None  # The output that was still unread when the program exited.

    async def read(self, size: int, /) -> bytes:
        while self._rest is None:
            # Always wait first, so that a flood of output cannot starve the event loop.
            self._changed.clear()
            self._loop.add_reader(self.fd, self._changed.set)
            try:
                await self._changed.wait()
            finally:
                if self._rest is None:
                    self._loop.remove_reader(self.fd)
            if self._rest is None and (data := self._read_now(size)) is not None:
                return data
        data, self._rest = self._rest[:size], self._rest[size:]
        return data

    def end(self) -> None:
        """Keep what is in the pipe now. Discard what children write later, so that they do not block."""
        self._rest = b""
        while len(self._rest) < _MAX_UNREAD_BYTES and (data := self._read_now(_MAX_UNREAD_BYTES)):
            self._rest += data
        self._changed.set()
        self._loop.add_reader(self.fd, self._discard)

    def close(self) -> None:
        if self._rest is None:
            self.end()
        self._loop.remove_reader(self.fd)
        os.close(self.fd)

    def _discard(self) -> None:
        if self._read_now(1 << 16) == b"":
            self._loop.remove_reader(self.fd)

    def _read_now(self, size: int) -> bytes | None:
        try:
            return os.read(self.fd, size)
        except BlockingIOError:
            return None
        except OSError:  # A terminal signals its end with an error.
            return b""


class PseudoTerminal(Pipe):
    def __init__(self, columns: int, rows: int) -> None:
        import fcntl
        import struct
        import termios

        super().__init__(os.openpty())
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self._write_lock = asyncio.Lock()

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        async with self._write_lock:
            while rest:
                if self._rest is not None:
                    raise OSError(errno.EPIPE, os.strerror(errno.EPIPE))
                with suppress(BlockingIOError):
                    rest = rest[os.write(self.fd, rest) :]
                await asyncio.sleep(0.002 if rest else 0)
