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

    async def check_step(self, step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        """No guard sees a search when it runs, so the guards are asked before each step."""
        request, permit = step.template, Permit("tool", self.tool, concern=None)
        if self._has_tool(request) and not (await step.session.allows(permit) and self._can_search(request)):
            step = replace(step, template=self._without_tool(request))
        return await next(step)

    def switch_on(self, request: Request) -> Request:
        if not (request.is_step and self._has_tool(request)):
            return request
        request = self._without_tool(request)  # Middleware may have changed the model since `check_step`.
        return replace(request, web_search=self.options) if self._can_search(request) else request

    def powers(self) -> Iterator[Power]:
        if "domains" not in self.options:
            yield Power("network", Region.PUBLIC, where=_WHERE)
        for index, domain in enumerate(self.options.get("domains", ())):
            for host in domain, f"*.{domain}":
                yield Power("network", host, setting=("domains", index), where=_WHERE)

    def _can_search(self, request: Request) -> bool:
        """Warn once of a model that cannot. A route that only middleware knows is judged when it has been replaced."""
        model = request.route, request.model
        if request.route not in self.ctx.llm.routes or self.ctx.llm.capabilities(*model).web_search:
            return True
        if model not in self.warned:
            self.warned.add(model)
            advice = "For such a model, replace this row with a search provider, such as --patch search-exa."
            logger.warning("%s/%s has no web search of its own, so it works without one. %s", *model, advice)
        return False

    def _has_tool(self, request: Request) -> bool:
        return any(tool.name == self.tool for tool in request.tools)

    def _without_tool(self, request: Request) -> Request:
        return replace(request, tools=[tool for tool in request.tools if tool.name != self.tool])


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    @ctx.tools.tool(read_only=True)
    def web_search(query: str) -> str:
        """Search the web. Only a model whose vendor has a web search can use this."""
        raise ToolError("Only a model's vendor runs this search, so it cannot be called here. Work without it.")

    search = VendorSearch(ctx, config)
    ctx.on("agent/step", search.check_step)
    ctx.llm.before_sending(search.switch_on)
    ctx.declare_powers(search.powers)
