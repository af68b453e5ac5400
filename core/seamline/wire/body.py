"""Reading the body of a response: in bursts, and never without bound."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import httpx

from seamline.llm import LlmError
from seamline.wire.reader import MAX_EVENT_BYTES, MAX_REPLY_BYTES

BURST_BYTES = 64 << 10
BACKLOG_LINES = 20


class Body(httpx.AsyncByteStream):
    """Servers send each token as an HTTP chunk. Taking all that has arrived at once costs a fifth less CPU."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.size = 0
        self.unread = 0  # Bytes since the last whole event, since httpx-sse would gather an endless line for ever.
        self.backlog = 0  # If we are far behind the server, the lines of data that are here and not yet taken.
        self.burst = bytearray()
        self.arrived, self.taken = asyncio.Event(), asyncio.Event()
        self.reader = asyncio.create_task(self._read_ahead())

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self.burst or not self.reader.done():
            await self.arrived.wait()
            self.arrived.clear()
            self.taken.set()
            data, self.burst = bytes(self.burst), bytearray()
            self.size += len(data)
            self.unread += len(data)
            if self.size > MAX_REPLY_BYTES:
                raise LlmError("PROTOCOL", f"the server sent more than {MAX_REPLY_BYTES >> 20} MiB in one reply.")
            if self.unread > MAX_EVENT_BYTES:
                raise LlmError("PROTOCOL", f"the server sent more than {MAX_EVENT_BYTES >> 20} MiB in one event.")
            lines = data.count(b"\ndata:") - 1  # The last may be cut.
            self.backlog = lines if lines >= BACKLOG_LINES else 0
            yield data
        self.reader.result()

    def took(self, data: str) -> bool:
        """Note that an event was taken. Returns whether another surely follows with no waiting."""
        self.unread = 0
        self.backlog -= 1 + data.count("\n")
        return self.backlog > 0

    async def aclose(self) -> None:
        if self.reader.cancel():
            await asyncio.wait([self.reader])
        if not self.reader.cancelled():
            self.reader.exception()  # Marks it as seen. Whoever closes early has no use for it.
        stream, self.stream = self.stream, None  # It refers back to the response, which holds the whole request.
        await stream.aclose()

    async def _read_ahead(self) -> None:
        try:
            async for data in self.stream:
                self.burst += data
                self.arrived.set()
                if len(self.burst) > BURST_BYTES:
                    self.taken.clear()
                    await self.taken.wait()
        finally:
            self.arrived.set()


def body_of(response: httpx.Response) -> Body:
    assert isinstance(response.stream, Body)
    return response.stream
