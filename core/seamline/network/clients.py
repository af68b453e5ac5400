"""Makes clients of httpx or httpx2 that choose the proxy for each request, and that explain a failed connection."""

import asyncio
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, Self, TypeVar

from seamline.network.certificates import Bundle, Identity, current_trust, tls_context
from seamline.network.errors import ConnectionFailure
from seamline.network.failures import Stage, explain_failure, failure_at, proxy_refusal
from seamline.network.proxies import Origin, Proxy, proxy_for
from seamline.text import one_line

Client = TypeVar("Client")
_LIBRARIES = {"httpx": "httpcore", "httpx2": "httpcore2"}


def make_client(
    kind: type[Client],
    *,
    direct: bool = False,
    bundle: Bundle | None = None,
    identity: Identity | None = None,
    **options: Any,
) -> Client:
    """Return a `kind`, which is the `AsyncClient` or the `Client` of httpx or httpx2, made with `options`.

    A failed request raises the library's usual exception, whose text names the cause and the fix. `explain_failure`
    turns that exception into an `LlmError`. With `direct`, the client uses no proxy. `bundle` is the name and the
    path of a setting that replaces the trusted certificates, and `identity` is a client certificate.
    """
    if ignored := options.keys() & {"verify", "cert", "http1", "http2", "proxy", "mounts"}:
        raise TypeError(f"make_client sets up the transport itself, so it does not take {', '.join(sorted(ignored))}")
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    library = sys.modules[next(package for package in packages if package in _LIBRARIES)]
    router = AsyncRouter if issubclass(kind, library.AsyncClient) else Router
    limits = {"limits": options.pop("limits")} if "limits" in options else {}
    return kind(transport=router(library, direct, bundle, identity, limits), trust_env=False, **options)  # type: ignore[call-arg]


class _Routes:
    """Keeps one of the library's transports for each origin. Nothing is loaded before a request needs it."""

    transport_class: str

    def __init__(
        self, library: Any, direct: bool, bundle: Bundle | None, identity: Identity | None, options: dict[str, Any]
    ) -> None:
        self.library, self.direct, self.options = library, direct, options
        self.bundle, self.identity = bundle, identity
        self.routes: dict[tuple[str, bytes, int | None], tuple[Any, Proxy | None]] = {}

    def route(self, request: Any) -> tuple[Any, Proxy | None]:
        url = request.url
        if (key := (url.scheme, url.raw_host, url.port)) not in self.routes:
            try:
                proxy = None if self.direct else proxy_for(str(url))
                self.routes.setdefault(key, (self._new_transport(url.scheme, proxy), proxy))
            except (ConnectionFailure, ValueError) as error:
                failure = explain_failure(error, str(url))
                raise self.library.ConnectError(failure.message, request=request) from failure
        return self.routes[key]

    def _new_transport(self, scheme: str, proxy: Proxy | None) -> Any:
        _import_core(_LIBRARIES[self.library.__name__])
        via = proxy and self.library.Proxy(
            proxy.url, auth=proxy.login, ssl_context=tls_context() if proxy.scheme == "https" else None
        )
        verify = current_trust(self.bundle, self.identity).context if scheme in ("https", "wss") else _no_roots()
        # A tunnel whose TLS handshake has failed keeps its place in httpcore's pool for ever.
        limits = {"limits": self.library.Limits(max_connections=None, max_keepalive_connections=20)} if proxy else {}
        return getattr(self.library, self.transport_class)(verify=verify, proxy=via, **limits | self.options)

    def explained(self, error: Exception, request: Any, progress: "_Progress | None") -> Exception:
        """Return the exception to raise: the library's own, caused by a `ConnectionFailure`."""
        library, origin = self.library, Origin.of(str(request.url))
        is_connecting = isinstance(error, library.ConnectError | library.ConnectTimeout)
        stage = progress.stage if progress else "server" if is_connecting else "open"
        if isinstance(error, ConnectionFailure):
            failure = error
        elif stage == "open" and not isinstance(error, library.TransportError):
            return error
        else:
            cause = TimeoutError() if progress and progress.has_timed_out else error
            failure = failure_at(stage, cause, origin, progress.proxy if progress else None, self.bundle)
            failure.__cause__ = error
        kind = type(error) if isinstance(error, library.TransportError) else library.ProxyError
        explained: Exception = kind(failure.message, request=request)
        explained.__cause__ = failure
        return explained


