"""Ends a turn that stalls, goes in circles, or would exceed its budget. The session can be resumed."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import cast

from pydantic import Field, field_validator

from seamline import Context, PluginConfig, SeamlineError, hookimpl
from seamline._util import logger
from seamline.agent import Result, Step, Turn
from seamline.llm import Reply, Request, Usage
from seamline.sessions import Session
from seamline_plugins.agent.limits.repeats import RepeatCounter

inject = ["agent", "llm"]

MIN_REPLY_TOKENS = 16  # Some vendors refuse a lower limit.
SAFE_OUTPUT_LIMIT = 4096  # For a model whose own limit is unknown. Its server may refuse a higher one.

_ADVICE = "Send another message or use --continue, or raise"


class Config(PluginConfig):
    repeats: int = Field(5, ge=0, description="End the turn when a call fails this often with no progress. 0 is off.")
    tokens: int | None = Field(None, ge=1, description="The most input and output tokens that a turn may use.")
    cost: float | None = Field(None, gt=0, description="The most that a turn may cost, in US dollars.")
    seconds: float | None = Field(None, gt=0, description="The longest that a turn may take.")
    stall: float = Field(900, gt=0, description="Seconds that middleware or a prompt section may hold up a turn.")

    @field_validator("repeats")
    @classmethod
    def _refuse_one(cls, repeats: int) -> int:
        if repeats == 1:
            raise ValueError("one call is no repeat. Give 2 or more, or 0 to allow any number")
        return repeats


class _SessionState:
    def __init__(self) -> None:
        self.turn_began = time.monotonic()
        self.is_reply_capped = False
        self.repeats = RepeatCounter()
        # For this session and each subagent: the estimate of its latest prompt, and its total usage when that was sent.
        self.in_flight: dict[Session, tuple[Usage, Usage]] = {}


class Limits:
    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx = ctx
        self.settings = ctx.agent.carry(config, *Config.model_fields)
        self.warned_models: set[str | None] = set()  # Otherwise a batch would warn for each task.

    async def turn(self, turn: Turn, next: Callable[[Turn], Awaitable[Result]]) -> Result:
        session, loop, stall = turn.session, asyncio.get_running_loop(), self.settings(turn.session).stall
        # Only the wall clock can tell how long another process has worked on the turn.
        has_moved = turn.has_begun and session.history.has_asked_model
        seconds_elsewhere = max(0, time.time() - session.history.turn_time / 1000) if has_moved else 0
        session.memo(self, _SessionState).turn_began = time.monotonic() - seconds_elsewhere

        timer = loop.call_later(stall, lambda: check_stall())

        def check_stall() -> None:
            nonlocal timer
            if (left := stall - session.idle_seconds) > 0:
                timer = loop.call_later(left, check_stall)
            else:
                timeout.reschedule(0)

        try:
            async with asyncio.timeout(None) as timeout:
                result = await next(turn)
        except TimeoutError:
            if not timeout.expired():
                raise
            advice = f"Fix its middleware or prompt section, or raise {self.ctx.id}.stall."
            error = SeamlineError("TIMEOUT", f"a plugin held up the turn for {stall:g} s. {advice}")
            return Result.of(session, "", error)
        finally:
            timer.cancel()
            session.lead.memo(self, _SessionState).in_flight.pop(session, None)
        cost, model = self.settings(session).cost, session.history.model
        is_unchecked = cost and result.usage.cost is None and not result.error and session is session.lead
        if is_unchecked and model not in self.warned_models:  # The turn ended before a step could refuse.
            self.warned_models.add(model)
            logger.warning("--max-cost could not apply: %s", _unknown_cost(cost or 0))
        return result

    async def step(self, step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        config, state = self.settings(step.session), step.session.memo(self, _SessionState)
        self._check_spent(step.session.lead.history.turn_usage, config)
        if config.repeats:
            state.repeats.check(step.session, config.repeats)
        state.is_reply_capped = False
        seconds_left = config.seconds and state.turn_began + config.seconds - time.monotonic()
        try:
            async with asyncio.timeout(seconds_left) as timeout:
                reply = await next(step)
        except TimeoutError:
            if not timeout.expired():
                raise
            message = f"the turn has used its {config.seconds:g} s. Raise {self.ctx.id}.seconds."
            raise SeamlineError("BUDGET", message) from None
        if reply.finish == "length" and state.is_reply_capped:
            limits = {"--max-cost": config.cost, f"{self.ctx.id}.tokens": config.tokens}
            names = " or ".join(name for name, limit in limits.items() if limit)
            raise SeamlineError("BUDGET", f"the reply was cut off at the turn's limit. {_ADVICE} {names}.")
        return reply

    def before_sending(self, request: Request) -> Request:
        """Refuse a prompt that the turn cannot afford, and limit a step's reply to the budget that is left."""
        session = cast(Session | None, request.session)
        if not (session and ((config := self.settings(session)).cost or config.tokens) and session.history.turn):
            return request
        lead, prompt = session.lead, self.ctx.llm.estimate_usage(request)
        in_flight = lead.memo(self, _SessionState).in_flight
        spent = lead.history.turn_usage if lead.history.turn_start else Usage(cost=0.0)  # /compact has no turn.
        self._check_spent(spent, config)
        for other, (other_prompt, before) in in_flight.items():
            if other is not session and other.history.usage is before:  # Its reply has not been counted yet.
                spent += replace(other_prompt, cost=other_prompt.cost or 0)
        reply_tokens = self._reply_tokens(request, prompt, spent, config)
        in_flight[session] = prompt, session.history.usage
        capped = self._cap_reply(request, reply_tokens) if request.is_step else request
        session.memo(self, _SessionState).is_reply_capped |= capped is not request
        return capped

    def _check_spent(self, spent: Usage, config: Config) -> None:
        if config.tokens and spent.total >= config.tokens:
            message = f"the turn has used its {config.tokens:,} tokens. Raise {self.ctx.id}.tokens."
            raise SeamlineError("BUDGET", message)
        if config.cost and spent.cost is None:
            raise SeamlineError("BUDGET", _unknown_cost(config.cost))
        if config.cost and (spent.cost or 0) >= config.cost:
            message = f"the turn has cost ${spent.cost:.4f}, and its limit is ${config.cost:g}."
            raise SeamlineError("BUDGET", f"{message} {_ADVICE} --max-cost.")

    def _reply_tokens(self, request: Request, prompt: Usage, spent: Usage, config: Config) -> float:
        """Return how many reply tokens the turn can afford after this prompt. Raise if it cannot afford the prompt."""
        tokens = (config.tokens or math.inf) - spent.total - prompt.total
        if tokens <= 0:
            message = f"the next prompt has about {prompt.total:,} tokens, and the turn has used {spent.total:,}"
            raise SeamlineError("BUDGET", f"{message} of its {config.tokens:,}. Raise {self.ctx.id}.tokens.")
        if not (config.cost and (prices := self.ctx.llm.model(request.route, request.model).cost)):
            return tokens
        if (left := config.cost - (spent.cost or 0) - (prompt.cost or 0)) <= 0:
            message = f"the next prompt may cost ${prompt.cost:.4f}, and the turn has cost ${spent.cost:.4f}"
            raise SeamlineError("BUDGET", f"{message} of its ${config.cost:g}. To continue, raise --max-cost.")
        token_price = prices.of(Usage(prompt.total, 1)) - prices.of(Usage(prompt.total))
        return min(tokens, left / token_price) if token_price else tokens

    def _cap_reply(self, request: Request, tokens: float) -> Request:
        model = self.ctx.llm.model(request.route, request.model)
        usual = request.max_tokens or model.max_tokens or SAFE_OUTPUT_LIMIT
        if tokens >= usual or "max_tokens" not in self.ctx.llm.capabilities(request.route, request.model).options:
            return request
        granularity = 1 << max(0, int(tokens).bit_length() - 3)  # Round, or each step would log a new header.
        budget = model.setting_for(request.thinking) if request.thinking else None
        minimum = MIN_REPLY_TOKENS + (budget if type(budget) is int else 0)  # Leave room for thinking.
        limit = max(int(tokens) // granularity * granularity, minimum)
        return replace(request, max_tokens=limit) if limit < usual else request


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    limits = Limits(ctx, config)
    ctx.on("agent/turn", limits.turn)
    ctx.on("agent/step", limits.step)
    ctx.llm.before_sending(limits.before_sending)


def _unknown_cost(limit: float) -> str:
    problem = f"the cost of this turn is unknown, so it cannot be limited to ${limit:g}"
    cause = "The model has no price, the server gave no usage, or a tool reported none"
    return f"{problem}. {cause}. Fix that, or limit tokens."
