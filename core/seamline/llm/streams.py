"""Reads an adapter's stream: adds the start and end of each block, and prices, times and logs the reply."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

from seamline._util import Json, event_types
from seamline._util.errors import LlmError, PluginCode, SeamlineError
from seamline.llm.chunks import (
    BlockEnd,
    BlockStart,
    Chunk,
    Finish,
    Kind,
    Reason,
    ReasoningDelta,
    TextDelta,
    ToolCallDelta,
)
from seamline.llm.citations import Citation, Search
from seamline.llm.idle import IdleTimer
from seamline.llm.messages import Reasoning, Source, Text, ToolCall, Usage
from seamline.llm.request import Request, RequestSession
from seamline.text import well_formed

MAX_CHARACTERS = 32 << 20
MAX_BLOCKS = 10_000


@dataclass(eq=False, repr=False)
class _OpenBlock:
    key: int | None  # The index that the adapter gave.
    index: int  # The index that the consumer sees.
    kind: Kind
    parts: list[str] = field(default_factory=list)
    id: str = ""
    name: str = ""


class Framer:
    """Adds the start and end of each block to an adapter's chunks. Raises `PROTOCOL` for a malformed stream."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.open: dict[int | None, _OpenBlock] = {}
        self.latest: _OpenBlock | None = None
        self.blocks = 0
        self.characters = 0
        self.call_ids: set[str] = set()
        self.searches: list[Search] = []
        self.citations: dict[Citation, None] = {}  # Held until the end, so that they split no block.
        self.usage = Usage()
        self.finish: Finish | None = None

    def feed(self, chunk: Chunk) -> Sequence[Chunk]:
        out: list[Chunk] = []
        if isinstance(chunk, (TextDelta, ReasoningDelta)):
            if chunk.text:
                kind: Kind = "text" if isinstance(chunk, TextDelta) else "reasoning"
                block = self._extend(chunk.index, kind, chunk.text, out)
                out.append(type(chunk)(chunk.text, block.index))
        elif isinstance(chunk, ToolCallDelta):
            self._feed_tool_call(chunk, out)
        elif isinstance(chunk, Usage):
            self.usage = _clamp_usage(chunk)
        elif isinstance(chunk, BlockStart) and chunk.index not in self.open:
            self._start(chunk.index, chunk.kind, out)
        elif isinstance(chunk, BlockEnd) and chunk.index in self.open:
            out.append(self._close(chunk.index))
        elif isinstance(chunk, Search | Citation) and not self.finish:
            self._feed_search(chunk, out)
        elif isinstance(chunk, Finish):
            if chunk.reason not in get_args(Reason):
                raise self._error(f"finished with {chunk.reason!r}. The reasons are: {', '.join(get_args(Reason))}")
            if self.finish:
                raise self._error("yielded a second Finish")
            self.finish, self.latest = chunk, None
            out.extend(map(self._close, list(self.open)))
        else:
            fault = "out of order" if isinstance(chunk, Chunk) else "not a chunk. Text goes in a TextDelta"
            raise self._error(f"yielded {repr(chunk)[:200]}, which is {fault}")
        return out

    def end(self) -> Sequence[Chunk]:
        if not self.finish:
            raise self._error("ended its stream without a Finish, so the reply may be incomplete")
        # Servers confuse "stop" and "tool-calls", so the content decides between them.
        reason: Reason = "length" if self.finish.reason == "length" else "tool-calls" if self.call_ids else "stop"
        return [*self.citations, self.usage, Finish(reason, self.finish.replay, self.finish.source or self.source)]

    def _feed_search(self, chunk: Search | Citation, out: list[Chunk]) -> None:
        if not all(isinstance(value, str) for value in vars(chunk).values()):
            raise self._error(f"sent a {type(chunk).__name__} with a field that is not text")
        self.characters += sum(map(len, vars(chunk).values()))
        if len(self.searches) + len(self.citations) >= MAX_BLOCKS or self.characters > MAX_CHARACTERS:
            raise self._error(f"sent over {MAX_BLOCKS:,} searches and citations, or too long ones, in one reply")
        if isinstance(chunk, Search):
            self.searches.append(chunk)
            out.append(chunk)
        elif citation := chunk._cleaned():
            self.citations[citation] = None

    def _feed_tool_call(self, delta: ToolCallDelta, out: list[Chunk]) -> None:
        if not (isinstance(delta.id or "", str) and isinstance(delta.name or "", str)):
            raise self._error("sent a tool call whose id or name is not text")
        latest = self.latest
        if delta.index is None and latest and latest.name and delta.name and not (delta.id and delta.id == latest.id):
            self._start(None, "tool-call", out)
        block = self._extend(delta.index, "tool-call", delta.arguments, out)
        if not block.id:
            block.id = delta.id if delta.id and delta.id not in self.call_ids else f"call_{os.urandom(8).hex()}"
            self.call_ids.add(block.id)
        elif not delta.arguments and (block.name or not delta.name):
            return  # The delta adds nothing.
        block.name = block.name or delta.name
        out.append(ToolCallDelta(block.id, block.name, delta.arguments, block.index))

    def _extend(self, key: int | None, kind: Kind, text: str, out: list[Chunk]) -> _OpenBlock:
        block = self.latest if key is None else self.open.get(key)
        if block is None or (key is None and block.kind != kind):
            block = self._start(key, kind, out)
        if block.kind != kind or not isinstance(text, str):
            raise self._error(f"sent a {kind} delta of {type(text).__name__} into a {block.kind} block")
        self.characters += len(text)
        if self.characters > MAX_CHARACTERS:
            raise self._error(f"sent more than {MAX_CHARACTERS:,} characters in one reply")
        block.parts.append(text)
        return block

    def _start(self, key: int | None, kind: Kind, out: list[Chunk]) -> _OpenBlock:
        if self.finish:
            raise self._error("continued after its Finish")
        if self.blocks >= MAX_BLOCKS:
            raise self._error(f"sent more than {MAX_BLOCKS:,} blocks in one reply")
        if None in self.open:  # A block with no index cannot be extended once another block has begun.
            out.append(self._close(None))
        self.latest = self.open[key] = block = _OpenBlock(key, self.blocks, kind)
        self.blocks += 1
        out.append(BlockStart(block.index, kind))
        return block

    def _close(self, key: int | None) -> BlockEnd:
        block = self.open.pop(key)
        if block is self.latest:
            self.latest = None
        text = well_formed("".join(block.parts))
        if block.kind != "tool-call":
            return BlockEnd(block.index, Text(text) if block.kind == "text" else Reasoning(text))
        if not block.name:
            raise self._error("sent a tool call with no name")
        return BlockEnd(block.index, ToolCall(block.id, block.name, text if text.strip() else "{}"))

    def _error(self, what: str) -> LlmError:
        return LlmError("PROTOCOL", f'the route "{self.source.route}" {what}.')


