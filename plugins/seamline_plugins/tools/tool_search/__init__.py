"""Offers a search over the tools of MCP servers, in place of their schemas, once those would crowd out the task.

The request's tools then never change: a search returns definitions as text, and `call_tool` carries the calls. This
module decides when to start. `offer` has the two tools, `ranking` the search, and `texts` what the model reads.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache, partial, reduce
from typing import TYPE_CHECKING

from pydantic import Field

from seamline import Context, Finding, PluginConfig, SeamlineError, hookimpl
from seamline._util import Json, event_types, logger
from seamline.agent import Step
from seamline.llm import Reply, Request, ToolSpec
from seamline.sessions import Permit, Session
from seamline.text import counted
from seamline_plugins._shared.observations import FORMAT, observe
from seamline_plugins._shared.window import known_window

if TYPE_CHECKING:
    from seamline_plugins.tools.tool_search.offer import Offer

inject = ["agent", "llm", "tools"]

STARTED = "tool-search-at-step-"  # The name of an observation, so that a replay starts the search at the same step.
UNKNOWN_WINDOW = 128_000
MIN_TOKENS = 2_000  # A search and its result cost about as much, so fewer tokens are not worth replacing.

NextStep = Callable[[Step], Awaitable[Reply]]


class Config(PluginConfig):
    share: float = Field(0.1, gt=0, le=1, description="Search once the tools fill this share of the window.")
    max_tokens: int = Field(20_000, ge=0, description="Search once the tools have more tokens, whatever the window.")
    max_tools: int = Field(120, ge=0, description="Search once a request would have more tools. OpenAI takes 128.")
    tools: list[str] = Field(["*__*"], description="Globs of the tools to search. By default, those of MCP servers.")
    keep: list[str] = Field([], description="Globs of the tools that stay in every request.")


class _SessionState:
    offer: "Offer | None" = None
    listed: Sequence[ToolSpec] = ()  # The searchable tools of the latest step,
    usable: Sequence[ToolSpec] = ()  # and those of them that no guard denies.
    checked_turn = 0  # A guard may change its mind, so each turn asks again.
    has_warned = False


@dataclass(frozen=True)
class _SearchingStep(Step):
    """Its `template` keeps every tool, so that middleware can hide some. Only its `request` has the search."""

    folds: Sequence[Callable[[Sequence[ToolSpec]], Sequence[ToolSpec]]] = ()  # One for each row that searches.

    @property
    def request(self) -> Request:
        return super().request._with(tools=reduce(lambda tools, fold: fold(tools), self.folds, self.template.tools))


class ToolSearch:
    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx = ctx
        self.config = config
        self._is_searchable = cache(self._matches_globs)

    async def start_if_crowded(self, step: Step, next: NextStep) -> Reply:
        """Run before the rows that measure the request."""
        state = step.session.memo(self, _SessionState)
        if not state.offer and self._searchable(step.template.tools):
            await self._start(step, state)
        if not state.offer:
            return await next(step)
        folds = (*getattr(step, "folds", ()), partial(self._fold, state.offer))
        fields: Json = vars(step) | {"folds": folds}
        return await next(_SearchingStep(**fields))

    async def update_offer(self, step: Step, next: NextStep) -> Reply:
        """Run after the rows that hide tools or compact the history."""
        state = step.session.memo(self, _SessionState)
        if state.offer:
            state.offer.update(await _usable(step.session, state, self._searchable(step.template.tools)))
            state.offer.remind()
        return await next(step)

    async def doctor(self, session: Session) -> AsyncIterator[Finding]:
        try:
            request = replace(self.ctx.agent.request(session), tools=self.ctx.tools.specs(session))
        except SeamlineError:  # The loop's own check reports a missing model.
            return
        if searched := await self._worth_searching(session, request, _SessionState()):
            yield Finding(
                "ok", f"the model searches {counted(len(searched), 'tool')}, and no request has their schemas"
            )

    def _fold(self, offer: "Offer", tools: Sequence[ToolSpec]) -> Sequence[ToolSpec]:
        """Put the search in the place of the searchable tools, if there are any."""
        others = [tool for tool in tools if not self._is_searchable(tool.name)]
        return tools if len(others) == len(tools) else sorted([*others, *offer.specs], key=lambda tool: tool.name)

    def _searchable(self, tools: Sequence[ToolSpec]) -> list[ToolSpec]:
        return [tool for tool in tools if self._is_searchable(tool.name)]

    def _matches_globs(self, name: str) -> bool:
        is_listed = any(fnmatchcase(name, glob) for glob in self.config.tools)
        return is_listed and not any(fnmatchcase(name, glob) for glob in self.config.keep)

    async def _worth_searching(self, session: Session, request: Request, state: _SessionState) -> Sequence[ToolSpec]:
        """Return the tools to search, or none if their schemas fit or the search cannot be offered."""
        has_route = request.route in self.ctx.llm.routes  # Otherwise only the workers, or middleware, know the route.
        window = (has_route and known_window(self.ctx.llm, session.history, request)) or UNKNOWN_WINDOW
        most = min(self.config.max_tokens, max(MIN_TOKENS, window * self.config.share))
        searchable = self._searchable(request.tools)
        places = self.config.max_tools - (len(request.tools) - len(searchable))

        def are_too_many(tools: Sequence[ToolSpec]) -> bool:
            return bool(tools) and (len(tools) > places or sum(tool.rough_tokens() for tool in tools) > most)

        if are_too_many(searchable) and are_too_many(usable := await _usable(session, state, searchable)):
            return usable if await self._can_offer(session, state) else ()
        return ()

    async def _start(self, step: Step, state: _SessionState) -> None:
        """Start if the tools are too many, or if the session has searched before. Going back would lose the cache."""
        session = step.session
        observed = session.history.recall(event_types.SESSION_OBSERVED)
        earlier = [e for e in observed if str(e.get("name")).startswith(STARTED) and e.get("format") == FORMAT]

        async def look() -> Json | None:
            if not (searched := await self._worth_searching(session, step.template, state)):
                return None
            from seamline_plugins.tools.tool_search.texts import list_servers

            logger.info(
                "The model searches %s, since their schemas would crowd out the task.", counted(len(searched), "tool")
            )
            return {"servers": list_servers(searched)}

        if earlier:
            started = earlier[-1] if await self._can_offer(session, state) else None
        else:
            started = await observe(session, f"{STARTED}{step.number}", look)
        if started:
            from seamline_plugins.tools.tool_search.offer import Offer

            state.offer = Offer(self.ctx, session, started["servers"])

    async def _can_offer(self, session: Session, state: _SessionState) -> bool:
        from seamline_plugins.tools.tool_search.offer import CALL, SEARCH

        for name in (self.ctx.tools.prefix + each for each in (SEARCH, CALL)):
            if any(tool.name == name for tool in self.ctx.tools.specs(session)):
                cause = f'another tool is named "{name}". Give the row {self.ctx.id} a prefix'
            elif not await session.allows(Permit("tool", name, None)):
                cause = f'a guard denies "{name}". Allow it, or disable the row {self.ctx.id}'
            else:
                continue
            if not state.has_warned:
                logger.warning("Each request has all the tools, and no search, because %s.", cause)
            state.has_warned = True
            return False
        return True


async def _usable(session: Session, state: _SessionState, tools: Sequence[ToolSpec]) -> Sequence[ToolSpec]:
    """Leave out the denied tools, which a guard need not have hidden."""
    if (tools, session.history.turn) != (state.listed, state.checked_turn):
        state.listed, state.checked_turn = tools, session.history.turn
        state.usable = [tool for tool in tools if await session.allows(Permit("tool", tool.name, None))]
    return state.usable


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    search = ToolSearch(ctx, config)
    ctx.on("agent/step", search.start_if_crowded)
    ctx.doctor(search.doctor)
    ctx.declare_powers([])  # A found tool is called under its own name, so the search opens nothing.

    @ctx.lifespan
    @asynccontextmanager
    async def update_offer_last() -> AsyncIterator[None]:
        ctx.on("agent/step", search.update_offer)  # Added at start, it runs after the middleware of later rows.
        yield
