"""Sends the user to a login page, and receives the redirect that follows the login (RFC 8252)."""

import os
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Empty, Queue
from threading import Thread
from typing import Self
from urllib.parse import parse_qsl

from seamline._util.errors import LlmError
from seamline.text import inert

LOGIN_SECONDS = 600
MAX_ADDRESS_BYTES = 64 << 10
TIMED_OUT = "nobody finished the login in time. Try again."
_PASTE = (
    "If your browser is on another machine, the login ends on a page that does not load. Paste that page's address."
)


def open_in_browser(url: str) -> None:
    import webbrowser

    print(f"To log in, open:\n  {inert(url)}\n{_PASTE}", file=sys.stderr, flush=True)
    if sys.stderr.isatty():
        webbrowser.open(url)


class Browser:
    """The user's browser, for one login. While it is open, it listens on 127.0.0.1 at `port`. A port of 0 is any."""

    def __init__(self, port: int = 0, open_url: Callable[[str], object] = open_in_browser) -> None:
        try:
            self._server = _CallbackServer(port)
        except OSError as error:
            raise LlmError("AUTH", f"cannot listen on port {port}: {error.strerror}. Free that port.") from None
        self.port = self._server.server_port
        self._open_url = open_url

    def __enter__(self) -> Self:
        Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def visit(self, url: str, state: str) -> str:
        """Send the user to `url`. Block until the browser is redirected with this `state`, and return that address."""
        self._server.state = state
        self._open_url(url)
        Thread(target=self._read_pasted_address, daemon=True).start()
        try:
            return self._server.redirects.get(timeout=LOGIN_SECONDS)
        except Empty:
            raise LlmError("AUTH", TIMED_OUT) from None

    def _read_pasted_address(self) -> None:
        """Read without a buffer, since Python cannot exit while a thread holds the lock of `sys.stdin`."""
        with suppress(OSError, ValueError), open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
            with suppress(OSError):  # Only the process's own terminal has a foreground.
                if os.tcgetpgrp(stdin.fileno()) != os.getpgrp():
                    return  # Reading would stop a job that runs in the background.
            while line := stdin.readline(MAX_ADDRESS_BYTES):
                pasted = line.decode("utf-8-sig", "replace").strip().strip("\"'")
                address = f"http://{pasted.removeprefix('http://')}"  # A browser may hide the scheme.
                if self._server.expects(address):
                    self._server.redirects.put(address)
                    return
                if pasted:
                    print("That address is not from this login. Paste all of it.", file=sys.stderr, flush=True)


class _CallbackServer(ThreadingHTTPServer):
    """It uses threads, since a browser may open a connection and send nothing on it."""

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _CallbackHandler)
        self.state = secrets.token_urlsafe()  # No address has this one.
        self.redirects: Queue[str] = Queue()

    def expects(self, address: str) -> bool:
        state = dict(parse_qsl(address.partition("?")[2].partition("#")[0])).get("state", "")
        return secrets.compare_digest(state.encode(), self.state.encode())


class _CallbackHandler(BaseHTTPRequestHandler):
    server: _CallbackServer

    def do_GET(self) -> None:
        address = f"http://127.0.0.1:{self.server.server_port}{self.path}"
        is_ours = self.server.expects(address)
        self.send_response(200 if is_ours else 400)
        self.send_header("content-type", "text/plain")
        self.end_headers()
        self.wfile.write(b"You can go back to the terminal." if is_ours else b"Seamline is not waiting for this login.")
        if is_ours:
            self.server.redirects.put(address)

    def log_message(self, *_: object) -> None:
        """Log nothing, since the request line holds the authorization code."""