def _clamp_usage(usage: Usage) -> Usage:
    """Set to 0 any count that is negative or too large to price. A bad count does not spoil the reply."""
    counts = usage.input, usage.output, usage.cache_read, usage.cache_write
    input, output, read, written = (count if 0 <= count < 1 << 53 else 0 for count in counts)
    return Usage(input, output, read, written, usage.cost)


class RequestLogger:
    """Logs what an adapter received, and any chunks or error that the agent's own events would not show.

    It sits between the adapter and all middleware, since middleware may change a request or a reply, or hide a failure.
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
            self.session.append(event_types.REQUEST_REPLY, {"sent": self.sent} | data)


def require_generator(stream: object, what: str) -> AsyncIterator[Chunk]:
    if isinstance(stream, AsyncIterator):
        return stream
    if isinstance(stream, Coroutine):
        stream.close()  # Otherwise Python would also warn that it was never awaited.
    raise SeamlineError("BAD_PLUGIN", f'{what} must be an async generator: an "async def" that yields chunks.')


async def read_stream(
    open: Callable[[], AsyncIterator[Chunk]],
    source: Source,
    idle_timeout: float,
    log: RequestLogger | None = None,
    price: Callable[[Usage, Sequence[Search]], float | None] | None = None,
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
            framer.usage = replace(framer.usage, cost=price(framer.usage, framer.searches))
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
