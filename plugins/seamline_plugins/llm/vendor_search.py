"""Lets the model search the web on its vendor's side, and cite the pages that it finds.

The search is registered as a tool, so that deny rules, subagents' lists of tools and policies apply to it. Just before
a request is sent, that tool is replaced by the request's `web_search`.
"""

import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator, Field

from seamline import Context, PluginConfig, Power, hookimpl
from seamline._util import logger
from seamline.agent import Step
from seamline.llm import Reply, Request, SearchOptions
from seamline.powers import Region
from seamline.sessions import Permit
from seamline.tools import ToolError

inject = ["agent", "llm", "tools"]

_WHERE = "through the model's vendor"


def _validate_domain(text: str) -> str:
    if not re.fullmatch(r"([a-z0-9-]+\.)+[a-z0-9-]+", domain := text.strip().lower()):
        raise ValueError("write a bare domain in ASCII, such as python.org. Its subdomains are included")
    return domain


class Config(PluginConfig):
    max_uses: int | None = Field(None, ge=1, description="The most searches in one reply.")
    domains: list[Annotated[str, AfterValidator(_validate_domain)]] | None = Field(
        None, min_length=1, description="The only domains to search, with their subdomains."
    )


class VendorSearch:
    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx = ctx
        self.tool = f"{ctx.tools.prefix}web_search"
        self.options = SearchOptions()
        if config.max_uses:
            self.options["max_uses"] = config.max_uses
        if config.domains:
            self.options["domains"] = config.domains
        self.warned: set[tuple[str, str]] = set()

    async def ask_guards(self, step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        """No guard sees a search when it runs, so the guards are asked before each step."""
        if not await step.session.allows(Permit("tool", self.tool, concern=None)):
            step = replace(step, template=self._without_tool(step.template))
        return await next(step)

    def switch_on(self, request: Request) -> Request:
        if not (request.is_step and any(tool.name == self.tool for tool in request.tools)):
            return request
        request, model = self._without_tool(request), (request.route, request.model)
        if self.ctx.llm.capabilities(*model).web_search:
            return replace(request, web_search=self.options)
        if model not in self.warned:
            self.warned.add(model)
            advice = "For such a model, use a search provider, as with --patch search-exa."
            logger.warning("%s/%s has no web search of its own, so it works without one. %s", *model, advice)
        return request

    def powers(self) -> Iterator[Power]:
        if "domains" not in self.options:
            yield Power("network", Region.PUBLIC, where=_WHERE)
        for index, domain in enumerate(self.options.get("domains", ())):
            for host in domain, f"*.{domain}":
                yield Power("network", host, setting=("domains", index), where=_WHERE)

    def _without_tool(self, request: Request) -> Request:
        return replace(request, tools=[tool for tool in request.tools if tool.name != self.tool])


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    @ctx.tools.tool(read_only=True)
    def web_search(query: str) -> str:
        """Search the web. Only a model whose vendor has a web search can use this."""
        raise ToolError("This model's vendor has no web search. Work without it.")

    search = VendorSearch(ctx, config)
    ctx.on("agent/step", search.ask_guards)
    ctx.llm.before_sending(search.switch_on)
    ctx.declare_powers(search.powers)
