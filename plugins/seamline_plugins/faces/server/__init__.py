"""The face that serves the routes of the `http` seam, behind a token. Needs the `server` extra."""

from collections.abc import AsyncIterator
from pathlib import Path

from pydantic import Field

from seamline import Context, Finding, Invocation, SeamlineError, hookimpl, require_extra
from seamline._util import logger
from seamline.serving import ListenConfig, serve
from seamline.sessions import Session

inject = ["http"]


class Config(ListenConfig):
    port: int = Field(8787, ge=0, le=65535, description="The port to listen on. 0 picks a free port.")
    hosts: list[str] = Field([], description="Extra host names to accept, such as a proxy's name.")
    max_body: int = Field(32 << 20, ge=1, description="The largest request body, in bytes.")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("server", "starlette", "uvicorn")

    @ctx.face
    async def run(invocation: Invocation) -> int:
        if invocation.task or invocation.resume or invocation.resume_latest or invocation.fork or invocation.schema:
            raise SeamlineError("USAGE", "the server takes no task, session or schema. Its clients give it work.")
        if Path(ctx.cwd) in (Path("/"), Path.home().resolve()):
            logger.warning("The workspace is %s, so tools can change every file in it without approval.", ctx.cwd)
        from seamline_plugins.faces.server.app import build_app
        from seamline_plugins.faces.server.security import SecurityMiddleware

        token = config.token_or_new()
        ctx.secrets.add([token])
        app = SecurityMiddleware(build_app(ctx.http, invocation), token, [config.host, *config.hosts], config.max_body)
        with config.listen(ctx.id) as listener:
            # Never print a token that the user set, since the output may go to a service's log.
            query = "" if config.token else f"?token={token}"
            print(f"Seamline is at {config.url(listener)}/{query}", file=invocation.stdout, flush=True)
            await serve(app, listener)
        return 0

    @ctx.doctor
    async def check(session: Session) -> AsyncIterator[Finding]:
        with config.listen(ctx.id) as listener:
            yield Finding("ok", f"it would serve {len(ctx.http.routes)} routes at {config.url(listener)}")
