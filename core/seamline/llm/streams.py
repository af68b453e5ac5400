"""Reads an adapter's stream for a consumer: framed, priced, timed, and closed whatever happens."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from dataclasses import replace

from seamline.errors import SeamlineError
from seamline.llm.chunks import Chunk
from seamline.llm.errors import LlmError
from seamline.llm.framing import Framer
from seamline.llm.idle import IdleTimer
from seamline.llm.messages import Source
from seamline.llm.usage import Usage


def as_generator(stream: object, what: str) -> AsyncIterator[Chunk]:
    if isinstance(stream, AsyncIterator):
        return stream
    if isinstance(stream, Coroutine):
        stream.close()  # Or Python would also warn that it was never awaited.
    raise SeamlineError("BAD_PLUGIN", f'{what} must be an async generator: an "async def" that yields chunks.')


async def framed(
    open: Callable[[], AsyncIterator[Chunk]],
    source: Source,
    idle_timeout: float,
    before: Callable[[], Awaitable[None]] | None = None,
    price: Callable[[Usage], float] | None = None,
) -> AsyncGenerator[Chunk, None]:
    if before:
        await before()
    chunks = as_generator(open(), f'the stream of "{source.route}"')
    framer, idle = Framer(source), IdleTimer(idle_timeout)
    try:
        idle.resume()
        async for chunk in chunks:
            idle.pause()
            for each in framer.feed(chunk):
                yield each
            idle.resume()
    except asyncio.CancelledError:
        if not idle.caused_cancellation():
            raise
        advice = "For a slow model, raise agent-loop.idle_timeout."
        raise LlmError("TRANSPORT", f'"{source.route}" sent nothing for {idle_timeout:g} s. {advice}') from None
    finally:
        idle.stop()
        if isinstance(chunks, AsyncGenerator):
            await chunks.aclose()
    if price and framer.usage.cost is None and framer.usage.total:  # With no count of tokens, the cost is unknown.
        framer.usage = replace(framer.usage, cost=price(framer.usage))
    for each in framer.end():
        yield each
