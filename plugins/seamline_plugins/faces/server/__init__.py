"""The face that serves the routes of the `http` seam, behind a token. Needs the `server` extra."""

import socket
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pydantic import Field

from seamline import Context, Finding, Invocation, Power, SeamlineError, hookimpl, require_extra
from seamline._util import logger
from seamline.serving import ListenConfig, serve
from seamline.sessions import Session
from seamline_plugins._shared.listening import listening_powers

if TYPE_CHECKING:
    from starlette.types import ASGIApp

inject = ["http"]

WEB_APP_FILES = ("GET /", "GET /app/{file}")  # Of the rows' routes, only these answer while a project awaits trust.


class Config(ListenConfig):
    port: int = Field(8787, ge=0, le=65535, description="The port to listen on. 0 picks a free port.")
    hosts: list[str] = Field([], description="Extra host names to accept, such as a proxy's name.")
    max_body: int = Field(32 << 20, ge=1, description="The largest request body, in bytes.")


class _Entrance(NamedTuple):
    """The socket and the token, which outlast a reload."""

    listener: socket.socket
    token: str
    config: Config  # The settings that they came from.


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("server", "starlette", "uvicorn")
    ctx.declare_powers(lambda: _powers(config))

    async def run(invocation: Invocation) -> int:
        from seamline_plugins.faces.server.app import build_app

        entrance = _open_entrance(ctx, config, invocation)
        if Path(ctx.cwd) in (Path("/"), Path.home().resolve()):
            logger.warning("The workspace is %s, so tools can change every file in it without approval.", ctx.cwd)
        with entrance.listener:
            app = build_app({route: ctx.http.adapter(route) for route in ctx.http.routes}, invocation)
            await serve(_guard(app, config, entrance, is_ready=True), entrance.listener)
        return 0

    async def ask_trust(invocation: Invocation) -> None:
        if not all(route in ctx.http.routes for route in WEB_APP_FILES):
            return
        from seamline_plugins.faces.server.app import build_app
        from seamline_plugins.faces.server.trust import TrustQuestion

        entrance = _open_entrance(ctx, config, invocation)
        # A server closes its socket when it stops. The original stays open, so no client is refused in between.
        with entrance.listener.dup() as listener:
            question = TrustQuestion(invocation, entrance, listener)
            pages = {route: ctx.http.adapter(route) for route in WEB_APP_FILES}
            app = build_app(pages | question.endpoints(), invocation)
            await question.serve_until_answered(_guard(app, config, entrance, is_ready=False))

    ctx.face(run, ask_trust=ask_trust)

    @ctx.doctor
    async def check(session: Session) -> AsyncIterator[Finding]:
        with config.listen(ctx.id) as listener:
            yield Finding("ok", f"it would serve {len(ctx.http.routes)} routes at {config.url(listener)}")


def _powers(config: Config) -> Iterator[Power]:
    yield from listening_powers(config)
    for index, host in enumerate(config.hosts):
        yield Power("code", f"a server for pages of {host}", setting=("hosts", index))


def _open_entrance(ctx: Context, config: Config, invocation: Invocation) -> _Entrance:
    """Start to listen and print the address, unless the server did so before a reload."""
    if invocation.task or invocation.resume or invocation.resume_latest or invocation.fork or invocation.schema:
        raise SeamlineError("USAGE", "the server takes no task, session or schema. Its clients give it work.")
    if isinstance(entrance := invocation.carried, _Entrance):
        for key in ("host", "port", "token"):
            if getattr(config, key) != getattr(entrance.config, key):
                logger.warning("The project's profile sets %s.%s, which applies from the next start.", ctx.id, key)
    else:
        entrance = _Entrance(config.listen(ctx.id), config.token_or_new(), config)
        # Never print a token that the user set, since the output may go to a service's log.
        query = "" if config.token else f"?token={entrance.token}"
        print(f"Seamline is at {config.url(entrance.listener)}/{query}", file=invocation.stdout, flush=True)
    ctx.secrets.add([entrance.token])
    return entrance


def _guard(app: "ASGIApp", config: Config, entrance: _Entrance, *, is_ready: bool) -> "ASGIApp":
    from seamline_plugins.faces.server.security import SecurityMiddleware

    return SecurityMiddleware(app, entrance.token, [entrance.config.host, *config.hosts], config.max_body, is_ready)
