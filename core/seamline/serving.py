"""Helpers for faces that listen on a port: their settings, and a uvicorn server that leaves signals to Seamline."""

from __future__ import annotations

import asyncio
import os
import resource
import secrets
import socket
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field, SecretStr

from seamline._kernel.plugins import PluginConfig
from seamline._util import logger
from seamline._util.errors import SeamlineError
from seamline.wire import LOOPBACK

if TYPE_CHECKING:
    from starlette.types import ASGIApp

__all__ = ["ListenConfig", "allow_many_files", "serve"]

MAX_OPEN_FILES = 65_536
MIN_TOKEN_LENGTH = 8


def _validate_token(token: SecretStr) -> SecretStr:
    text = token.get_secret_value().strip()
    if len(text) < MIN_TOKEN_LENGTH or not (text.isascii() and text.isprintable()):
        raise ValueError(f"a token is {MIN_TOKEN_LENGTH} or more ASCII characters. Omit it to get a random token")
    return SecretStr(text)


class ListenConfig(PluginConfig):
    """The settings of a face that listens on a port. Subclass this for the face's `Config`."""

    host: str = Field("127.0.0.1", min_length=1, description="The address to listen on.")
    port: int = Field(8765, ge=0, le=65535, description="The port to listen on. 0 picks a free port.")
    token: Annotated[SecretStr, AfterValidator(_validate_token)] | None = Field(
        None, description="The bearer token that clients must send. By default, a random token."
    )

    def token_or_new(self) -> str:
        return self.token.get_secret_value() if self.token else secrets.token_urlsafe(24)

    def listen(self, row: str) -> socket.socket:
        """Open the listening socket, or raise `START`. `row` is the row's id, for the error message."""
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            message = f"cannot listen on {self.host}:{self.port}: {cause}. Set another {row}.host or port."
            raise SeamlineError("START", message) from None
        # Otherwise a small write waits until the previous write is acknowledged. Accepted connections inherit this.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return listener

    def url(self, listener: socket.socket) -> str:
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{listener.getsockname()[1]}"


async def serve(app: ASGIApp, listener: socket.socket) -> None:
    """Serve `app` until cancelled. Running requests then get one second to finish."""
    import uvicorn

    allow_many_files()
    if listener.getsockname()[0] not in LOOPBACK:
        logger.warning("Other machines can reach this server, which has no TLS. Put a proxy with TLS in front of it.")
    server = uvicorn.Server(
        uvicorn.Config(app, ws="none", log_config=None, log_level="critical", timeout_graceful_shutdown=1)
    )
    server.capture_signals = nullcontext  # type: ignore[assignment]  # Signals arrive as a cancellation.
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.shield(serving)
    finally:
        server.should_exit = True
        await serving


def allow_many_files() -> None:
    """Raise the limit on open files from the usual 1,024, or 256 on macOS. A streaming session opens three or four."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
