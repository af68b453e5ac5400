"""One HTTP request, and all the ways that it fails."""

import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache, lru_cache
from typing import Any

import httpx

from seamline._util.errors import SeamlineError
from seamline.auth.config import LOOPBACK
from seamline.llm import LlmError
from seamline.llm.request import RequestSession
from seamline.text import from_json, one_line
from seamline.wire.body import Body
from seamline.wire.encoding import encode
from seamline.wire.errors import error_from

CONNECT_SECONDS = 30
_HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream, application/json",
    "accept-encoding": "identity",  # Compression delays a stream, and would get round the limit on size.
}
_parsed = lru_cache(256)(httpx.URL)


@asynccontextmanager
async def respond(
    address: str,
    body: object,
    headers: Mapping[str, str],
    sign: Callable[[httpx.Request], None] | None,
    session: RequestSession | None,
    base_url: str,
) -> AsyncIterator[httpx.Response]:
    try:
        async with AsyncExitStack() as stack:
            url = _parsed(address)
            if session:  # A client for each session is far cheaper than one large pool.
                client = await session.resource((__name__, base_url), lambda: _client(url))
            else:
                client = await stack.enter_async_context(_client(url))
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
                raise await _refusal(response)
            yield response
    except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError) as error:
        raise _transport_error(base_url, error) from error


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


async def _refusal(response: httpx.Response) -> LlmError:
    error = error_from(response.status_code, await _json_or_text(response), response.headers)
    if response.is_redirect or (response.status_code in (404, 405) and error.code == "BAD_REQUEST"):
        return error.reworded(
            f"{error.message} (at {response.url.path}). Check the base URL, which usually ends in /v1."
        )
    return error


def _client(url: httpx.URL) -> httpx.AsyncClient:
    try:
        return httpx.AsyncClient(
            headers=_HEADERS,
            verify=_tls(url.scheme),
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),  # Silence after that is for the seam to judge.
            trust_env=url.host not in LOOPBACK,  # A proxy cannot reach our loopback.
        )
    except (ValueError, ImportError, OSError, httpx.InvalidURL) as error:  # No LlmError, since no retry can help.
        advice = "Check the variables HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and SSL_CERT_FILE."
        raise SeamlineError("TRANSPORT", f"cannot set up a connection ({one_line(str(error))}). {advice}") from None


@cache
def _tls(scheme: str) -> ssl.SSLContext:
    """Loading the certificates is slow, so it is done once, and not at all for plain HTTP."""
    return httpx.create_ssl_context() if scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _transport_error(base_url: str, error: Exception) -> LlmError:
    address = base_url.partition("//")[2].partition("/")[0].rpartition("@")[2]
    cause = str(error) or type(error).__name__
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return LlmError("TRANSPORT", f"cannot connect to {address} ({cause}). Check that the server runs there.")
    return LlmError("TRANSPORT", f"the connection to {address} failed ({cause}).")
