"""Makes clients of httpx or httpx2 that choose the proxy for each request, and that explain a failed connection."""

import asyncio
import ssl
import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, Self, TypeVar

from seamline.network.certificates import Bundle, Identity, current_trust, tls_context
from seamline.network.errors import ConnectionFailure
from seamline.network.failures import explain_failure, failure_at
from seamline.network.proxied_request import ProxiedRequest
from seamline.network.proxies import Origin, Proxy, proxy_for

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
    transport = _AsyncTransport if issubclass(kind, library.AsyncClient) else _SyncTransport
    limits = {"limits": options.pop("limits")} if "limits" in options else {}
    return kind(transport=transport(library, direct, bundle, identity, limits), trust_env=False, **options)  # type: ignore[call-arg]


class _Transport:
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

    def explained(self, error: Exception, request: Any, proxied: ProxiedRequest | None) -> Exception:
        """Return the exception to raise: the library's own, caused by a `ConnectionFailure`."""
        library, origin = self.library, Origin.of(str(request.url))
        is_connecting = isinstance(error, library.ConnectError | library.ConnectTimeout)
        stage = proxied.stage if proxied else "server" if is_connecting else "open"
        if isinstance(error, ConnectionFailure):
            failure = error
        elif stage == "open" and not isinstance(error, library.TransportError):
            return error
        else:
            cause = TimeoutError() if proxied and proxied.has_timed_out else error
            failure = failure_at(stage, cause, origin, proxied.proxy if proxied else None, self.bundle)
            failure.__cause__ = error
        kind = type(error) if isinstance(error, library.TransportError) else library.ProxyError
        explained: Exception = kind(failure.message, request=request)
        explained.__cause__ = failure
        return explained


class _AsyncTransport(_Transport):
    transport_class = "AsyncHTTPTransport"

    async def handle_async_request(self, request: Any) -> Any:
        transport, proxy = self.route(request)
        proxied = ProxiedRequest(proxy, request, asyncio.get_running_loop().call_later) if proxy else None
        if proxied:
            request.extensions = {**request.extensions, "trace": proxied.async_trace}
        try:
            response = await transport.handle_async_request(request)
            if proxied and (refusal := proxied.refusal_in(response)):
                await response.aclose()
                raise refusal
            return response
        except Exception as error:
            raise self.explained(error, request, proxied)  # noqa: B904
        finally:
            if proxied and (stream := proxied.finish()):
                await stream.aclose()

    async def aclose(self) -> None:
        while self.routes:
            await self.routes.popitem()[1][0].aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _SyncTransport(_Transport):
    transport_class = "HTTPTransport"

    def handle_request(self, request: Any) -> Any:
        transport, proxy = self.route(request)
        proxied = ProxiedRequest(proxy, request, _start_timer) if proxy else None
        if proxied:
            request.extensions = {**request.extensions, "trace": proxied.trace}
        try:
            response = transport.handle_request(request)
            if proxied and (refusal := proxied.refusal_in(response)):
                response.close()
                raise refusal
            return response
        except Exception as error:
            raise self.explained(error, request, proxied)  # noqa: B904
        finally:
            if proxied and (stream := proxied.finish()):
                stream.close()

    def close(self) -> None:
        while self.routes:
            self.routes.popitem()[1][0].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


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
