"""The session API: create sessions, send them messages, answer their questions and follow their events."""

from pydantic import Field

from seamline import Context, PluginConfig, hookimpl, require_extra
from seamline.dialogue import INJECT

inject = [*INJECT, "http"]


class Config(PluginConfig):
    idle: float = Field(1800, gt=0, description="Seconds without a turn or a client before a session closes.")
    max_open: int = Field(2000, ge=1, description="The most sessions that can be open at once.")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("server", "starlette")
    from seamline_plugins.http.session_api.routes import add_routes
    from seamline_plugins.http.session_api.sessions import OpenSessions

    open_sessions = OpenSessions(ctx, config.idle, config.max_open)
    ctx.lifespan(open_sessions.running)
    add_routes(ctx, open_sessions)
