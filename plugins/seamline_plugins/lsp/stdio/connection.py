"""JSON-RPC with a language server's process. Each message is headers, an empty line, and JSON."""

import asyncio
import itertools
import re
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

from seamline._util import logger
from seamline.subprocess import Output, Process
from seamline.text import from_json, to_json

METHOD_NOT_FOUND = -32601
_STDERR_BYTES = 2000
_GRACE_SECONDS = 1
MAX_MESSAGE_BYTES = 64 << 20
_CHUNK_BYTES = 1 << 16
_MAX_HEADER_BYTES = 1024
# Not anchored, so that stray output between messages is skipped.
_HEADERS = re.compile(rb"content-length: *(\d{1,20}) *\r?\n(?:[\w-]{1,50}:[^\r\n]{0,200}\r?\n){0,3}\r?\n", re.I)


class ConnectionEnded(Exception):
    """No more responses will come. The message completes a sentence that starts with the server's name."""


class ResponseError(Exception):
    """A JSON-RPC error response."""

    def __init__(self, code: object, message: object) -> None:
        super().__init__(message)
        self.code = code


class Connection:
    """A JSON-RPC connection. `handle` gets the server's notifications and requests, and may raise `ResponseError`."""

    def __init__(self, process: Process, handle: Callable[[str, Any], object]) -> None:
        self.ended: str | None = None  # Why the connection has ended.
        self.message_count = 0  # Messages received so far.
        self.stderr = b""  # The end of the server's stderr.
        self._process = process
        self._handle = handle
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[dict[str, Any] | None]] = {}
        # One task does all writing, so a cancellation cannot cut a message, and a full pipe cannot block reading.
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._writer = asyncio.create_task(self._write())
        self._stderr_reader = asyncio.create_task(self._drain_stderr())
        self.reader = asyncio.create_task(self._read())

    def notify(self, method: str, params: object = None) -> None:
        self._send({"method": method}, params)

    async def request(self, method: str, params: object = None) -> Any:
        """Return the result, or raise `ResponseError` or `ConnectionEnded`. Cancelling also cancels in the server."""
        if self.ended:
            raise ConnectionEnded(self.ended)
        id = next(self._ids)
        self._waiting[id] = answer = asyncio.get_running_loop().create_future()
        self._send({"id": id, "method": method}, params)
        try:
            response = await answer
        except asyncio.CancelledError:
            self.notify("$/cancelRequest", {"id": id})
            raise
        finally:
            del self._waiting[id]
        match response:
            case None:
                raise ConnectionEnded(self.ended)
            case {"error": dict(error)}:
                raise ResponseError(error.get("code"), error.get("message"))
            case {"error": error} if error:
                raise ResponseError(None, error)
        return response.get("result")

    async def aclose(self) -> None:
        """Shut the server down, and give it a moment to save its index and release its locks."""
        try:
            with suppress(TimeoutError, ConnectionEnded, ResponseError):
                async with asyncio.timeout(_GRACE_SECONDS):
                    await self.request("shutdown")
                    self.notify("exit")
                    await asyncio.wait([self.reader])
        finally:
            await self.kill()

    async def kill(self) -> None:
        self._end("was stopped")
        tasks = (self.reader, self._writer, self._stderr_reader)
        for task in tasks:
            task.cancel()
        with suppress(OSError):  # The world is unreachable.
            await self._process.kill()
        await asyncio.wait(tasks)

    def _send(self, message: dict[str, Any], params: object = None) -> None:
        if not self.ended:
            self._outbox.put_nowait(encode_message(message if params is None else message | {"params": params}))

    def _end(self, reason: str) -> None:
        self.ended = self.ended or reason
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_result(None)

    async def _write(self) -> None:
        with suppress(OSError):  # The reader reports the cause.
            while True:
                await self._process.write(await self._outbox.get())

    async def _drain_stderr(self) -> None:
        with suppress(OSError):
            while data := await self._process.stderr.read(_CHUNK_BYTES):
                logger.debug("language server: %r", data)
                self.stderr = (self.stderr + data)[-_STDERR_BYTES:]

    async def _read(self) -> None:
        try:
            async for message in read_messages(self._process.stdout):
                self.message_count += 1
                self._receive(message)
            async with asyncio.timeout(_GRACE_SECONDS):
                status = await self._process.wait()
                await asyncio.wait([self._stderr_reader])
            self._end(f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}")
        except TimeoutError:
            self._end("closed its output")
        except OSError as error:
            self._end(f"was cut off ({error})")
        except Exception as error:
            self._end(f"sent a message that cannot be used ({error})")

    def _receive(self, message: Any) -> None:
        match message:
            case {"method": str(method), "id": id}:
                try:
                    self._send({"id": id, "result": self._handle(method, message.get("params"))})
                except ResponseError as error:
                    self._send({"id": id, "error": {"code": error.code, "message": str(error)}})
            case {"method": str(method)}:
                with suppress(ResponseError):
                    self._handle(method, message.get("params"))
            case {"id": int(id)} if id in self._waiting and not self._waiting[id].done():
                self._waiting[id].set_result(message)


def encode_message(message: dict[str, Any]) -> bytes:
    body = to_json({"jsonrpc": "2.0", **message})
    return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


async def read_messages(output: Output) -> AsyncIterator[Any]:
    """Yield messages until `output` ends. Raises `ValueError` for a message that is too large or is not JSON."""
    buffer = bytearray()
    while True:
        if not (headers := _HEADERS.search(buffer)):
            del buffer[:-_MAX_HEADER_BYTES]
            if not (data := await output.read(_CHUNK_BYTES)):
                return
            buffer += data
            continue
        start, size = headers.end(), int(headers[1])
        if size > MAX_MESSAGE_BYTES:
            raise ValueError(f"it has {size:,} bytes, and the limit is {MAX_MESSAGE_BYTES >> 20} MiB")
        while len(buffer) < start + size:
            if not (data := await output.read(_CHUNK_BYTES)):
                return
            buffer += data
        yield from_json(buffer[start : start + size].decode(errors="replace"))
        del buffer[: start + size]
