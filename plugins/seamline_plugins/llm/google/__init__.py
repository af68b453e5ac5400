"""Google's Gemini protocol. `Google` is public, for providers that reach Gemini through another service."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from urllib.parse import quote

from seamline import Context, hookimpl
from seamline.llm import Capabilities, Chunk, Model, Request
from seamline.wire import Config, Endpoint, HttpAdapter, Post, Route, SchemaRules, Target

__all__ = ["Config", "Google", "apply", "inject"]

inject = ["llm"]


class Google(HttpAdapter[Route]):
    """The adapter for Gemini. Another adapter can delegate `offers`, `schema_rules`, `prepare` and `receive` to it."""

    key_header = "x-goog-api-key"

    def offers(self, target: Target) -> Capabilities:
        return Capabilities(
            images=True,
            audio=True,
            options=("temperature", "top_p", "max_tokens", "stop", "json_mode", "schema"),
            thinking=("off", "minimal", "low", "medium", "high", "xhigh"),
            web_search=target.compat.web_search,
        )

    def schema_rules(self, target: Target) -> SchemaRules:
        return SchemaRules(loops="optional")

    def prepare(self, request: Request, target: Target) -> Post:
        from seamline_plugins.llm.google.reply import ReplyReader
        from seamline_plugins.llm.google.request import request_body

        path = f"/models/{quote(target.id.removeprefix('models/'), safe='@')}:streamGenerateContent?alt=sse"
        return Post(path, request_body(request, target), ReplyReader())

    def receive(self, endpoint: Endpoint, post: Post, target: Target) -> AsyncGenerator[Sequence[Chunk], None]:
        from seamline_plugins.llm.google.reply import read_to_the_end

        return read_to_the_end(endpoint, post, endpoint)

    async def read_listing(self, endpoint: Endpoint) -> Mapping[str, Model]:
        return {
            entry["name"].removeprefix("models/"): Model(
                name=entry.get("displayName"),
                context_window=entry.get("inputTokenLimit") or None,
                max_tokens=entry.get("outputTokenLimit") or None,
            )
            for entry in await endpoint.get_all("/models?pageSize=1000", "models", "nextPageToken", "pageToken")
            if "generateContent" in entry.get("supportedGenerationMethods", ["generateContent"])
        }


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    Google(ctx, config.routes).register()