class AsyncRouter(_Routes):
    transport_class = "AsyncHTTPTransport"

    async def handle_async_request(self, request: Any) -> Any:
        transport, proxy = self.route(request)
        progress = _Progress(proxy, request, asyncio.get_running_loop().call_later) if proxy else None
        if progress:
            request.extensions = {**request.extensions, "trace": progress.async_trace}
        try:
            response = await transport.handle_async_request(request)
            if progress and (refusal := progress.refusal_in(response)):
                await response.aclose()
                raise refusal
            return response
        except Exception as error:
            raise self.explained(error, request, progress)  # noqa: B904
        finally:
            if progress and (stream := progress.finish()):
                await stream.aclose()

    async def aclose(self) -> None:
        while self.routes:
            await self.routes.popitem()[1][0].aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class Router(_Routes):
    transport_class = "HTTPTransport"

    def handle_request(self, request: Any) -> Any:
        transport, proxy = self.route(request)
        progress = _Progress(proxy, request, _start_timer) if proxy else None
        if progress:
            request.extensions = {**request.extensions, "trace": progress.trace}
        try:
            response = transport.handle_request(request)
            if progress and (refusal := progress.refusal_in(response)):
                response.close()
                raise refusal
            return response
        except Exception as error:
            raise self.explained(error, request, progress)  # noqa: B904
        finally:
            if progress and (stream := progress.finish()):
                stream.close()

    def close(self) -> None:
        while self.routes:
            self.routes.popitem()[1][0].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Progress:
    """Follows one request through a proxy, by httpcore's trace events.

    httpcore does not say whether the proxy or the server failed. It also waits for a proxy's answer without the
    connect timeout, and leaves the socket open when a SOCKS proxy refuses.
    """

    def __init__(self, proxy: Proxy, request: Any, call_later: Callable[[float, Callable[[], None]], Any]) -> None:
        self.proxy, self.request, self.call_later = proxy, request, call_later
        self.stage: Stage = "open"  # A connection that is used again has no earlier stages.
        self.has_timed_out = False
        self.stream: Any = None
        self.timer: Any = None

    async def async_trace(self, event: str, details: dict[str, Any]) -> None:
        self.trace(event, details)

    def trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith("connect_tcp.started"):
            self.stage = "proxy"
        elif event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self.stream = details["return_value"]
        elif event in ("proxy.start_tls.started", "socks.start_tls.started"):
            self._enter("server")
        elif event.endswith("setup_socks5_connection.started"):
            self._enter("tunnel")
        elif event.endswith("send_request_headers.started"):
            self._enter("tunnel" if details["request"].method == b"CONNECT" else "open")

    def finish(self) -> Any:
        """Return the stream of a connection that was never completed, for the caller to close."""
        if self.timer:
            self.timer.cancel()
        return self.stream if self.stage != "open" else None

    def refusal_in(self, response: Any) -> ConnectionFailure | None:
        """Plain HTTP has no tunnel, so the proxy's own error arrives as if it were the server's response."""
        if self.proxy.is_socks or self.request.url.scheme != "http" or response.status_code < 400:
            return None
        headers = response.headers
        is_from_proxy = (
            response.status_code == 407
            or "x-squid-error" in headers
            or "error=" in headers.get("proxy-status", "")
            or headers.get("server", "").startswith("tinyproxy")
        )
        answer = one_line(f"{response.status_code} {response.reason_phrase}")
        return proxy_refusal(answer, Origin.of(str(self.request.url)), self.proxy) if is_from_proxy else None

    def _enter(self, stage: Stage) -> None:
        self.finish()
        self.stage = stage
        if stage == "tunnel" and (seconds := self.request.extensions.get("timeout", {}).get("connect")):
            self.timer = self.call_later(seconds, self._time_out)

    def _time_out(self) -> None:
        self.has_timed_out = True
        with suppress(OSError):
            self.stream.get_extra_info("socket").shutdown(socket.SHUT_RDWR)


def _start_timer(seconds: float, action: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
    return timer


@cache
def _no_roots() -> ssl.SSLContext:
    """Loading the certificates is slow, so plain HTTP gets a context that trusts nobody."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _import_core(name: str) -> None:
    """Import httpcore, which would import socksio at once. It gets a stand-in that imports socksio on first use."""
    if name in sys.modules or "socksio" in sys.modules:
        return
    stand_in = sys.modules["socksio"] = ModuleType("socksio")
    try:
        import_module(name)
    finally:
        del sys.modules["socksio"]
        vars(stand_in)["__getattr__"] = lambda attribute: getattr(import_module("socksio"), attribute)
