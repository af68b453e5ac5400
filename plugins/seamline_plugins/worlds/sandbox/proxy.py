"""An HTTP proxy that runs in the harness. It is the only way out of a sandbox that has a list of hosts."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from urllib.parse import urlsplit

import h11

from seamline._util import logger
from seamline.llm import LlmError
from seamline.sessions import Denied

MAX_CONNECTIONS = 200  # More connections wait. Each takes two of the harness's file descriptors.
REQUEST_SECONDS = 60
HALF_CLOSED_SECONDS = 30  # Once one side has closed, the other side may stay silent for this long.
_FOR_THE_PROXY = b"connection", b"proxy-connection", b"proxy-authorization", b"keep-alive", b"host"

Destination = tuple[str, int]
Connect = Callable[[str, str, int], Awaitable[socket.socket]]  # Takes a scheme, a host and a port.


@asynccontextmanager
async def serving(listeners: Mapping[socket.socket, Destination | None], connect: Connect) -> AsyncIterator[None]:
    """Serve each listener as a proxy, or as a plain tunnel if the listener has a destination."""
    room, tasks = asyncio.Semaphore(MAX_CONNECTIONS), set[asyncio.Task[None]]()

    async def accept(listener: socket.socket, destination: Destination | None) -> None:
        listener.setblocking(False)
        while True:
            await room.acquire()
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # Such as too many open files.
                room.release()
                await asyncio.sleep(0.1)
                continue
            tasks.add(task := asyncio.create_task(_serve(client, destination, connect)))
            for finish in (tasks.discard, lambda _: room.release(), lambda _, client=client: client.close()):
                task.add_done_callback(finish)

    tasks.update(asyncio.create_task(accept(*each)) for each in listeners.items())
    try:
        yield
    finally:
        await asyncio.gather(*(task for task in tasks if task.cancel()), return_exceptions=True)


async def _serve(client: socket.socket, destination: Destination | None, connect: Connect) -> None:
    loop, host, port, reply, first = asyncio.get_running_loop(), "", 0, b"", b""
    try:
        try:
            host, port, reply, first = (*destination, reply, first) if destination else await _read_request(client)
            # A request is never passed to the company's proxy, only tunnelled. A command could otherwise send that
            # proxy a second request, for any host, or make the proxy echo its login.
            server = await connect("https" if reply else "http", host, port)
        except (Denied, LlmError, OSError, ValueError, h11.ProtocolError) as error:
            if not destination:
                await _send_error(client, error, f"{host}:{port}")
            return
        with server:
            await loop.sock_sendall(client, reply)
            await loop.sock_sendall(server, first)
            async with asyncio.timeout(None) as silence, asyncio.TaskGroup() as group:
                group.create_task(_copy(client, server, silence))
                group.create_task(_copy(server, client, silence))
    except (OSError, ExceptionGroup):
        logger.debug("a connection through the proxy broke", exc_info=True)


async def _read_request(client: socket.socket) -> tuple[str, int, bytes, bytes]:
    """Return the host, the port, and the bytes that go first to the client and to the server."""
    parser = h11.Connection(h11.SERVER)
    async with asyncio.timeout(REQUEST_SECONDS):
        while (request := parser.next_event()) is h11.NEED_DATA:
            parser.receive_data(await asyncio.get_running_loop().sock_recv(client, 1 << 16))
    if not isinstance(request, h11.Request):
        raise ValueError("there is no request")
    is_tunnel, rest = request.method == b"CONNECT", parser.trailing_data[0]
    url = urlsplit("//" * is_tunnel + request.target.decode())
    if not url.hostname or not (url.port if is_tunnel else url.scheme == "http"):
        raise ValueError("this proxy takes CONNECT HOST:PORT, or a whole http:// URL")
    if is_tunnel:
        return url.hostname, url.port or 0, b"HTTP/1.1 200 Connection established\r\n\r\n", rest
    # With "close", a client cannot send its next request, which may be for another host, to this server.
    headers = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in _FOR_THE_PROXY]
    headers = [(b"Host", url.netloc.rpartition("@")[2].encode()), *headers, (b"Connection", b"close")]
    path = (url.path or "/") + f"?{url.query}" * (b"?" in request.target)
    lines = [b"%s %s HTTP/%s" % (request.method, path.encode(), request.http_version), *map(b": ".join, headers)]
    return url.hostname, url.port or 80, b"", b"\r\n".join([*lines, b"", rest])


async def _copy(source: socket.socket, target: socket.socket, silence: asyncio.Timeout) -> None:
    loop = asyncio.get_running_loop()
    with suppress(BrokenPipeError):  # A server may answer, and close, before it has read the whole request.
        while data := await loop.sock_recv(source, 1 << 18):
            await loop.sock_sendall(target, data)
            await asyncio.sleep(0)  # Neither call yields while data flows, and a download must not starve the loop.
            if silence.when():
                silence.reschedule(loop.time() + HALF_CLOSED_SECONDS)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
    silence.reschedule(loop.time() + HALF_CLOSED_SECONDS)


async def _send_error(client: socket.socket, error: Exception, target: str) -> None:
    if isinstance(error, Denied):
        status, text = HTTPStatus.FORBIDDEN, error.message
    elif isinstance(error, LlmError):
        status, text = HTTPStatus.BAD_GATEWAY, f"Seamline's proxy: {error.message}"
    elif isinstance(error, OSError):
        cause = error.strerror or "timed out"
        status, text = HTTPStatus.BAD_GATEWAY, f"Seamline's proxy cannot connect to {target}: {cause}."
    else:
        status, text = HTTPStatus.BAD_REQUEST, f"Seamline's proxy cannot read the request: {error}."
    body, loop = f"{text}\n".encode(errors="replace"), asyncio.get_running_loop()
    head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\n"
    await loop.sock_sendall(client, f"{head}Connection: close\r\n\r\n".encode() + body)
    client.shutdown(socket.SHUT_WR)
    async with asyncio.timeout(
        1
    ):  # Closing with an unread request body would reset the connection, and lose the reply.
        while await loop.sock_recv(client, 1 << 16):
            await asyncio.sleep(0)
