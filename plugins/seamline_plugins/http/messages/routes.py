"""The two routes of the API. docs/messages-api.md describes them."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from time import monotonic
from typing import Any

from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from seamline import Context, SeamlineError
from seamline._util import Json
from seamline.http import json_response, read_body
from seamline.llm import Llm, LlmError, Request
from seamline.text import to_json
from seamline_plugins.http.messages.errors import as_http
from seamline_plugins.http.messages.reply import ReplyWriter, assembled
from seamline_plugins.http.messages.request import (
    Notes,
    check_answerable,
    is_about_thinking,
    with_options,
    with_prompt,
    with_thinking,
    without_thinking,
)
from seamline_plugins.http.messages.schema import Ask, Prompt
from seamline_plugins.http.messages.sessions import SessionPool

Emit = Callable[[list[dict[str, Any]]], Awaitable[None]]
_OF_A_STREAM = {"content-type": "text/event-stream", "x-accel-buffering": "no"}  # Or nginx holds the events back.


def add_routes(ctx: Context, ping_after: float, status_wait: float) -> None:
    pool = SessionPool(ctx.sessions)
    ctx.lifespan(pool.running)

    @ctx.http.route("POST /v1/messages")
    async def messages(request: HttpRequest) -> Response:
        ask = await read_body(request, Ask)
        exchange = Exchange(ctx.llm, pool, await _address(ctx, ask.model), ask)
        if "anthropic-beta" in request.headers:
            exchange.notes.ignore("anthropic-beta")
        return Streamed(exchange, ping_after, status_wait) if ask.stream else Whole(exchange)

    @ctx.http.route("POST /v1/messages/count_tokens")
    async def count_tokens(request: HttpRequest) -> Response:
        prompt, notes = await read_body(request, Prompt), Notes()
        tokens = ctx.llm.estimate_tokens(with_prompt(await _address(ctx, prompt.model), prompt, notes))
        return json_response({"input_tokens": tokens}, headers=notes.headers())


async def _address(ctx: Context, name: str) -> Request:
    """A client's own default, such as "claude-opus-5", means the profile's model, even if the catalog knows it."""
    route, _, id = name.partition("/")
    async with ctx.sessions.open(stored=False) as blank:
        try:
            return ctx.agent.request(blank, name if id and route in ctx.llm.routes else None)
        except SeamlineError as error:
            raise as_http(error) from None


class Exchange:
    def __init__(self, llm: Llm, pool: SessionPool, address: Request, ask: Ask) -> None:
        self.llm = llm
        self.pool = pool
        self.ask = ask
        self.notes = notes = Notes()
        request = with_prompt(address, ask, notes)
        check_answerable(request.messages)
        self.request = with_thinking(with_options(request, ask, llm, notes), ask, llm, notes)
        self.writer = ReplyWriter(ask, self.request)
        self.has_begun = False

    async def run(self, emit: Emit) -> None:
        """Calls `emit` for each of the model's chunks, with the events, if any, that follow `writer.start()`."""
        async with self.pool.lent(self.request) as session:
            request = replace(self.request, session=session)
            try:
                await self._relay(request, emit)
            except LlmError as error:
                if self.has_begun or not (request.thinking and is_about_thinking(error)):
                    raise
                await self._relay(without_thinking(request, self.ask, self.notes), emit)

    async def _relay(self, request: Request, emit: Emit) -> None:
        async with aclosing(self.llm.stream(request)) as chunks:
            async for chunk in chunks:
                self.has_begun = True
                await emit(list(self.writer.write(chunk)))


class _Attended(Response, ABC):
    def __init__(self, exchange: Exchange) -> None:
        super().__init__()
        self.exchange = exchange

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with asyncio.TaskGroup() as tasks:
            answering, hanging_up = tasks.create_task(self.answer(send)), tasks.create_task(_hang_up(receive))
            answering.add_done_callback(lambda _: hanging_up.cancel())
            hanging_up.add_done_callback(lambda _: answering.cancel())
        if not answering.cancelled() and (response := answering.result()):
            await response(scope, receive, send)

    @abstractmethod
    async def answer(self, send: Send) -> Response | None:
        """Either sends the whole response, or returns it."""

    def refusal(self, cause: Exception) -> Response:
        error = as_http(cause)
        return json_response(error.as_json(), error.status, {**self.exchange.notes.headers(), **(error.headers or {})})


class Whole(_Attended):
    async def answer(self, send: Send) -> Response:
        events = [self.exchange.writer.start()]

        async def keep(more: list[Json]) -> None:
            events.extend(more)

        try:
            await self.exchange.run(keep)
        except Exception as error:
            return self.refusal(error)
        return json_response(assembled(events), headers=self.exchange.notes.headers())


class Streamed(_Attended):
    """Nothing is sent until the model begins, so that a failure before that still has its status."""

    def __init__(self, exchange: Exchange, ping_after: float, status_wait: float) -> None:
        super().__init__(exchange)
        self.ping_after = ping_after
        self.status_wait = status_wait
        self.begun = asyncio.Event()
        self.sending = asyncio.Lock()
        self.last_sent = 0.0
        self.has_ended = False

    async def answer(self, send: Send) -> Response | None:
        pinging = asyncio.create_task(self._ping(send))
        try:
            await self.exchange.run(lambda events: self._send(send, events))
        except Exception as error:
            if not self.begun.is_set():
                return self.refusal(error)
            await self._send(send, [as_http(error).as_json()])
        finally:
            pinging.cancel()
        await send({"type": "http.response.body"})
        return None

    async def _send(self, send: Send, events: list[Json]) -> None:
        async with self.sending:
            if not self.begun.is_set():
                self.begun.set()
                headers = (_OF_A_STREAM | self.exchange.notes.headers()).items()
                raw = [(name.encode(), value.encode()) for name, value in headers]
                await send({"type": "http.response.start", "status": 200, "headers": raw})
                events = [self.exchange.writer.start(), *events]
            if events and not self.has_ended:
                self.last_sent, self.has_ended = monotonic(), events[-1]["type"] in ("message_stop", "error")
                frames = [b"event: %s\ndata: %s\n\n" % (event["type"].encode(), to_json(event)) for event in events]
                await send({"type": "http.response.body", "body": b"".join(frames), "more_body": True})

    async def _ping(self, send: Send) -> None:
        with suppress(TimeoutError):  # A proxy would give up on a model that takes minutes to read its prompt.
            async with asyncio.timeout(self.status_wait):
                await self.begun.wait()
        while not self.has_ended:
            if self.begun.is_set() and (left := self.last_sent + self.ping_after - monotonic()) > 0:
                await asyncio.sleep(left)
            else:
                await self._send(send, [{"type": "ping"}])


async def _hang_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
