"""Anthropic's Messages API, answered by any route of the `llm` seam. It only translates, and stores nothing."""

from pydantic import Field

from seamline import Context, PluginConfig, hookimpl, require_extra

inject = ["agent", "http", "llm", "sessions"]


class Config(PluginConfig):
    ping_after: float = Field(15, gt=0, description="Seconds of silence in a stream, after which a ping is sent.")
    status_wait: float = Field(
        45, gt=0, description="Seconds that a stream waits for the model to begin, so that a failure has its status."
    )


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("server", "starlette")
    from seamline_plugins.http.messages.routes import add_routes

    add_routes(ctx, config.ping_after, config.status_wait)
