"""A transport for the library, on two threads.

Its own cannot read a file, has no limit on a line, and sends only from a coroutine, which a session's listener is not.
"""

import asyncio
import os
import queue
import threading
import time
from contextlib import suppress

from acp import RequestError

from seamline._util import Json
from seamline.text import from_json, to_json
from seamline.wire import MAX_EVENT_BYTES

PATIENCE_SECONDS = 2
_PIECE_BYTES = 4096
_STDIN = 0


class Stdio:
    def __init__(self, stdout: int) -> None:
        self.loop = asyncio.get_running_loop()
        self.incoming = asyncio.Queue[bytes]()  # An empty line is the end.
        self.outgoing = queue.SimpleQueue[bytes | None]()
        self.unanswered = 0
        self.wrote_at = 0.0
        # Daemons, since neither a read nor a write that blocks can be cancelled.
        self.writer = threading.Thread(target=self._write, args=[stdout], daemon=True)
        self.writer.start()
        threading.Thread(target=self._read, daemon=True).start()

    def post(self, message: Json) -> None:
        """Messages leave in this order. A slow client holds up no turn, and no cancellation."""
        self.outgoing.put(to_json({"jsonrpc": "2.0", **message}) + b"\n")

    async def send(self, message: Json) -> None:
        if "method" not in message:
            self.unanswered -= 1
        self.post(message)

    async def receive(self) -> Json | None:
        while line := await self.incoming.get():
            if line.isspace():
                continue
            try:
                message = _parsed(line)
            except RequestError as error:
                self.post({"id": None, "error": error.to_error_obj()})
                continue
            if message.get("method") is not None and "id" in message:
                self.unanswered += 1
            return message
        return None

    async def answered(self) -> None:
        """Wait a little for the requests that came just before the end, as all those of a file do."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.unanswered and time.monotonic() < deadline:
            await asyncio.sleep(0.01)

    async def close(self) -> None:
        """Wait for what was posted, for as long as the client goes on reading."""
        self.outgoing.put(None)
        self.wrote_at = time.monotonic()
        while self.writer.is_alive() and time.monotonic() < self.wrote_at + PATIENCE_SECONDS:
            await asyncio.to_thread(self.writer.join, 0.1)

    def _read(self) -> None:
        with suppress(OSError), open(_STDIN, "rb", closefd=False) as stdin:
            os.set_blocking(_STDIN, True)
            while line := stdin.readline(MAX_EVENT_BYTES + 1):
                self._hand_over(line)
                while line and not line.endswith(b"\n"):  # The rest of one that is too long.
                    line = stdin.readline(1 << 20)
        self._hand_over(b"")

    def _write(self, stdout: int) -> None:
        try:
            os.set_blocking(stdout, True)
            while line := self.outgoing.get():
                rest = memoryview(line)
                while rest:
                    rest = rest[os.write(stdout, rest[:_PIECE_BYTES]) :]
                    self.wrote_at = time.monotonic()
        except OSError:  # Nobody is reading any more, so spend nothing further.
            self._hand_over(b"")

    def _hand_over(self, line: bytes) -> None:
        with suppress(RuntimeError):  # The loop has ended.
            self.loop.call_soon_threadsafe(self.incoming.put_nowait, line)


def _parsed(line: bytes) -> Json:
    if len(line) > MAX_EVENT_BYTES:
        raise RequestError(-32600, f"a message is at most {MAX_EVENT_BYTES >> 20} MiB. Attach less.", {"code": "USAGE"})
    try:
        message = from_json(line)
    except ValueError:
        raise RequestError.parse_error() from None
    if not (isinstance(message, dict) and message.keys() & {"id", "method"}):
        raise RequestError.invalid_request()
    if not isinstance(message.get("error", {}), dict):  # The library would stop listening.
        message["error"] = {}
    return message
