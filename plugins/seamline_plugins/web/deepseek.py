"""Web search with DeepSeek. It has no search API, so this asks a DeepSeek model to use the server's search tool."""

from dataclasses import replace
from typing import Any

from pydantic import Field, SecretStr

from seamline import Context, PluginConfig, SeamlineError, hookimpl
from seamline.llm import Llm, Usage
from seamline.sessions import Session
from seamline.text import one_line
from seamline.web import Hit, SearchServer
from seamline.wire import BaseUrl

inject = ["web", "llm"]

VENDOR = "deepseek"  # The name of the llm route, whose stored key and prices apply here too.


class Config(PluginConfig):
    base_url: BaseUrl = Field("https://api.deepseek.com/anthropic/v1", description="DeepSeek's Messages API.")
    api_key: SecretStr | None = Field(None, description="Used if no other credential is found.")
    model: str = Field("deepseek-flash", description="The model that searches.")


class DeepSeek:
    def __init__(self, server: SearchServer, llm: Llm, model: str) -> None:
        self.server = server
        self.llm = llm
        self.model = model

    async def search(self, session: Session, query: str, limit: int) -> list[Hit]:
        body = {
            "model": self.model,
            "max_tokens": 2048,
            "thinking": {"type": "disabled"},
            "tools": [{"type": "web_search_20250305", "name": "web_search", "max_uses": 3}],
            "messages": [{"role": "user", "content": f"Search the web for this, and cite what you find:\n{query}"}],
        }
        reply = await self.server.ask(session, "/messages", body, {"anthropic-version": "2023-06-01"})
        session.log_usage(self._usage_with_cost(reply.get("usage") or {}), "web search")
        return _parse_hits(reply["content"])

    def _usage_with_cost(self, counts: dict[str, Any]) -> Usage:
        names = "input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"
        usage = Usage(*(int(counts.get(name) or 0) for name in names))
        prices = self.llm.model(VENDOR, self.model).cost if VENDOR in self.llm.routes else None
        return replace(usage, cost=prices.of(usage) if prices else None)


def _parse_hits(blocks: list[dict[str, Any]]) -> list[Hit]:
    """Return the search tool's results. Ignore the model's own text, which may name pages that were not found."""
    searches = [block.get("content") or [] for block in blocks if block["type"] == "web_search_tool_result"]
    if not searches:
        raise SeamlineError("PROTOCOL", "DeepSeek's model answered without searching. Try other words.")
    items = [item for search in searches for item in (search if isinstance(search, list) else [search])]
    found = [item for item in items if item["type"] == "web_search_result"]
    if items and not found:
        raise SeamlineError("SERVER", f"DeepSeek's search failed: {one_line(str(items[0].get('error_code')))}.")
    quotes = {each.get("url"): each.get("cited_text") for block in blocks for each in block.get("citations") or ()}
    return [
        Hit(each["url"], each.get("title"), each.get("snippet") or quotes.get(each["url"]), each.get("page_age"))
        for each in found
    ]


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    server = SearchServer(
        ctx, VENDOR, config.base_url, api_key=config.api_key, api_key_env="DEEPSEEK_API_KEY", key_header="x-api-key"
    )
    ctx.web.register([ctx.id], DeepSeek(server, ctx.llm, config.model))
