import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Protocol

from seamline.errors import SeamlineError, suggest
from seamline.kernel.registry import Entry, Seam
from seamline.llm.chunks import BlockEnd, Chunk, Finish, Reply, Usage
from seamline.llm.errors import LlmError
from seamline.llm.framing import Framer
from seamline.llm.idle import IdleTimer
from seamline.llm.messages import Block, Message, Source
from seamline.llm.request import Capabilities, Request, messages_for


class LlmAdapter(Protocol):
    """It may also have `capabilities`, `list_models` and `estimate_tokens`, with the signatures of `Llm`."""

    def stream(self, request: Request) -> AsyncIterator[Chunk]:
        """Yield deltas, a `Usage` if known, and a `Finish`; or raise `LlmError`. Closing must drop the connection."""


class Llm(Seam[LlmAdapter]):
    requires = ("stream",)
    events = ("stream",)
    routed = True

    def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        """The reply, chunk by chunk. Cancelling or closing this closes the adapter's stream."""
        if not self._registry.middleware:
            return self._dispatch(request)
        # Framed again, so that middleware too may yield bare deltas, and cannot break the grammar.
        source = Source(request.route, "middleware", request.model)
        return _framed(lambda: self._through_middleware(request), source, math.inf)

    async def complete(self, request: Request, on_chunk: Callable[[Chunk], object] | None = None) -> Reply:
        """The whole reply."""
        blocks: dict[int, Block] = {}
        async with aclosing(self.stream(request)) as chunks:
            async for chunk in chunks:
                if on_chunk:
                    on_chunk(chunk)
                if type(chunk) is BlockEnd and chunk.block:
                    blocks[chunk.index] = chunk.block
                elif type(chunk) is Usage:
                    usage = chunk
        assert isinstance(chunk, Finish)
        content = tuple(blocks[index] for index in sorted(blocks))
        return Reply(Message("assistant", content, chunk.source, chunk.replay), chunk.reason, usage)

    async def resolve(self, name: str) -> tuple[str, str]:
        """The route and the model id for `route/id`, or for a bare id that just one route lists."""
        route, slash, model = name.partition("/")
        if route in self.routes and model:
            return route, model
        listing = [each for each in self.routes if name in await self.list_models(each)]
        if len(listing) == 1:
            return listing[0], name
        if route == "adhoc":
            advice = "It was reached with --base-url. Give that again, or choose another with --model."
        elif listing or route in self.routes or not slash:
            advice = f"Write it as ROUTE/MODEL, with one of these routes: {', '.join(listing or self.routes)}."
        else:
            advice = f'There is no route "{route}". {suggest(route, self.routes)}'
        raise LlmError("MODEL_NOT_FOUND", f'cannot tell where the model "{name}" is served. {advice}')

    def capabilities(self, route: str, model: str) -> Capabilities:
        declared = self._optional(route, "capabilities")
        if not isinstance(capabilities := declared(route, model) if declared else Capabilities(), Capabilities):
            raise SeamlineError("BAD_PLUGIN", f'capabilities of "{route}" must return a seamline.llm.Capabilities.')
        return capabilities

    async def list_models(self, route: str) -> list[str]:
        declared: Callable[[str], Awaitable[list[str]]] | None = self._optional(route, "list_models")
        return await declared(route) if declared else []

    def estimate_tokens(self, request: Request) -> int:
        declared = self._optional(request.route, "estimate_tokens")
        return int(declared(request)) if declared else request.rough_tokens()

    def _link(self, middleware: Entry, next: Callable[[Request], Any]) -> Callable[[Request], Any]:
        what = f'the llm/stream middleware of "{middleware.row.id}"'
        return lambda request: _generator(middleware.value(request, next), what)

    def _optional(self, route: str, method: str) -> Any:
        return getattr(self._entry(route).value, method, None)

    def _entry(self, route: str) -> Entry:
        if route not in self._registry.routes:
            raise LlmError("MODEL_NOT_FOUND", f'there is no route "{route}". {suggest(route, self.routes)}')
        return self._registry.routes[route]

    def _dispatch(self, request: Request) -> AsyncGenerator[Chunk, None]:
        adapter, row = self._entry(request.route)
        source = Source(request.route, row.name or row.id, request.model)
        if lacking := self.capabilities(request.route, request.model).lacking(request):
            advice = "Leave that out, or choose another model."
            raise LlmError("UNSUPPORTED", f"{request.route}/{request.model} cannot take {', '.join(lacking)}. {advice}")

        async def logged() -> None:
            # Here, beneath all middleware, what is logged is what the adapter gets.
            if request.session:
                await request.session.log_request(request, source)

        given = replace(request, messages=messages_for(source, request.messages))
        return _framed(lambda: adapter.stream(given), source, request.idle_timeout, logged)

    async def _through_middleware(self, request: Request) -> AsyncIterator[Chunk]:
        opened: list[AsyncGenerator[Chunk, None]] = []

        def dispatch(request: Request) -> AsyncGenerator[Chunk, None]:
            opened.append(self._dispatch(request))
            return opened[-1]

        try:
            async with aclosing(self.chain("stream", dispatch)(request)) as chunks:
                async for chunk in chunks:
                    yield chunk
        finally:
            for stream in opened:  # Middleware that is closed does not close what it was reading.
                await stream.aclose()


def _generator(stream: object, what: str) -> AsyncIterator[Chunk]:
    if isinstance(stream, AsyncIterator):
        return stream
    if isinstance(stream, Coroutine):
        stream.close()  # Or Python would also warn that it was never awaited.
    raise SeamlineError("BAD_PLUGIN", f'{what} must be an async generator: an "async def" that yields chunks.')


async def _framed(
    open: Callable[[], AsyncIterator[Chunk]],
    source: Source,
    idle_timeout: float,
    before: Callable[[], Awaitable[None]] | None = None,
) -> AsyncGenerator[Chunk, None]:
    if before:
        await before()
    chunks = _generator(open(), f'the stream of "{source.route}"')
    framer, idle = Framer(source), IdleTimer(idle_timeout)
    try:
        idle.resume()
        async for chunk in chunks:
            idle.pause()
            for framed in framer.feed(chunk):
                yield framed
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
    for framed in framer.end():
        yield framed
