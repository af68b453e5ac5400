"""A stdio transport for the ACP library, with one thread that reads and one that writes.

The library's transport cannot read from a file, and has no limit on a line's length. It also sends only from a
coroutine, and a session's event listener is a plain function.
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

GRACE_SECONDS = 2
_WRITE_BYTES = 4096
_STDIN = 0


class Stdio:
    def __init__(self, stdout: int) -> None:
        self.loop = asyncio.get_running_loop()
        self.incoming = asyncio.Queue[bytes]()  # Empty bytes mark the end of the input.
        self.outgoing = queue.SimpleQueue[bytes | None]()
        self.unanswered = 0
        self.wrote_at = 0.0
        # Daemon threads, since a blocked read or write cannot be cancelled.
        self.writer = threading.Thread(target=self._write, args=[stdout], daemon=True)
        self.writer.start()
        threading.Thread(target=self._read, daemon=True).start()

    def post(self, message: Json) -> None:
        """Queue a message. Messages leave in order, and a slow client delays neither a turn nor a cancellation."""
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
                message = _parse_message(line)
            except RequestError as error:
                self.post({"id": None, "error": error.to_error_obj()})
                continue
            if message.get("method") is not None and "id" in message:
                self.unanswered += 1
            return message
        return None

    async def wait_for_responses(self) -> None:
        """Wait briefly for requests that arrived just before the input ended, as they do when stdin is a file."""
        deadline = time.monotonic() + GRACE_SECONDS
        while self.unanswered and time.monotonic() < deadline:
            await asyncio.sleep(0.01)

    async def close(self) -> None:
        """Wait until the queued messages are written, for as long as the client keeps reading."""
        self.outgoing.put(None)
        self.wrote_at = time.monotonic()
        while self.writer.is_alive() and time.monotonic() < self.wrote_at + GRACE_SECONDS:
            await asyncio.to_thread(self.writer.join, 0.1)

    def _read(self) -> None:
        with suppress(OSError), open(_STDIN, "rb", closefd=False) as stdin:
            os.set_blocking(_STDIN, True)
            while line := stdin.readline(MAX_EVENT_BYTES + 1):
                self._deliver(line)
                while line and not line.endswith(b"\n"):  # Skip the rest of a line that is too long.
                    line = stdin.readline(1 << 20)
        self._deliver(b"")

    def _write(self, stdout: int) -> None:
        try:
            os.set_blocking(stdout, True)
            while line := self.outgoing.get():
                rest = memoryview(line)
                while rest:
                    rest = rest[os.write(stdout, rest[:_WRITE_BYTES]) :]
                    self.wrote_at = time.monotonic()
        except OSError:  # The client has stopped reading. End the input too, so that no more tokens are spent.
            self._deliver(b"")

    def _deliver(self, line: bytes) -> None:
        with suppress(RuntimeError):  # The loop has ended.
            self.loop.call_soon_threadsafe(self.incoming.put_nowait, line)


def _parse_message(line: bytes) -> Json:
    if len(line) > MAX_EVENT_BYTES:
        raise RequestError(-32600, f"a message is at most {MAX_EVENT_BYTES >> 20} MiB. Attach less.", {"code": "USAGE"})
    try:
        message = from_json(line)
    except ValueError:
        raise RequestError.parse_error() from None
    if not (isinstance(message, dict) and message.keys() & {"id", "method"}):
        raise RequestError.invalid_request()
    if not isinstance(message.get("error", {}), dict):  # A malformed error would make the library stop listening.
        message["error"] = {}
    return message
