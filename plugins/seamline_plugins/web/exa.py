"""Web search with Exa."""

from pydantic import Field, SecretStr

from seamline import Context, PluginConfig, hookimpl
from seamline.sessions import Session
from seamline.web import Hit, SearchServer
from seamline.wire import BaseUrl

inject = ["web"]


class Config(PluginConfig):
    base_url: BaseUrl = Field("https://api.exa.ai", description="The address of the API, without /search.")
    api_key: SecretStr | None = Field(None, description="Used if EXA_API_KEY is not set.")


class Exa:
    def __init__(self, server: SearchServer) -> None:
        self.server = server

    async def search(self, session: Session, query: str, limit: int) -> list[Hit]:
        body = {"query": query, "type": "auto", "numResults": limit, "contents": {"highlights": {"maxCharacters": 800}}}
        reply = await self.server.ask(session, "/search", body)
        return [
            Hit(each["url"], each.get("title"), " … ".join(each.get("highlights") or ()), each.get("publishedDate"))
            for each in reply["results"]
        ]


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    server = SearchServer(
        ctx, "exa", config.base_url, api_key=config.api_key, api_key_env="EXA_API_KEY", key_header="x-api-key"
    )
    ctx.web.register([ctx.id], Exa(server))
