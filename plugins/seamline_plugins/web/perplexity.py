"""Web search with Perplexity's Search API, which returns ranked pages and no written answer."""

from pydantic import Field, SecretStr

from seamline import Context, PluginConfig, hookimpl
from seamline.sessions import Session
from seamline.web import Hit, SearchServer
from seamline.wire import BaseUrl

inject = ["web"]


class Config(PluginConfig):
    base_url: BaseUrl = Field("https://api.perplexity.ai", description="The address of the API, without /search.")
    api_key: SecretStr | None = Field(None, description="Used if PERPLEXITY_API_KEY is not set.")


class Perplexity:
    def __init__(self, server: SearchServer) -> None:
        self.server = server

    async def search(self, session: Session, query: str, limit: int) -> list[Hit]:
        body = {"query": query, "max_results": limit, "max_tokens_per_page": 256}
        reply = await self.server.ask(session, "/search", body)
        return [Hit(each["url"], each.get("title"), each.get("snippet"), each.get("date")) for each in reply["results"]]


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    server = SearchServer(ctx, "perplexity", config.base_url, api_key=config.api_key, api_key_env="PERPLEXITY_API_KEY")
    ctx.web.register([ctx.id], Perplexity(server))
