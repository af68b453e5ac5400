"""Starts programs, each under a supervisor process that ends the program when the harness is gone."""

from __future__ import annotations

import asyncio
import os
import signal
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache

from seamline.machine.pipes import Pipe, PseudoTerminal
from seamline.machine.reading import read_source

# Variables with these endings hold model credentials, even if no row of the profile names them.
_CREDENTIAL_ENDINGS = ("_API_KEY", "ANTHROPIC_AUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "_OAUTH_TOKEN", "HF_TOKEN")
# The supervisor reads its source from its socket, since another machine has no such file.
_RUN_SUPERVISOR = "import os,sys;exec(os.read(int(sys.argv[1]),65536))"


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
        self._socket.sendall(_supervisor_source())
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


@cache
def _supervisor_source() -> bytes:
    return read_source("seamline.machine.supervisor").encode()
