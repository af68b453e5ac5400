"""Sends one HTTP request, reads its body within limits, and turns every failure into an error with advice."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import lru_cache
from typing import Any

import httpx

from seamline.llm import LlmError
from seamline.llm.request import RequestSession
from seamline.network import explain_failure, make_client, proxy_for
from seamline.text import from_json, one_line
from seamline.wire.errors import error_from
from seamline.wire.history import encode
from seamline.wire.reader import MAX_EVENT_BYTES, MAX_REPLY_BYTES

CONNECT_SECONDS = 30
_HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream, application/json",
    "accept-encoding": "identity",  # Compression delays a stream, and would bypass the limit on size.
}
_parse_url = lru_cache(256)(httpx.URL)
BURST_BYTES = 64 << 10
BACKLOG_LINES = 20


class Body(httpx.AsyncByteStream):
    """A response body that is read in bursts. Servers send each token as an HTTP chunk, and bursts save 20% CPU."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.size = 0
        self.unread = 0  # Bytes since the last complete event. An endless line would be buffered forever.
        self.backlog = 0  # The data lines that have arrived and are not consumed, if we are far behind the server.
        self.burst = bytearray()
        self.arrived, self.taken = asyncio.Event(), asyncio.Event()
        self.reader = asyncio.create_task(self._read_ahead())

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self.burst or not self.reader.done():
            await self.arrived.wait()
            self.arrived.clear()
            self.taken.set()
            data, self.burst = bytes(self.burst), bytearray()
            self.size += len(data)
            self.unread += len(data)
            if self.size > MAX_REPLY_BYTES:
                raise LlmError("PROTOCOL", f"the server sent more than {MAX_REPLY_BYTES >> 20} MiB in one reply.")
            if self.unread > MAX_EVENT_BYTES:
                raise LlmError("PROTOCOL", f"the server sent more than {MAX_EVENT_BYTES >> 20} MiB in one event.")
            lines = data.count(b"\ndata:") - 1  # The last line may be incomplete.
            self.backlog = lines if lines >= BACKLOG_LINES else 0
            yield data
        self.reader.result()

    def mark_consumed(self, data: str) -> bool:
        """Note that an event was consumed. Return whether the next event has certainly arrived already."""
        self.unread = 0
        self.backlog -= 1 + data.count("\n")
        return self.backlog > 0

    async def aclose(self) -> None:
        if self.reader.cancel():
            await asyncio.wait([self.reader])
        if not self.reader.cancelled():
            self.reader.exception()  # Marks it as retrieved. A caller that closes early does not need it.
        stream, self.stream = self.stream, None  # Breaks a cycle with the response, which holds the entire request.
        await stream.aclose()

    async def _read_ahead(self) -> None:
        try:
            async for data in self.stream:
                self.burst += data
                self.arrived.set()
                if len(self.burst) > BURST_BYTES:
                    self.taken.clear()
                    await self.taken.wait()
        finally:
            self.arrived.set()


def body_of(response: httpx.Response) -> Body:
    assert isinstance(response.stream, Body)
    return response.stream


@asynccontextmanager
async def respond(
    base_url: str,
    address: str,
    body: object,
    headers: Mapping[str, str],
    sign: Callable[[httpx.Request], None] | None,
    session: RequestSession | None,
) -> AsyncIterator[httpx.Response]:
    try:
        async with AsyncExitStack() as stack:
            url = _parse_url(address)
            if session:  # A client for each session is far cheaper than one large pool.
                client = await session.resource((__name__, base_url), _client)
            else:
                client = await stack.enter_async_context(_client())
            method, content = ("GET", None) if body is None else ("POST", encode(body))
            request = client.build_request(method, url, content=content, headers=headers)
            if sign:
                sign(request)
            response = await client.send(request, stream=True)
            stack.push_async_callback(response.aclose)
            if response.headers.pop("content-encoding", "").lower() not in ("", "identity") and response.is_success:
                raise LlmError("PROTOCOL", "the server compressed its reply, though asked not to. Check any proxy.")
            response.stream = Body(response.stream)
            response.encoding = "utf-8"  # Whatever the header says.
            response.headers["content-type"] = response.headers.get("content-type", "").lower()
            if not response.is_success:
                raise await _read_error(response)
            yield response
    except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError) as error:
        raise explain_failure(error, address) from error


async def read_json(response: httpx.Response) -> Any:
    if not isinstance(content := await _json_or_text(response), dict | list):
        raise LlmError("PROTOCOL", f"the reply is no JSON object. Check the base URL. {one_line(str(content))}")
    return content


async def _json_or_text(response: httpx.Response) -> Any:
    content = await response.aread()
    try:
        return from_json(content)
    except ValueError:
        return content[:4000].decode(errors="replace")


async def _read_error(response: httpx.Response) -> LlmError:
    content = await _json_or_text(response)
    error = error_from(response.status_code, content, response.headers)
    proxy = proxy_for(str(response.url)) if response.url.scheme == "http" and isinstance(content, str) else None
    if proxy and not proxy.is_socks:  # With no tunnel, a proxy's error page looks like the server's.
        advice = f"This may be the answer of {proxy}. If the host needs no proxy, add {response.url.host} to NO_PROXY."
        error = error.reworded(f"{error.message.rstrip('.')}. {advice}")
    if response.is_redirect or (response.status_code in (404, 405) and error.code == "BAD_REQUEST"):
        advice = "Check the base URL, which usually ends in /v1."
        return error.reworded(f"{error.message} (at {response.url.path}). {advice}")
    return error


def _client() -> httpx.AsyncClient:
    timeout = httpx.Timeout(None, connect=CONNECT_SECONDS)  # After connecting, the seam's idle timeout applies.
    return make_client(httpx.AsyncClient, headers=_HEADERS, timeout=timeout)
