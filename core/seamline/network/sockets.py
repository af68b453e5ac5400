"""Opens a plain TCP connection to a host, through the proxy if there is one, for clients that are not httpx."""

import asyncio
import base64
import re
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

from seamline.network.certificates import tls_context
from seamline.network.errors import ConnectionFailure
from seamline.network.failures import Stage, failure_at, proxy_refusal
from seamline.network.no_proxy import as_address
from seamline.network.proxies import Origin, Proxy, host_and_port, proxy_for
from seamline.text import one_line

CONNECT_SECONDS = 30
SECONDS_BEFORE_NEXT_ADDRESS = 5
MAX_ANSWER_BYTES = 64 << 10
_relays: set[asyncio.Task[None]] = set()  # The loop keeps only a weak reference to a task.


async def open_socket(
    url: str, addresses: Sequence[str] = (), *, seconds: float = CONNECT_SECONDS, if_refused: str = ""
) -> socket.socket:
    """Return a non-blocking socket that leads to the host of `url`, with no TLS yet. Raises `LlmError`.

    With `addresses`, the socket leads to one of those, and neither this machine nor the proxy looks the host up.
    `seconds` is for all of them together. `if_refused` is advice for the error, if the proxy refuses the host.
    """
    origin, failures = Origin.of(url), list[ConnectionFailure]()
    for target, limit in _with_time_limits(addresses or [origin.host], seconds):
        try:
            return await _open(target, origin, proxy_for(url, [target]), limit, if_refused)
        except ConnectionFailure as failure:
            # To repeat a wrong login may lock the account. But a proxy may refuse only IPv6.
            if not (failure.retryable or ":" in target):
                raise
            failures.append(failure)
    raise failures[0]  # The later addresses are often of a kind that this network lacks.


def _with_time_limits(addresses: Sequence[str], seconds: float) -> Iterator[tuple[str, float]]:
    """Yield each address with its share of `seconds`, so that a silent address leaves time for the others."""
    deadline = time.monotonic() + seconds
    for address in addresses[:-1]:
        yield address, min(SECONDS_BEFORE_NEXT_ADDRESS, (deadline - time.monotonic()) / 2)
    yield addresses[-1], deadline - time.monotonic()


async def _open(target: str, origin: Origin, proxy: Proxy | None, seconds: float, if_refused: str) -> socket.socket:
    stage: Stage = "proxy" if proxy else "server"
    try:
        with ExitStack() as on_failure:
            async with asyncio.timeout(seconds):
                host, port = (proxy.host, proxy.port) if proxy else (target, origin.port)
                connection = await _connect(host, port, seconds)
                if proxy and proxy.scheme == "https":
                    connection = await _behind_tls(connection, proxy.host)
                on_failure.enter_context(connection)
                stage, ask = "tunnel", _ask_socks if proxy and proxy.is_socks else _ask_http
                if proxy and (answer := await ask(connection, target, origin.port, proxy.login)):
                    raise proxy_refusal(answer, origin, proxy, if_refused)
            on_failure.pop_all()
            return connection
    except (OSError, ValueError) as error:
        raise failure_at(stage, error, origin, proxy) from error


async def _connect(host: str, port: int, seconds: float) -> socket.socket:
    loop, failures = asyncio.get_running_loop(), list[OSError]()
    found = [] if as_address(host) else await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    for address, limit in _with_time_limits([str(each[0]) for *_, each in found] or [host], seconds):
        try:
            with ExitStack() as on_failure:
                server = on_failure.enter_context(socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET))
                server.setblocking(False)
                server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                async with asyncio.timeout(limit):
                    await loop.sock_connect(server, (address, port))
                on_failure.pop_all()
                return server
        except OSError as error:
            failures.append(error)
    raise failures[0]


