"""Keeps a session inside the model's context window, by replacing its older messages with a summary.

Nothing is removed from the log. The summary is one more event, which names the events that it replaces.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Literal

from pydantic import Field

from seamline import Context, PluginConfig, Power, SeamlineError, hookimpl
from seamline._util import logger
from seamline.agent import Step
from seamline.llm import Llm, LlmError, Reply
from seamline_plugins._shared.window import drop_last_reply, known_window, latest_window_event
from seamline_plugins.agent.compaction.estimate import ContextEstimate

inject = ["agent", "llm"]

Outcome = Literal["shortened", "no gain", "failed"]
MAX_FUTILE_SUMMARIES = 2
FULL_SHARE = 0.9  # An adapter may lower the output limit, and so stop a reply a little before the window's end.
UNKNOWN_WINDOW = 128_000  # A guess. If the server refuses that much, less is sent.


class Config(PluginConfig):
    threshold: float = Field(0.8, gt=0, le=1, description="Compact when the context fills this share of the window.")
    keep: int = Field(20_000, ge=0, description="Tokens of the latest messages to keep, up to a quarter of the window.")
    model: str | None = Field(None, description="The model that writes the summary. By default, the turn's model.")


class _TurnState:
    futile_summaries = 0  # Consecutive summaries that left the context over the threshold.
    has_failed = False


class Compaction:
    def __init__(self, llm: Llm, config: Config) -> None:
        self.llm = llm
        self.config = config

    async def __call__(self, step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        if window := self.window(step):
            await self.make_room(step, window)
        try:
            return self.require_room_for(await next(step), step)
        except LlmError as error:
            if error.code != "CONTEXT_OVERFLOW":
                raise
            # The real window is smaller than this request, whatever the catalog says.
            estimate = ContextEstimate(self.llm, step, window := self.window(step))
            if await self.compact(step, estimate, min(window or estimate.size, estimate.size)) != "shortened":
                raise self.overflow_error(step, error.message) from None
        try:
            return self.require_room_for(await next(step), step)
        except LlmError as error:
            raise self.overflow_error(step, error.message) if error.code == "CONTEXT_OVERFLOW" else error from None

    def window(self, step: Step) -> int | None:
        return known_window(self.llm, step.session.history, step.template)

    def require_room_for(self, reply: Reply, step: Step) -> Reply:
        """Return the reply. If a full window cut the reply off, drop the reply, and raise `CONTEXT_OVERFLOW`."""
        if reply.finish != "length" or not (window := self.window(step)):
            return reply
        limit = step.template.max_tokens or self.llm.model(step.template.route, step.template.model).max_tokens
        if (limit and reply.usage.output >= limit) or reply.usage.total < window * FULL_SHARE:
            return reply
        drop_last_reply(step.session)
        cause = f"the context window of {window:,} tokens was full after {reply.usage.output:,} tokens of the reply."
        logger.warning("The reply does not count: %s", cause)
        raise LlmError("CONTEXT_OVERFLOW", cause)

    async def make_room(self, step: Step, window: int) -> None:
        turn, threshold = step.session.memo((self, step.session.history.turn), _TurnState), self.config.threshold
        estimate = ContextEstimate(self.llm, step, window)
        # The system prompt and the tools may take most of a small window. The messages still get a part of the rest.
        limit = int(max(window * threshold, estimate.fixed + (window - estimate.fixed) * threshold / 2))
        if estimate.size <= limit:
            turn.futile_summaries = 0
            return
        if estimate.fixed >= window or turn.futile_summaries >= MAX_FUTILE_SUMMARIES:
            is_rate_limit = latest_window_event(step.session.history).get("source") == "account"
            room = "the account's rate limit" if is_rate_limit else "a window"
            raise self.overflow_error(step, f"no summary can make room in {room} of {window:,} tokens.")
        if not turn.has_failed:  # After a failed summary, send the request anyway, since it may fit.
            outcome = await self.compact(step, estimate, window, limit)
            turn.has_failed = outcome == "failed"
            is_still_full = estimate.fixed + estimate.tokens(step.session.history.messages) > limit
            turn.futile_summaries = turn.futile_summaries + 1 if outcome == "shortened" and is_still_full else 0

    async def compact(self, step: Step, estimate: ContextEstimate, window: int, limit: int = 0) -> Outcome:
        from seamline_plugins.agent.compaction.summary import summarise

        try:
            is_shorter = await summarise(self.llm, step, estimate, window, self.config.keep, self.config.model, limit)
        except SeamlineError as error:
            by = f" by {self.config.model} (compaction.model)" if self.config.model else ""
            logger.warning("No summary was made%s, so the history stays as it is. %s", by, error)
            return "failed"
        return "shortened" if is_shorter else "no gain"

    async def on_demand(self, step: Step, next: Callable[[Step], Awaitable[bool]]) -> bool:
        from seamline_plugins.agent.compaction.summary import summarise

        window = self.window(step) or UNKNOWN_WINDOW
        estimate = ContextEstimate(self.llm, step, window)
        return await summarise(self.llm, step, estimate, window, 0, self.config.model) or await next(step)

    def overflow_error(self, step: Step, cause: str) -> LlmError:
        system = self.llm.estimate_tokens(replace(step.template, tools=()))
        tools = self.llm.estimate_tokens(replace(step.request, system="", messages=()))
        estimate, history = ContextEstimate(self.llm, step), step.session.history
        asked, messages = estimate.raw_tokens(history.asked), estimate.raw_tokens(history.messages)
        return LlmError(
            "CONTEXT_OVERFLOW",
            f"{cause}\n  In tokens, roughly: the system prompt {system:,}, the tools {tools:,}, the latest request "
            f"{asked:,}, other messages {max(0, messages - asked):,}. Shorten the largest, or choose a larger model.",
        )


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    compaction = Compaction(ctx.llm, config)
    ctx.on("agent/step", compaction)
    ctx.on("agent/compact", compaction.on_demand)
    ctx.declare_powers([Power("model", config.model, setting="model", through="llm")] if config.model else [])

    @ctx.warn_if
    def check_model() -> str | None:
        try:
            obstacle = config.model and ctx.llm.obstacle(ctx.llm.resolve(config.model)[0])
        except SeamlineError as error:
            obstacle = error.message
        return f'its model "{config.model}" cannot write summaries yet: {obstacle}' if obstacle else None
