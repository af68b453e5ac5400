"""The session API: making sessions, sending them messages, answering their questions and following their events."""

from pydantic import Field

from seamline import Context, PluginConfig, hookimpl, require_extra
from seamline.dialogue import INJECT

inject = [*INJECT, "http"]


class Config(PluginConfig):
    idle: float = Field(1800, gt=0, description="Seconds with no turn and no client, after which a session closes.")
    max_open: int = Field(2000, ge=1, description="Sessions that are open at once.")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("server", "starlette")
    from seamline_plugins.http.session_api.routes import add_routes
    from seamline_plugins.http.session_api.sessions import Hub

    hub = Hub(ctx, config.idle, config.max_open)
    ctx.lifespan(hub.running)
    add_routes(ctx, hub)
