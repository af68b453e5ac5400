"""OpenAI's Responses protocol, over server-sent events or a WebSocket. Nothing is stored at the vendor."""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from importlib.util import find_spec
from typing import Literal, get_args

from pydantic import Field

from seamline import Context, PluginConfig, hookimpl, require_extra, wire
from seamline._util import logger
from seamline.llm import Capabilities, Chunk, LlmError, Option, Request, Thinking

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
        can_search = target.compat.web_search
        return Capabilities(images=True, options=options, thinking=get_args(Thinking), web_search=can_search)

    def prepare(self, request: Request, target: wire.Target) -> wire.Post:
        from seamline_plugins.llm.openai_responses.reply import ReplyReader
        from seamline_plugins.llm.openai_responses.request import request_body

        return wire.Post("/responses", request_body(request, target), ReplyReader())

    async def receive(
        self, endpoint: wire.Endpoint, post: wire.Post, target: wire.Target
    ) -> AsyncGenerator[Sequence[Chunk], None]:
        """Ask for a summary of the reasoning, until it is refused. OpenAI gives none to an unverified organization."""
        refusing: set[tuple[str, str]] = endpoint.session.memo(__name__, set) if endpoint.session else set()
        while True:
            reasoning, has_begun = post.body.get("reasoning", {}), False
            if "summary" in reasoning and (target.route, target.id) in refusing:
                reasoning = {name: value for name, value in reasoning.items() if name != "summary"}
                post = replace(post, body=post.body | {"reasoning": reasoning})
            try:
                async with aclosing(self._exchange(endpoint, post, target)) as batches:
                    async for batch in batches:
                        has_begun = has_begun or bool(batch)
                        yield batch
                return
            except LlmError as error:
                if has_begun or "summary" not in reasoning or not re.search(r"(?i)reasoning.summar", error.message):
                    raise
            refusing.add((target.route, target.id))
            note = "%s/%s will think unseen, since the server refuses summaries. OpenAI needs a verified organization."
            logger.warning(note, target.route, target.id)

    def _exchange(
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
