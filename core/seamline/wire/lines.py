"""Reads a reply that comes as one JSON object on each line."""

from collections.abc import AsyncGenerator, Iterable, Sequence

from seamline.llm import Chunk
from seamline.text import from_json
from seamline.wire.body import body_of
from seamline.wire.endpoint import Endpoint
from seamline.wire.reader import Reader
from seamline.wire.target import Post


async def read_lines(endpoint: Endpoint, post: Post) -> AsyncGenerator[Sequence[Chunk], None]:
    unfinished = bytearray()
    async with endpoint.open(post.path, post.body) as response:
        async for data in response.aiter_bytes():
            unfinished += data
            if b"\n" in data:
                *lines, unfinished = unfinished.split(b"\n")
                body_of(response).took("")
                yield _chunks(lines, post.reader)
            if post.reader.done:
                return
        yield _chunks([unfinished], post.reader)


def _chunks(lines: Iterable[bytearray], reader: Reader) -> list[Chunk]:
    return [
        chunk for line in lines if line.strip() and not reader.done for chunk in reader.read(from_json(bytes(line)))
    ]
