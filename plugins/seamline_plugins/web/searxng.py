"""Web search with a SearXNG server, which needs no key."""

from collections.abc import AsyncIterator
from urllib.parse import urlencode

from pydantic import Field

from seamline import Context, Finding, PluginConfig, SeamlineError, hookimpl
from seamline.sessions import Session
from seamline.text import one_line
from seamline.web import Hit, SearchServer
from seamline.wire import BaseUrl, without_none

inject = ["web"]


class Config(PluginConfig):
    base_url: BaseUrl = Field("http://localhost:8888", description="The address of the server.")
    language: str | None = Field(None, description="A language, such as de. By default, the server's.")


class Searxng:
    def __init__(self, server: SearchServer, language: str | None) -> None:
        self.server = server
        self.language = language

    async def search(self, session: Session, query: str, limit: int) -> list[Hit]:
        parameters = without_none({"q": query, "format": "json", "language": self.language})
        try:
            reply = await self.server.ask(session, f"/search?{urlencode(parameters)}")
        except SeamlineError as error:
            if "answered 403" not in error.message:
                raise
            advice = "Add json to search.formats in its settings.yml. Most public servers do not allow it."
            raise SeamlineError("AUTH", f"SearXNG refused to answer in JSON (403). {advice}") from None
        if not reply["results"] and (failed := reply.get("unresponsive_engines")):
            causes = one_line(", ".join(f"{engine} ({cause})" for engine, cause in failed))
            raise SeamlineError("SERVER", f"SearXNG found nothing, but these of its engines failed: {causes}.")
        return [
            Hit(each.get("url"), each.get("title"), each.get("content"), each.get("publishedDate"))
            for each in reply["results"]
        ]

    async def doctor(self, session: Session) -> AsyncIterator[Finding]:
        await self.search(session, "searxng", 1)
        yield Finding("ok", "SearXNG answers a search in JSON")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    searxng = Searxng(SearchServer(ctx, "searxng", config.base_url.removesuffix("/search")), config.language)
    ctx.web.register([ctx.id], searxng)
    ctx.doctor(searxng.doctor)
