"""OpenAI's Responses protocol, over server-sent events or a WebSocket. Nothing is stored at the vendor."""

from collections.abc import AsyncGenerator, Sequence
from importlib.util import find_spec
from typing import Literal, get_args

from pydantic import Field

from seamline import Context, PluginConfig, hookimpl, require_extra, wire
from seamline.llm import Capabilities, Chunk, Option, Request, Thinking

inject = ["llm"]


class Route(wire.Route):
    transport: Literal["sse", "websocket", "websocket-cached", "auto"] = Field(
        "sse", description='"auto" is "websocket-cached" if that is available, and otherwise "sse".'
    )


class Config(PluginConfig):
    routes: wire.Routes[Route] = Field({}, description="The servers, by name.")


class OpenAIResponses(wire.HttpAdapter[Route]):
    def offers(self, target: wire.Target) -> Capabilities:
        options = [option for option in get_args(Option) if option != "stop"]
        return Capabilities(images=True, options=options, thinking=get_args(Thinking))

    def prepare(self, request: Request, target: wire.Target) -> wire.Post:
        from seamline_plugins.llm.openai_responses.reply import ReplyReader
        from seamline_plugins.llm.openai_responses.request import request_body

        return wire.Post("/responses", request_body(request, target), ReplyReader())

    def receive(
        self, endpoint: wire.Endpoint, post: wire.Post, target: wire.Target
    ) -> AsyncGenerator[Sequence[Chunk], None]:
        transport = self.routes[target.route].transport
        if transport == "sse" or (transport == "auto" and not find_spec("websockets")):
            return endpoint.events(post)
        from seamline_plugins.llm.openai_responses.websocket import receive

        return receive(endpoint, post, cached=transport != "websocket", may_fall_back=transport == "auto")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    if any(route.transport.startswith("websocket") for route in config.routes.values()):
        require_extra("websocket", "websockets")
    OpenAIResponses(ctx, config.routes).register()
