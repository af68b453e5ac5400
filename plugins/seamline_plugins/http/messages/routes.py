"""The two routes of the Messages API, with their responses and errors. docs/messages-api.md describes them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import replace
from time import monotonic
from typing import Protocol

from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from seamline import Context, SeamlineError
from seamline._util import Json
from seamline.http import HttpError, json_response, read_body
from seamline.llm import Llm, LlmError, Request
from seamline.text import to_json
from seamline_plugins._shared.race import first_of
from seamline_plugins.http.messages.errors import to_http_error
from seamline_plugins.http.messages.reply import ReplyWriter, assemble_message
from seamline_plugins.http.messages.request import (
    Adjustments,
    build_prompt,
    build_request,
    drop_thinking,
    is_thinking_error,
)
from seamline_plugins.http.messages.schema import MessagesBody, PromptBody
from seamline_plugins.http.messages.sessions import SessionPool

Emit = Callable[[list[Json]], Awaitable[None]]
AGENT_MODEL = "seamline/agent"
_STREAM_HEADERS = {"content-type": "text/event-stream", "x-accel-buffering": "no"}  # nginx must not buffer.


class Exchange(Protocol):
    """One request of a caller, from its body to the events of the reply."""

    writer: ReplyWriter
    adjustments: Adjustments

    async def run(self, emit: Emit) -> None:
        """Call `emit` with the events that follow `writer.start()`. The first call may have none, and sends a 200."""


def add_routes(
    ctx: Context, models: Mapping[str, Callable[[MessagesBody], Exchange]], ping_after: float, status_wait: float
) -> None:
    pool = SessionPool(ctx.sessions)
    ctx.lifespan(pool.running)

    @ctx.http.route("POST /v1/messages")
    async def messages(request: HttpRequest) -> Response:
        body = await read_body(request, MessagesBody)
        if body.model in models:
            exchange = models[body.model](body)
        elif body.model == AGENT_MODEL:  # A bare model must not pass for the agent.
            advice = "Start the server with --patch messages-agent, or use the name that the row sets."
            raise HttpError(404, "MODEL_NOT_FOUND", f'this server has no model "{AGENT_MODEL}". {advice}')
        else:
            exchange = ModelExchange(ctx.llm, pool, await _resolve_model(ctx, body.model), body)
        if "anthropic-beta" in request.headers:
            exchange.adjustments.ignore("anthropic-beta")
        return StreamedResponse(exchange, ping_after, status_wait) if body.stream else ExchangeResponse(exchange)

    @ctx.http.route("POST /v1/messages/count_tokens")
    async def count_tokens(request: HttpRequest) -> Response:
        prompt, adjustments = await read_body(request, PromptBody), Adjustments()
        tokens = ctx.llm.estimate_tokens(build_prompt(await _resolve_model(ctx, prompt.model), prompt, adjustments))
        return json_response({"input_tokens": tokens}, headers=adjustments.headers())


async def _resolve_model(ctx: Context, name: str) -> Request:
    """Resolve ROUTE/MODEL. Any other name, even a name in the catalog, means the profile's model."""
    route, _, id = name.partition("/")
    async with ctx.sessions.open(stored=False) as scratch:
        try:
            return ctx.agent.request(scratch, name if id and route in ctx.llm.routes else None)
        except SeamlineError as error:
            raise to_http_error(error) from None


class ModelExchange:
    """Passes a caller's request to a model."""

    def __init__(self, llm: Llm, pool: SessionPool, target: Request, body: MessagesBody) -> None:
        self.llm = llm
        self.pool = pool
        self.body = body
        self.adjustments = Adjustments()
        self.request = build_request(target, body, llm, self.adjustments)
        self.writer = ReplyWriter(body, self.request)
        self.has_begun = False

    async def run(self, emit: Emit) -> None:
        async with self.pool.borrow(self.request) as session:
            request = replace(self.request, session=session)
            try:
                await self._relay(request, emit)
            except LlmError as error:
                if self.has_begun or not (request.thinking and is_thinking_error(error)):
                    raise
                await self._relay(drop_thinking(request, self.body, self.adjustments), emit)

    async def _relay(self, request: Request, emit: Emit) -> None:
        async with aclosing(self.llm.stream(request)) as chunks:
            async for chunk in chunks:
                self.has_begun = True
                await emit(list(self.writer.write(chunk)))


class ExchangeResponse(Response):
    """Sends the reply as one JSON body. The exchange is cancelled if the caller disconnects."""

    def __init__(self, exchange: Exchange) -> None:
        super().__init__()
        self.exchange = exchange

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if response := await first_of(self.answer(send), _wait_for_disconnect(receive)):
            await response(scope, receive, send)

    def error_response(self, cause: Exception) -> Response:
        error = to_http_error(cause)
        headers = {**self.exchange.adjustments.headers(), **(error.headers or {})}
        return json_response(error.as_json(), error.status, headers)

    async def answer(self, send: Send) -> Response | None:
        """Return the response to send, or None if it has been sent already."""
        events = [self.exchange.writer.start()]

        async def collect(more: list[Json]) -> None:
            events.extend(more)

        try:
            await self.exchange.run(collect)
        except Exception as error:
            return self.error_response(error)
        return json_response(assemble_message(events), headers=self.exchange.adjustments.headers())


class StreamedResponse(ExchangeResponse):
    """Sends nothing until the model begins, so that an early failure still gets its HTTP status."""

    def __init__(self, exchange: Exchange, ping_after: float, status_wait: float) -> None:
        super().__init__(exchange)
        self.ping_after = ping_after
        self.status_wait = status_wait
        self.started = asyncio.Event()
        self.send_lock = asyncio.Lock()
        self.last_sent = 0.0
        self.has_ended = False

    async def answer(self, send: Send) -> Response | None:
        pinging = asyncio.create_task(self._ping(send))
        try:
            await self.exchange.run(lambda events: self._send(send, events))
        except Exception as error:
            if not self.started.is_set():
                return self.error_response(error)
            await self._send(send, [to_http_error(error).as_json()])
        finally:
            pinging.cancel()
        await send({"type": "http.response.body"})
        return None

    async def _send(self, send: Send, events: list[Json]) -> None:
        async with self.send_lock:
            if not self.started.is_set():
                self.started.set()
                headers = (_STREAM_HEADERS | self.exchange.adjustments.headers()).items()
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
                await self.started.wait()
        while not self.has_ended:
            if self.started.is_set() and (left := self.last_sent + self.ping_after - monotonic()) > 0:
                await asyncio.sleep(left)
            else:
                await self._send(send, [{"type": "ping"}])


async def _wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
