"""The streams of a program: pipes, or a pseudo-terminal."""

from __future__ import annotations

import asyncio
import errno
import os
from contextlib import suppress

_MAX_UNREAD_BYTES = 1 << 20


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
