"""An exchange as an HTTP response, whole or streamed. Each lasts only as long as the caller listens."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from time import monotonic

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from seamline._util import Json
from seamline.http import json_response
from seamline.text import to_json
from seamline_plugins.http.messages.errors import as_http
from seamline_plugins.http.messages.exchange import Exchange
from seamline_plugins.http.messages.whole import assembled

_OF_A_STREAM = {"content-type": "text/event-stream", "x-accel-buffering": "no"}  # Or nginx holds the events back.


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
