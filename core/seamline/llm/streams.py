"""Reads an adapter's stream for a consumer: frames, prices, times and logs the chunks, and always closes the stream."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Sequence
from dataclasses import replace

from seamline._util import Json
from seamline._util.errors import LlmError, PluginCode, SeamlineError
from seamline.llm.chunks import Chunk, ToolCallDelta
from seamline.llm.framing import Framer
from seamline.llm.idle import IdleTimer
from seamline.llm.messages import Source
from seamline.llm.request import Request, RequestSession
from seamline.llm.usage import Usage


class RequestLogger:
    """Logs what an adapter received, and any chunks or error that the agent's own events would not show.

    It runs beneath all middleware, which may change a request or a reply, or hide a failure.
    """

    def __init__(self, session: RequestSession, request: Request, source: Source, keeps_chunks: bool) -> None:
        self.session = session
        self.request = request
        self.source = source
        self.chunks: list[Chunk] | None = [] if keeps_chunks else None
        self.sent = 0

    async def begin(self) -> None:
        self.sent = await self.session.log_request(self.request, self.source)

    def end(self, last: Sequence[Chunk] = (), error: LlmError | None = None) -> None:
        data: Json = {} if self.chunks is None else {"chunks": [chunk.as_json() for chunk in (*self.chunks, *last)]}
        if error:
            data["error"] = {"code": error.code, "message": error.message, "retry_after": error.retry_after}
        if data:
            self.session.append("request/reply", {"sent": self.sent} | data)


def require_generator(stream: object, what: str) -> AsyncIterator[Chunk]:
    if isinstance(stream, AsyncIterator):
        return stream
    if isinstance(stream, Coroutine):
        stream.close()  # Or Python would also warn that it was never awaited.
    raise SeamlineError("BAD_PLUGIN", f'{what} must be an async generator: an "async def" that yields chunks.')


async def read_stream(
    open: Callable[[], AsyncIterator[Chunk]],
    source: Source,
    idle_timeout: float,
    log: RequestLogger | None = None,
    price: Callable[[Usage], float] | None = None,
    middleware_idle: Callable[[], float] | None = None,
) -> AsyncGenerator[Chunk, None]:
    if log:
        await log.begin()
    chunks = require_generator(open(), f'the stream of "{source.route}"')
    framer, idle, logged = Framer(source), IdleTimer(idle_timeout, middleware_idle), log.chunks if log else None
    try:
        with idle.watch(source.route), PluginCode():
            async for chunk in chunks:
                if not (framed := framer.feed(chunk)) and type(chunk) is ToolCallDelta:
                    continue  # Empty pieces of a call do not reset the idle timeout.
                idle.pause()
                for each in framed:
                    if logged is not None:
                        logged.append(each)
                    yield each
                idle.resume()
        if price and framer.usage.cost is None and framer.usage.total:  # With no token count, the cost is unknown.
            framer.usage = replace(framer.usage, cost=price(framer.usage))
        last_chunks = framer.end()
    except LlmError as error:
        if log:
            log.end(error=error)
        raise
    finally:
        if isinstance(chunks, AsyncGenerator):
            await chunks.aclose()
    if log:
        log.end(last_chunks)
    for each in last_chunks:
        yield each
