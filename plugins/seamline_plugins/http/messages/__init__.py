"""Serves Anthropic's Messages API from any route of the `llm` seam. It only translates, and stores nothing."""

from collections.abc import Callable
from typing import Any

from pydantic import Field

from seamline import Context, PluginConfig, Power, hookimpl, require_extra

inject = ["agent", "http", "llm", "sessions"]


class NamedModels(dict[str, Callable[[Any], Any]]):
    """`ctx.messages_models`: the model names that other rows answer. Each makes an `Exchange` from a request's body."""


provides = {"messages_models": NamedModels}


class Config(PluginConfig):
    ping_after: float = Field(15, gt=0, description="Seconds of silence in a stream before a ping is sent.")
    status_wait: float = Field(45, gt=0, description="Seconds to delay a stream's status until the model begins.")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("server", "starlette")
    from seamline_plugins.http.messages.routes import add_routes

    add_routes(ctx, ctx.messages_models, config.ping_after, config.status_wait)
    ctx.declare_powers([Power("code", "a Messages API for every model route")])
