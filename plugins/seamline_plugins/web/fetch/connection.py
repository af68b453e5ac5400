"""The address guard: sends one GET, and only to an address that is public or allowed."""

import asyncio
import re
import socket
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

import h11
import httpx

from seamline import SeamlineError
from seamline._util.hosts import blocked_reason, parse_allow_rule
from seamline.network import make_client, open_socket, proxy_for, tls_context
from seamline.sessions import Denied
from seamline.text import one_line
from seamline.wire import USER_AGENT
from seamline_plugins.web.fetch.config import Config

MAX_HEAD_BYTES = 100 << 10
_HEADERS = {
    "user-agent": USER_AGENT,
    "accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
    "accept-encoding": "gzip",
}


@asynccontextmanager
async def guarded_get(
    url: httpx.URL, config: Config, row: str, connect_seconds: float
) -> AsyncIterator[httpx.Response]:
    """Yield the unread response. No cookie or .netrc entry is sent, and no redirect is followed."""
    request, host, proxy = httpx.Request("GET", url, headers=_HEADERS), url.raw_host.decode(), proxy_for(str(url))
    advice = f"To let the proxy look names up, the user can set {row}.proxy_resolves to true."
    try:
        addresses = await _checked_addresses(url, config, row)
    except socket.gaierror as error:
        if not (proxy and config.proxy_resolves):
            hint = f" {advice}" if proxy else ""
            message = f"Cannot find the host of {one_line(str(url))} ({error.strerror}).{hint}"
            raise SeamlineError("TRANSPORT", message) from None
        # A proxy may read such a name as an address, or as a machine near to it.
        if not re.fullmatch(r"(?i).+\.(?!localhost\.?$)[a-z][\w-]*\.?", host):
            raise Denied(f"Not fetched: {one_line(host)} has no address here, and is not a public name.") from None
        addresses = []
    may_name_host = (config.proxy_resolves or addresses == [host]) and ":" not in host  # httpx mangles IPv6 there.
    async with AsyncExitStack() as stack:
        if may_name_host and proxy_for(str(url), addresses):
            timeout = httpx.Timeout(None, connect=connect_seconds)
            client = await stack.enter_async_context(make_client(httpx.AsyncClient, timeout=timeout))
            response = await client.send(request, stream=True)
            stack.push_async_callback(response.aclose)
        else:
            if_refused = f"It was asked for an address. {advice}"
            connection = await open_socket(str(url), addresses, seconds=connect_seconds, if_refused=if_refused)
            response = await _send(request, stack.enter_context(connection), stack)
        yield response


async def _checked_addresses(url: httpx.URL, config: Config, row: str) -> list[str]:
    """Resolve the host and check each address. Numeric hosts are resolved too, so odd spellings are caught."""
    host, port = url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)
    found = await asyncio.get_running_loop().getaddrinfo(url.raw_host, port, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(str(address[0]) for *_, address in found))
    allowed = [parse_allow_rule(entry) for entry in config.allow]
    for address in addresses:
        if kind := blocked_reason(host, port, address, allowed):
            advice = f"Only the user can open it, by adding it to {row}.allow."
            raise Denied(f"Not fetched: {one_line(str(url))} leads to the {kind} address {address}. {advice}")
    return addresses


async def _send(request: httpx.Request, connection: socket.socket, stack: AsyncExitStack) -> httpx.Response:
    """httpx cannot ask a proxy for one address and then check the certificate for a name, so this speaks HTTP."""
    url, parser = request.url, h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)
    tls, name = (tls_context(), url.raw_host.decode().removesuffix(".")) if url.scheme == "https" else (None, None)
    reader, writer = await asyncio.open_connection(sock=connection, ssl=tls, server_hostname=name)
    stack.callback(lambda: writer.transport.abort())  # This also keeps the writer, which closes when it is collected.
    writer.write(parser.send(h11.Request(method="GET", target=url.raw_path, headers=request.headers.raw)))

    async def next_event() -> object:
        while (event := parser.next_event()) is h11.NEED_DATA:
            data = await reader.read(1 << 16)
            if not data and parser.their_state is h11.SEND_RESPONSE:
                raise ConnectionError("the server closed the connection with no answer")
            parser.receive_data(data)
        return event

    async def body() -> AsyncGenerator[bytes, None]:
        while isinstance(event := await next_event(), h11.Data):
            yield bytes(event.data)

    while not isinstance(head := await next_event(), h11.Response):
        pass  # Such as 103 Early Hints. h11 raises an error for anything else.
    content = await stack.enter_async_context(aclosing(body()))
    return httpx.Response(head.status_code, headers=list(head.headers), content=content, request=request)
