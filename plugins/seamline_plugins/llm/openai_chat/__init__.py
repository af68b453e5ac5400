"""OpenAI's Chat Completions protocol, which most vendors and local servers speak. Each of them is a route."""

from collections.abc import AsyncIterator
from typing import get_args

from seamline import Context, hookimpl
from seamline.llm import Capabilities, Chunk, Request, Thinking
from seamline_plugins.llm.openai_chat.config import Config, Route

__all__ = ["Config", "apply", "inject"]

inject = ["llm"]


class OpenAIChat:
    def __init__(self, routes: dict[str, Route]) -> None:
        self.routes = routes

    def capabilities(self, route: str, model: str) -> Capabilities:
        return Capabilities(
            images=self.routes[route].model(model).images,
            options=("temperature", "top_p", "max_tokens", "stop"),
            thinking=get_args(Thinking) if self.routes[route].compat.thinking else (),
        )

    async def list_models(self, route: str) -> list[str]:
        return list(self.routes[route].models)

    def stream(self, request: Request) -> AsyncIterator[Chunk]:
        from seamline_plugins.llm.openai_chat.transport import exchange  # Imports httpx, which a dump does not need.

        return exchange(request, self.routes)


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    ctx.llm.register(config.routes, OpenAIChat(config.routes))
    ctx.hide_variables(route.api_key_env for route in config.routes.values() if route.api_key_env)
