"""The `subprocess` adapter of a world. The adapter runs each program through the host server."""

import asyncio
import signal
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from seamline.machine.protocol import WINDOW_BYTES
from seamline.sessions import Session
from seamline.subprocess import Launch, Process
from seamline.world.connection import GetRemoteSession, RemoteSession


class Programs:
    def __init__(self, get_remote: GetRemoteSession, confined: bool, limitation: Callable[[str], str | None]) -> None:
        self._get_remote = get_remote
        self.limitation = limitation
        self.confined = confined

    async def spawn(self, session: Session, argv: Sequence[str], launch: Launch) -> Process:
        remote = await self._get_remote(session)
        process = RemoteProcess(remote, bool(launch.merge_stderr or launch.terminal))
        remote.connection.listeners[process.id] = process
        try:
            await remote.call("spawn", process.id, list(argv), vars(launch) | {"env": dict(launch.env)})
        except BaseException:
            remote.connection.listeners.pop(process.id, None)
            remote.notify("kill", process.id)  # The program may have started just as the call was cancelled.
            raise
        return process


class RemoteStream:
    """A program's stdout or stderr. The server sends more only after the harness acknowledges what it has read."""

    def __init__(self, acknowledge: Callable[[int], None]) -> None:
        self._acknowledge = acknowledge
        self._unread = bytearray()
        self._unacknowledged = 0
        self._has_ended = False
        self._changed = asyncio.Event()

    async def read(self, size: int, /) -> bytes:
        while not (self._unread or self._has_ended):
            self._changed.clear()
            await self._changed.wait()
        data = bytes(self._unread[:size])
        del self._unread[:size]
        self._unacknowledged += len(data)
        if self._unacknowledged >= WINDOW_BYTES // 4:
            self._acknowledge(self._unacknowledged)
            self._unacknowledged = 0
        return data

    def add(self, data: bytes) -> None:
        if len(self._unread) > 8 * WINDOW_BYTES:
            raise ValueError("it sent more than was asked for")
        self._unread += data
        self._changed.set()

    def end(self, last: bytes = b"") -> None:
        self._unread += last
        self._has_ended = True
        self._changed.set()


class RemoteProcess:
    def __init__(self, remote: RemoteSession, is_merged: bool) -> None:
        self.id = next(remote.connection.ids)
        self.stdout, self.stderr = (
            RemoteStream(partial(remote.notify, "acknowledge", self.id, name)) for name in ("stdout", "stderr")
        )
        self._remote = remote
        self._errors = self.stdout if is_merged else self.stderr
        self._status = 0
        self._exited = asyncio.Event()

    async def write(self, data: bytes) -> None:
        await self._remote.call("write_stdin", self.id, data)

    async def close_stdin(self) -> None:
        self._remote.notify("write_stdin", self.id, None)

    async def wait(self) -> int:
        await self._exited.wait()
        return self._status

    async def kill(self) -> None:
        await self._remote.call_to_close("kill", self.id)
        self._exit(-signal.SIGKILL.value)

    def on_message(self, kind: str, value: Any) -> None:
        if kind == "exit":
            self._exit(int(value))
        else:
            (self.stdout if kind == "stdout" else self.stderr).add(value)

    def on_disconnect(self, reason: str) -> None:
        """Behave as ssh does: report the loss on stderr, and exit as if by SIGHUP."""
        self._errors.end(f"\nseamline: {reason}\n".encode(errors="replace"))
        self._exit(-signal.SIGHUP.value)

    def _exit(self, status: int) -> None:
        if self._remote.connection.listeners.pop(self.id, None):
            self._status = status
            self.stdout.end()
            self.stderr.end()
            self._exited.set()
