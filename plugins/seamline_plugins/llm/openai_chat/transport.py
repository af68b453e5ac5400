"""The HTTP side of one request: the connection, the event stream, and all the ways they fail."""

import asyncio
import re
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing, suppress
from functools import cache

import httpx
from httpx_sse import EventSource

from seamline import SeamlineError, __version__
from seamline.llm import Chunk, LlmError, Request
from seamline.text import from_json, one_line, to_json
from seamline_plugins.llm.openai_chat.body import Body
from seamline_plugins.llm.openai_chat.config import Route
from seamline_plugins.llm.openai_chat.credentials import find_key
from seamline_plugins.llm.openai_chat.errors import error_from
from seamline_plugins.llm.openai_chat.reply import ReplyReader, joined
from seamline_plugins.llm.openai_chat.request import request_body

CONNECT_SECONDS = 30
_HEADERS = {
    "user-agent": f"seamline/{__version__}",
    "content-type": "application/json",
    "accept": "text/event-stream, application/json",
    "accept-encoding": "identity",  # Compression delays a stream, and would get round the limit on size.
}


async def exchange(request: Request, routes: Mapping[str, Route]) -> AsyncGenerator[Chunk, None]:
    route, key = routes[request.route], await find_key(request, routes)
    content, reader = to_json(request_body(request, route)), ReplyReader(route.model(request.model).cost)
    try:
        async with AsyncExitStack() as stack:
            url = _endpoint(route.base_url)
            if request.session:  # A client for each session is far cheaper than one large pool.
                client = await request.session.resource((__name__, url), lambda: _client(url))
            else:
                client = await stack.enter_async_context(_client(url))
            headers = {"authorization": f"Bearer {key}"} if key else {}
            headers |= {name.lower(): value for name, value in route.headers.items()}
            response = await stack.enter_async_context(client.stream("POST", url, content=content, headers=headers))
            response.stream = body = Body(response.stream)
            response.encoding = "utf-8"  # Whatever the header says.
            response.headers["content-type"] = kind = response.headers.get("content-type", "").lower()
            if not (response.is_success and "text/event-stream" in kind):
                for chunk in await _read_whole(response, reader):
                    yield chunk
                return
            events = await stack.enter_async_context(aclosing(EventSource(response).aiter_sse()))
            is_done, chunks = False, []
            async for event in events:
                data, name = event.data, event.event
                if is_done := data.startswith("[DONE]"):
                    await _drain(events)
                    break
                if data and name != "ping":
                    parsed = from_json(data)
                    chunks += reader.read({"error": parsed} if name == "error" else parsed)
                if not body.took(data):
                    for chunk in joined(chunks) if chunks[1:] else chunks:
                        yield chunk
                    chunks = []
            for chunk in joined(chunks + reader.end(is_done)):
                yield chunk
    except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError) as error:
        raise _transport_error(route, error) from error
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise LlmError("PROTOCOL", f"the reply is not a chat completion ({one_line(str(error))}).") from error
    except LlmError as error:
        error.message = _masked(error.message, [key or "", *route.headers.values()])
        error.args = (error.code, error.message)
        raise


def _masked(message: str, secrets: list[str]) -> str:
    """Some servers quote the key that they refuse, without its "Bearer", and the quote may have been cut short."""
    for secret in (word for text in secrets for word in text.split() if len(word) >= 8):
        message = re.sub(re.escape(secret[:12]) + r"[^\s\"',]*", "<masked>", message)
    return message


async def _read_whole(response: httpx.Response, reader: ReplyReader) -> list[Chunk]:
    """A refusal, or the reply of a server that does not stream."""
    content = await response.aread()
    try:
        body = from_json(content)
    except ValueError:
        body = content[:4000].decode(errors="replace")
    if not response.is_success:
        error = error_from(response.status_code, body, response.headers)
        if response.is_redirect or (response.status_code in (404, 405) and error.code == "BAD_REQUEST"):
            error.message += f" (at {response.url.path}). Check the base URL, which usually ends in /v1."
        raise error
    if not isinstance(body, dict):
        raise LlmError("PROTOCOL", f"the reply is not a chat completion. Check the base URL. {one_line(str(body))}")
    return [*reader.read(body), *reader.end(saw_end_marker=True)]


async def _drain(events: AsyncIterator[object]) -> None:
    """Read to the end, so that the connection can be used again. The reply is whole, so no failure matters now."""
    with suppress(TimeoutError, httpx.HTTPError):
        async with asyncio.timeout(0.5):
            async for _ in events:
                pass


@cache
def _endpoint(base_url: str) -> httpx.URL:
    url = httpx.URL(base_url)
    path, mark, query = url.raw_path.partition(b"?")
    return url.copy_with(raw_path=path.rstrip(b"/") + b"/chat/completions" + mark + query)


def _client(url: httpx.URL) -> httpx.AsyncClient:
    try:
        return httpx.AsyncClient(
            headers=_HEADERS,
            verify=_tls(url.scheme),
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),  # Silence after that is for the seam to judge.
            trust_env=url.host not in ("localhost", "127.0.0.1", "::1"),  # A proxy cannot reach our loopback.
        )
    except (ValueError, ImportError, OSError, httpx.InvalidURL) as error:  # No LlmError, since no retry can help.
        advice = "Check the variables HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and SSL_CERT_FILE."
        raise SeamlineError("TRANSPORT", f"cannot set up a connection ({one_line(str(error))}). {advice}") from None


@cache
def _tls(scheme: str) -> ssl.SSLContext:
    """Loading the certificates is slow, so it is done once, and not at all for plain HTTP."""
    return httpx.create_ssl_context() if scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _transport_error(route: Route, error: Exception) -> LlmError:
    address = route.base_url.partition("//")[2].partition("/")[0].rpartition("@")[2]
    cause = str(error) or type(error).__name__
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return LlmError("TRANSPORT", f"cannot connect to {address} ({cause}). Check that the server runs there.")
    return LlmError("TRANSPORT", f"the connection to {address} failed ({cause}).")
