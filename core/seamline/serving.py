"""For faces that listen on a port: their settings, and uvicorn under the command's own signal handling."""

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

OPEN_FILES = 65_536
SHORTEST_TOKEN = 8


def _token(token: SecretStr) -> SecretStr:
    text = token.get_secret_value().strip()
    if len(text) < SHORTEST_TOKEN or not (text.isascii() and text.isprintable()):
        raise ValueError(f"a token is {SHORTEST_TOKEN} or more ASCII characters. Leave it out to have one made")
    return SecretStr(text)


class ListenConfig(PluginConfig):
    host: str = Field("127.0.0.1", min_length=1, description="The address to listen on.")
    port: int = Field(8765, ge=0, le=65535, description="0 is any that is free.")
    token: Annotated[SecretStr, AfterValidator(_token)] | None = Field(
        None, description="What a client must send as its bearer token. If there is none, one is made."
    )

    def token_or_new(self) -> str:
        return self.token.get_secret_value() if self.token else secrets.token_urlsafe(24)

    def listen(self, row: str) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            message = f"cannot listen on {self.host}:{self.port}: {cause}. Set another {row}.host or port."
            raise SeamlineError("START", message) from None
        # Without this, a small write waits for the last one's acknowledgement. Only later connections inherit it.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return listener

    def url(self, listener: socket.socket) -> str:
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{listener.getsockname()[1]}"


async def serve(app: ASGIApp, listener: socket.socket) -> None:
    """Until it is cancelled. Requests then have a second to end."""
    import uvicorn

    allow_many_files()
    if listener.getsockname()[0] not in LOOPBACK:
        warning = "Other machines can reach it, and it has no TLS. Put a proxy that has in front of it."
        logger.warning(warning)
    server = uvicorn.Server(
        uvicorn.Config(app, ws="none", log_config=None, log_level="critical", timeout_graceful_shutdown=1)
    )
    server.capture_signals = nullcontext  # type: ignore[assignment]  # They reach this as a cancellation.
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.shield(serving)
    finally:
        server.should_exit = True
        await serving


def allow_many_files() -> None:
    """A streaming session has three or four open, and the usual limit is 1,024, or 256 on macOS."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
