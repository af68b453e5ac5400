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
from seamline.machine.reading import source_of

# Model credentials that no row of the profile may know of.
_CREDENTIAL_ENDINGS = ("_API_KEY", "ANTHROPIC_AUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "_OAUTH_TOKEN", "HF_TOKEN")


def without_credentials(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not name.endswith(_CREDENTIAL_ENDINGS)}


class Programs:
    """One session's programs, each with the promises of `seamline.subprocess.Process`."""

    def __init__(self, workspace: str) -> None:
        self._workspace = os.path.expanduser(workspace)
        self._running: set[Supervised] = set()  # For as long as it, or anything that it started, is alive.

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None,
        env: Mapping[str, str],
        stdin: bool,
        merge_stderr: bool,
        terminal: Sequence[int] | None,
    ) -> Supervised:
        """The keywords are the fields of a `Launch`, but `env` is the whole environment."""
        process = Supervised(argv, os.path.join(self._workspace, cwd or ""), env, stdin, merge_stderr, terminal)
        self._running.add(process)
        process.life.add_done_callback(lambda _: self._running.discard(process))
        await process.started()
        return process

    async def aclose(self) -> None:
        await asyncio.gather(*(process.kill() for process in self._running))


# The supervisor's source comes down its socket, since on another machine there is no file of it.
_SUPERVISOR = "import os,sys;exec(os.read(int(sys.argv[1]),65536))"


class Supervised:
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
        self._lifeline, self._far_end = socket.socketpair()
        self._lifeline.sendall(_supervisor())
        self._supervisor: asyncio.subprocess.Process | None = None
        self._settled = asyncio.Event()  # It has started, or failed to.
        self._exited = asyncio.Event()
        self._failure: Exception | None = None
        self._status = -signal.SIGKILL.value
        self.life = asyncio.create_task(self._live(argv, cwd, env))  # Until all that it started has ended too.

    async def started(self) -> None:
        try:
            await self._settled.wait()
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
            self._lifeline.shutdown(socket.SHUT_WR)
        await asyncio.shield(self.life)

    @property
    def _stdin(self) -> asyncio.StreamWriter:
        if not (self._supervisor and self._supervisor.stdin):
            raise ValueError("this program was started without Launch(stdin=True)")
        return self._supervisor.stdin

    async def _live(self, argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> None:
        reports, writer = await asyncio.open_unix_connection(sock=self._lifeline)
        try:
            self._supervisor = await self._spawn(argv, cwd, env)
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

    async def _spawn(self, argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> asyncio.subprocess.Process:
        with ExitStack() as far_ends:
            far_ends.enter_context(self._far_end)
            far_ends.callback(os.close, self.stdout.far_end)
            far_ends.callback(os.close, self.stderr.far_end)
            return await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", "-c", _SUPERVISOR, str(self._far_end.fileno()), *argv),
                cwd=cwd,
                env=env,
                stdin=self._terminal.far_end if self._terminal else self._input,
                stdout=self.stdout.far_end,
                stderr=self._errors.far_end,
                pass_fds=[self._far_end.fileno()],
                start_new_session=True,  # No terminal to prompt on, and Ctrl-C reaches only the harness.
            )


@cache
def _supervisor() -> bytes:
    return source_of("seamline.machine.supervisor").encode()