async def _ask_http(proxy: socket.socket, host: str, port: int, login: tuple[str, str] | None) -> str | None:
    """Ask for a tunnel, and return the refusal, if any. The body of a refusal is not read: it may quote the login."""
    target = host_and_port(host if host.isascii() else host.encode("idna").decode(), port).encode()
    header = b"Proxy-Authorization: Basic %s\r\n" % base64.b64encode(":".join(login).encode()) if login else b""
    request = b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n" % (target, target, header)
    await asyncio.get_running_loop().sock_sendall(proxy, request)
    head = bytearray()
    while not head.endswith((b"\n\r\n", b"\n\n")) and len(head) < MAX_ANSWER_BYTES:
        head += await _receive(proxy, 1)  # What follows the head is the server's.
    if len(head) >= MAX_ANSWER_BYTES or not (status := re.match(rb"HTTP/1\.[01] +(\d{3}.*)", head)):
        raise ValueError("its answer is not HTTP")
    return None if status[1].startswith(b"2") else one_line(status[1].decode("latin-1"))


async def _ask_socks(proxy: socket.socket, host: str, port: int, login: tuple[str, str] | None) -> str | None:
    from socksio import ProtocolError, socks5

    async def exchange(request: socks5.SOCKS5RequestType | socks5.SOCKS5UsernamePasswordRequest, size: int) -> bytes:
        await asyncio.get_running_loop().sock_sendall(proxy, request.dumps())
        return await _receive(proxy, size)

    free, by_password = socks5.SOCKS5AuthMethod.NO_AUTH_REQUIRED, socks5.SOCKS5AuthMethod.USERNAME_PASSWORD
    try:
        offer = socks5.SOCKS5AuthMethodsRequest([free, by_password] if login else [free])
        method = socks5.SOCKS5AuthReply.loads(await exchange(offer, 2)).method
        if login and method == by_password:
            password = socks5.SOCKS5UsernamePasswordRequest(login[0].encode(), login[1].encode())
            if not socks5.SOCKS5UsernamePasswordReply.loads(await exchange(password, 2)).success:
                return "wrong user or password"
        elif method != free:
            return "no acceptable methods of authentication"
        command = socks5.SOCKS5CommandRequest.from_address(socks5.SOCKS5Command.CONNECT, (host, port))
        _, code, _, address_kind, name_length = await exchange(command, 5)
        if code:
            return socks5.SOCKS5ReplyCode(bytes([code])).name.lower().replace("_", " ")
    except ProtocolError as error:
        raise ValueError("its answer is not SOCKS5") from error
    await _receive(proxy, {1: 3, 4: 15}.get(address_kind, name_length) + 2)  # The rest of an address, and a port.
    return None


async def _receive(source: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := await asyncio.get_running_loop().sock_recv(source, size - len(data))):
            raise ConnectionError("it closed the connection")
        data += more
    return data


async def _behind_tls(proxy: socket.socket, name: str) -> socket.socket:
    """Return a plain socket whose bytes travel over TLS on `proxy`. Closing either end closes both."""
    loop = asyncio.get_running_loop()
    try:
        reader, writer = await asyncio.open_connection(sock=proxy, ssl=tls_context(), server_hostname=name)
    except ConnectionFailure:
        proxy.close()
        raise
    transport, (near, far) = writer.transport, socket.socketpair()
    near.setblocking(False)
    far.setblocking(False)

    async def send() -> None:
        while data := await loop.sock_recv(far, 1 << 18):
            writer.write(data)
            await writer.drain()
        writer.close()

    async def receive() -> None:
        while data := await reader.read(1 << 18):
            await loop.sock_sendall(far, data)
        far.shutdown(socket.SHUT_RDWR)

    async def relay() -> None:
        with suppress(ExceptionGroup):  # The owner of the socket sees that it has closed.
            async with asyncio.TaskGroup() as group:
                group.create_task(send())
                group.create_task(receive())

    _relays.add(task := asyncio.create_task(relay()))
    for finish in (_relays.discard, lambda _: far.close(), lambda _: transport.abort()):
        task.add_done_callback(finish)
    return near
