"""Anthropic's Messages protocol. `Anthropic` is public, for providers that reach Claude through another service."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import get_args
from urllib.parse import urlsplit

from seamline import Context, hookimpl
from seamline.llm import Capabilities, Chunk, Model, Option, Request, Thinking
from seamline.wire import Config, Endpoint, HttpAdapter, Post, Route, SchemaRules, Target

__all__ = ["Anthropic", "Config", "apply", "inject"]

inject = ["llm"]


class Anthropic(HttpAdapter[Route]):
    """The adapter for Messages. Another adapter can delegate `offers`, `schema_rules`, `prepare` and `receive`."""

    key_header = "x-api-key"
    headers = {"anthropic-version": "2023-06-01"}  # Compatible servers know it, and it accepts temperature.

    def offers(self, target: Target) -> Capabilities:
        options = [option for option in get_args(Option) if option != "json_mode"]
        levels = [level for level in get_args(Thinking) if level != "minimal"]
        return Capabilities(images=True, options=options, thinking=levels, web_search=target.compat.web_search)

    def schema_rules(self, target: Target) -> SchemaRules:
        return SchemaRules(plain_names=True, plain_answers=True)

    def prepare(self, request: Request, target: Target) -> Post:
        from seamline_plugins.llm.anthropic.reply import ReplyReader
        from seamline_plugins.llm.anthropic.request import request_body
        from seamline_plugins.llm.anthropic.search import SearchReader

        body, binding = request_body(request, target)
        return Post("/messages", body, (ReplyReader if request.web_search is None else SearchReader)(binding))

    def receive(self, endpoint: Endpoint, post: Post, target: Target) -> AsyncGenerator[Sequence[Chunk], None]:
        from seamline_plugins.llm.anthropic.search import SearchReader, read_through_pauses

        if isinstance(post.reader, SearchReader):
            return read_through_pauses(endpoint, post, post.reader)
        return endpoint.events(post)

    def base_url(self, name: str) -> str:
        """Return the route's URL, ending in /v1. As with Anthropic's SDK, the setting may omit the version."""
        url = urlsplit(super().base_url(name))
        return url._replace(path=url.path.removesuffix("/v1") + "/v1").geturl()

    async def read_listing(self, endpoint: Endpoint) -> Mapping[str, Model]:
        from seamline_plugins.llm.anthropic.reply import listed_models

        return listed_models(await endpoint.get("/models?limit=1000"))


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    Anthropic(ctx, config.routes).register()
