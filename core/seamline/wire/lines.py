"""Reads a reply that comes as one JSON object on each line."""

from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager

import httpx

from seamline.llm import Chunk
from seamline.text import from_json
from seamline.wire.body import body_of
from seamline.wire.reader import Reader


async def read_lines(
    request: AbstractAsyncContextManager[httpx.Response], reader: Reader
) -> AsyncGenerator[Sequence[Chunk], None]:
    unfinished = bytearray()
    async with request as response:
        async for data in response.aiter_bytes():
            unfinished += data
            if b"\n" in data:
                *lines, unfinished = unfinished.split(b"\n")
                body_of(response).took("")
                yield _chunks(lines, reader)
            if reader.done:
                return
        yield _chunks([unfinished], reader)


def _chunks(lines: Iterable[bytearray], reader: Reader) -> list[Chunk]:
    return [
        chunk for line in lines if line.strip() and not reader.done for chunk in reader.read(from_json(bytes(line)))
    ]
