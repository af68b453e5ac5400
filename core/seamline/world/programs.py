import asyncio
import signal
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from seamline.machine.protocol import WINDOW_BYTES
from seamline.sessions import Session
from seamline.subprocess import Launch, Process
from seamline.world.connection import Seat, SeatOf


class Programs:
    """The adapter for `subprocess`."""

    def __init__(self, seat_of: SeatOf, confined: bool, limitation: Callable[[str], str | None]) -> None:
        self._seat_of = seat_of
        self.limitation = limitation
        self.confined = confined

    async def spawn(self, session: Session, argv: Sequence[str], launch: Launch) -> Process:
        seat = await self._seat_of(session)
        process = RemoteProcess(seat, bool(launch.merge_stderr or launch.terminal))
        seat.link.listeners[process.id] = process
        try:
            await seat.call("spawn", process.id, list(argv), vars(launch) | {"env": dict(launch.env)})
        except BaseException:
            seat.link.listeners.pop(process.id, None)
            seat.tell("kill", process.id)  # A cancellation may cross the news that it has started.
            raise
        return process


class Stream:
    """One output of a program. The outpost sends more only as it is told that some has been read."""

    def __init__(self, on_taken: Callable[[int], None]) -> None:
        self._on_taken = on_taken
        self._unread = bytearray()
        self._taken = 0
        self._has_ended = False
        self._changed = asyncio.Event()

    async def read(self, size: int, /) -> bytes:
        while not (self._unread or self._has_ended):
            self._changed.clear()
            await self._changed.wait()
        data = bytes(self._unread[:size])
        del self._unread[:size]
        self._taken += len(data)
        if self._taken >= WINDOW_BYTES // 4:
            self._on_taken(self._taken)
            self._taken = 0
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
    def __init__(self, seat: Seat, is_merged: bool) -> None:
        self.id = next(seat.link.ids)
        self.stdout, self.stderr = (Stream(partial(seat.tell, "taken", self.id, name)) for name in ("stdout", "stderr"))
        self._seat = seat
        self._errors = self.stdout if is_merged else self.stderr
        self._status = 0
        self._exited = asyncio.Event()

    async def write(self, data: bytes) -> None:
        await self._seat.call("feed", self.id, data)

    async def close_stdin(self) -> None:
        self._seat.tell("feed", self.id, None)

    async def wait(self) -> int:
        await self._exited.wait()
        return self._status

    async def kill(self) -> None:
        await self._seat.end("kill", self.id)
        self._exit(-signal.SIGKILL.value)

    def hear(self, kind: str, value: Any) -> None:
        if kind == "exit":
            self._exit(int(value))
        else:
            (self.stdout if kind == "stdout" else self.stderr).add(value)

    def lose(self, why: str) -> None:
        """As ssh would: it says so among the errors, and the program has been hung up on."""
        self._errors.end(f"\nseamline: {why}\n".encode(errors="replace"))
        self._exit(-signal.SIGHUP.value)

    def _exit(self, status: int) -> None:
        if self._seat.link.listeners.pop(self.id, None):
            self._status = status
            self.stdout.end()
            self.stderr.end()
            self._exited.set()
