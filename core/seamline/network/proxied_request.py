"""Follows one request through a proxy, by httpcore's trace events.

httpcore does not say whether the proxy or the server failed. It also waits for a proxy's answer without the connect
timeout, and leaves the socket open when a SOCKS proxy refuses.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from seamline.network.certificates import tls_context
from seamline.network.errors import ConnectionFailure
from seamline.network.failures import Stage, proxy_refusal
from seamline.network.proxies import Origin, Proxy
from seamline.text import one_line


class ProxiedRequest:
    def __init__(self, proxy: Proxy, request: Any, call_later: Callable[[float, Callable[[], None]], Any]) -> None:
        self.proxy = proxy
        self.stage: Stage = "open"  # A connection that is used again has no earlier stages.
        self.has_timed_out = False
        self._url, self._call_later = request.url, call_later
        self._connect_seconds = request.extensions.get("timeout", {}).get("connect")
        self._has_tunnel = proxy.is_socks or request.url.scheme not in ("http", "ws")
        self._stream: Any = None
        self._timer: Any = None

    def trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith("connect_tcp.started"):
            self.stage = "proxy"
        elif event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._stream = details["return_value"]
        elif event in ("proxy.start_tls.started", "socks.start_tls.started"):
            self._enter("server")
        elif event.endswith("setup_socks5_connection.started"):
            details["auth"] = details["auth"] and _HiddenLogin(details["auth"])
            self._enter("tunnel")
        elif event.endswith("send_request_headers.started"):
            self._enter("tunnel" if details["request"].method == b"CONNECT" else "open")

    async def async_trace(self, event: str, details: dict[str, Any]) -> None:
        self.trace(event, details)
        is_first_request = self._stream and event.endswith("send_request_headers.started")
        if is_first_request and self._connect_seconds and not self._has_tunnel:
            self._timer = asyncio.create_task(self._time_out_if_silent())

    def finish(self) -> Any:
        """Return the stream of a connection that was never completed, for the caller to close."""
        if self._timer:
            self._timer.cancel()
        return self._stream if self.stage != "open" else None

    def refusal_in(self, response: Any) -> ConnectionFailure | None:
        """With no tunnel, the proxy's own error arrives as if it were the server's response."""
        if self._has_tunnel or response.status_code < 400:
            return None
        headers = response.headers
        is_from_proxy = (
            response.status_code == 407
            or "x-squid-error" in headers
            or "error=" in headers.get("proxy-status", "")
            or headers.get("server", "").startswith("tinyproxy")
        )
        answer = one_line(f"{response.status_code} {response.reason_phrase}")
        return proxy_refusal(answer, Origin.of(str(self._url)), self.proxy) if is_from_proxy else None

    def _enter(self, stage: Stage) -> None:
        self.finish()
        self.stage = stage
        if stage == "tunnel" and self._connect_seconds:
            self._timer = self._call_later(self._connect_seconds, self._time_out)

    def _time_out(self) -> None:
        self.stage, self.has_timed_out = "tunnel", True
        with suppress(OSError):
            self._stream.get_extra_info("socket").shutdown(socket.SHUT_RDWR)

    async def _time_out_if_silent(self) -> None:
        """With no tunnel, a silent proxy looks like a slow server. So ask something that the proxy answers itself."""
        await asyncio.sleep(self._connect_seconds / 2)
        tls = tls_context() if self.proxy.scheme == "https" else None
        try:
            async with asyncio.timeout(self._connect_seconds / 2):
                reader, writer = await asyncio.open_connection(self.proxy.host, self.proxy.port, ssl=tls)
                try:
                    writer.write(b"OPTIONS * HTTP/1.0\r\nMax-Forwards: 0\r\n\r\n")
                    await reader.read(1)
                finally:
                    writer.transport.abort()
        except TimeoutError:
            self._time_out()
        except OSError:
            pass  # A refusal is not silence.


class _HiddenLogin(tuple[bytes, bytes]):
    """httpcore writes the login for a SOCKS proxy to its debug log."""

    def __repr__(self) -> str:
        return "<masked>"
