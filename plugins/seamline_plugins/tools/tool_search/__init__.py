"""Offers a search over the tools of MCP servers, in place of their schemas, once those would crowd out the task.

The request's tools then never change: a search returns definitions as text, and `call_tool` carries the calls. This
module decides when to start. `offer` has the two tools, `ranking` the search, and `texts` what the model reads.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from pydantic import Field

from seamline import Context, PluginConfig, hookimpl
from seamline._util import Json, event_types, logger
from seamline.agent import Step
from seamline.llm import Reply, ToolSpec
from seamline.sessions import Permit, Session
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


class ToolSearch:
    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx = ctx
        self.config = config

    async def step(self, step: Step, next: NextStep) -> Reply:
        searchable = [tool for tool in step.template.tools if self._is_searchable(tool.name)]
        state = step.session.memo(self, _SessionState)
        if not (state.offer or (searchable and await self._start(step, state, searchable))):
            return await next(step)
        assert state.offer
        state.offer.update(await _usable(step.session, state, searchable))
        tools = [*(tool for tool in step.template.tools if not self._is_searchable(tool.name)), *state.offer.specs]
        return await next(replace(step, template=replace(step.template, tools=sorted(tools, key=lambda t: t.name))))

    async def remind(self, step: Step, next: NextStep) -> Reply:
        if offer := step.session.memo(self, _SessionState).offer:
            offer.remind()
        return await next(step)

    def _is_searchable(self, name: str) -> bool:
        is_listed = any(fnmatchcase(name, glob) for glob in self.config.tools)
        return is_listed and not any(fnmatchcase(name, glob) for glob in self.config.keep)

    def _is_crowded(self, step: Step, searchable: Sequence[ToolSpec], others: int) -> bool:
        window = known_window(self.ctx.llm, step.session.history, step.template) or UNKNOWN_WINDOW
        most = min(self.config.max_tokens, max(MIN_TOKENS, window * self.config.share))
        is_over_count = len(searchable) + others > self.config.max_tools
        return bool(searchable) and (is_over_count or sum(tool.rough_tokens() for tool in searchable) > most)

    async def _start(self, step: Step, state: _SessionState, searchable: Sequence[ToolSpec]) -> bool:
        """Start if the tools are too many, or if the session has searched before. Going back would lose the cache."""
        session, others = step.session, len(step.template.tools) - len(searchable)
        observed = session.history.recall(event_types.SESSION_OBSERVED)
        earlier = [e for e in observed if str(e.get("name")).startswith(STARTED) and e.get("format") == FORMAT]

        async def look() -> Json | None:
            if not self._is_crowded(step, searchable, others):
                return None
            from seamline_plugins.tools.tool_search.texts import list_servers

            usable = await _usable(session, state, searchable)
            if not (self._is_crowded(step, usable, others) and await self._can_offer(step, state)):
                return None
            logger.info("The model searches %d tools, since their schemas would crowd out the task.", len(usable))
            return {"servers": list_servers(usable)}

        if earlier:
            started = earlier[-1] if await self._can_offer(step, state) else None
        else:
            started = await observe(session, f"{STARTED}{step.number}", look)
        if started:
            from seamline_plugins.tools.tool_search.offer import Offer

            state.offer = Offer(self.ctx, session, started["servers"])
        return bool(started)

    async def _can_offer(self, step: Step, state: _SessionState) -> bool:
        from seamline_plugins.tools.tool_search.offer import CALL, SEARCH

        for name in (self.ctx.tools.prefix + each for each in (SEARCH, CALL)):
            if any(tool.name == name for tool in self.ctx.tools.specs(step.session)):
                cause = f'another tool is named "{name}". Give the row {self.ctx.id} a prefix'
            elif not await step.session.allows(Permit("tool", name, None)):
                cause = f'a guard denies "{name}". Allow it, or disable the row {self.ctx.id}'
            else:
                continue
            if not state.has_warned:
                logger.warning("Each request has all the tools, and no search, because %s.", cause)
            state.has_warned = True
            return False
        return True


async def _usable(session: Session, state: _SessionState, tools: Sequence[ToolSpec]) -> Sequence[ToolSpec]:
    """Leave out the denied tools. A guard in a later row has not removed them from the request yet."""
    if (tools, session.history.turn) != (state.listed, state.checked_turn):
        state.listed, state.checked_turn = tools, session.history.turn
        state.usable = [tool for tool in tools if await session.allows(Permit("tool", tool.name, None))]
    return state.usable


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    search = ToolSearch(ctx, config)
    ctx.on("agent/step", search.step)
    ctx.declare_powers([])  # A found tool is called under its own name, so the search opens nothing.

    @ctx.lifespan
    @asynccontextmanager
    async def remind_after_compaction() -> AsyncIterator[None]:
        ctx.on("agent/step", search.remind)  # Added at start, it runs after any row's compaction.
        yield
