"""Reads a reply that arrives as server-sent events, as JSON lines, or as one JSON value."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from itertools import groupby

import httpx
from httpx_sse import EventSource

from seamline.llm import Chunk, ReasoningDelta, TextDelta
from seamline.text import from_json
from seamline.wire.errors import error_from
from seamline.wire.http import body_of, read_json
from seamline.wire.reader import Reader

PendingResponse = AbstractAsyncContextManager[httpx.Response]


async def read_events(request: PendingResponse, reader: Reader) -> AsyncGenerator[Sequence[Chunk], None]:
    async with request as response:
        if "text/event-stream" not in response.headers["content-type"]:
            reply = await read_json(response)
            for each in reply if isinstance(reply, list) else [reply]:
                yield list(reader.read(each))
            reader.done = True
            return
        body = body_of(response)
        chunks: list[Chunk] = []
        async with aclosing(EventSource(response).aiter_sse()) as events:
            async for event in events:
                data, name = event.data, event.event
                if data.startswith("[DONE]"):
                    reader.done = True
                elif name == "error":
                    raise error_from(200, from_json(data) if data.startswith("{") else data)
                elif data and name != "ping":
                    chunks += reader.read(from_json(data))
                if reader.done:
                    break
                if not body.mark_consumed(data) and chunks:
                    yield _join_deltas(chunks) if chunks[1:] else chunks
                    chunks = []
            yield _join_deltas(chunks)
            await _drain(events)


def _join_deltas(chunks: list[Chunk]) -> list[Chunk]:
    """Join each run of text into one delta, so that a reader that has fallen behind catches up."""
    joined: list[Chunk] = []
    for (kind, index), run in groupby(chunks, lambda chunk: (type(chunk), getattr(chunk, "index", None))):
        if kind is TextDelta or kind is ReasoningDelta:
            joined.append(kind("".join([delta.text for delta in run]), index))  # type: ignore[union-attr]
        else:
            joined += run
    return joined


async def _drain(events: AsyncIterator[object]) -> None:
    """Read to the end, so that the connection can be reused. The reply is complete, so failures are ignored."""
    with suppress(TimeoutError, httpx.HTTPError):
        async with asyncio.timeout(0.5):
            async for _ in events:
                pass


async def read_lines(request: PendingResponse, reader: Reader) -> AsyncGenerator[Sequence[Chunk], None]:
    unfinished = bytearray()
    async with request as response:
        async for data in response.aiter_bytes():
            unfinished += data
            if b"\n" in data:
                *lines, unfinished = unfinished.split(b"\n")
                body_of(response).mark_consumed("")
                yield _parse_lines(lines, reader)
            if reader.done:
                return
        yield _parse_lines([unfinished], reader)


def _parse_lines(lines: Iterable[bytearray], reader: Reader) -> list[Chunk]:
    objects = (from_json(bytes(line)) for line in lines if line.strip() and not reader.done)
    return [chunk for each in objects for chunk in reader.read(each)]
