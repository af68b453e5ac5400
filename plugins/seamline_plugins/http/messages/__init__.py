"""Serves Anthropic's Messages API from any route of the `llm` seam. It only translates, and stores nothing."""

from pydantic import Field

from seamline import Context, PluginConfig, Power, hookimpl, require_extra

inject = ["agent", "http", "llm", "sessions"]


class Config(PluginConfig):
    ping_after: float = Field(15, gt=0, description="Seconds of silence in a stream before a ping is sent.")
    status_wait: float = Field(45, gt=0, description="Seconds to delay a stream's status until the model begins.")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("server", "starlette")
    from seamline_plugins.http.messages.routes import add_routes

    add_routes(ctx, config.ping_after, config.status_wait)
    ctx.declare_powers([Power("code", "a Messages API for every model route")])
