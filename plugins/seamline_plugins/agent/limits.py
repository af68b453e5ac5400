"""Ends a turn that stalls, repeats a failing call, or would go over its tokens, cost or time. It can be resumed."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import cast

from pydantic import Field

from seamline import Context, PluginConfig, SeamlineError, hookimpl
from seamline._util import logger
from seamline.agent import Result, Step, Turn
from seamline.llm import Message, Reply, Request, ToolResult, Usage
from seamline.sessions import Session

inject = ["agent", "llm"]

SHORTEST_REPLY = 16  # Some vendors refuse a lower limit.
SAFE_OUTPUT_LIMIT = 4096  # For a model whose own limit is unknown. Its server may refuse a higher one.

_GO_ON = "Go on with another message or --continue, or raise"


class Config(PluginConfig):
    repeats: int = Field(5, ge=2, description="Steps in a row with the same calls, all failing in the same way.")
    tokens: int | None = Field(None, ge=1, description="Of a turn, in and out. Checked before each request.")
    cost: float | None = Field(None, gt=0, description="Of a turn, in US dollars. Checked before each request.")
    seconds: float | None = Field(None, gt=0, description="Of a turn.")
    stall: float = Field(900, gt=0, description="Seconds in which a turn waits for no model, tool, hook or person.")


class _State:
    """Of one session."""

    def __init__(self) -> None:
        self.began = time.monotonic()  # Its turn.
        self.is_reply_capped = False
        # For it and its subagents: the prompt that is on its way, and the session's usage at that moment.
        self.sent: dict[Session, tuple[Usage, Usage]] = {}


class Limits:
    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx = ctx
        self.settings = ctx.agent.carry(config, *Config.model_fields)
        self.warned_of: set[str | None] = set()  # Models. A batch would repeat the warning for each task.

    async def turn(self, turn: Turn, next: Callable[[Turn], Awaitable[Result]]) -> Result:
        session, loop, stall = turn.session, asyncio.get_running_loop(), self.settings(turn.session).stall
        # Only the wall clock can tell how long another process has worked on it.
        has_moved = turn.has_begun and session.history.has_asked_model
        elsewhere = max(0, time.time() - session.history.turn_time / 1000) if has_moved else 0
        session.memo(self, _State).began = time.monotonic() - elsewhere

        timer = loop.call_later(stall, lambda: watch())

        def watch() -> None:
            nonlocal timer
            if (left := stall - session.idle_seconds) > 0:
                timer = loop.call_later(left, watch)
            else:
                timeout.reschedule(0)

        try:
            async with asyncio.timeout(None) as timeout:
                result = await next(turn)
        except TimeoutError:
            if not timeout.expired():
                raise
            advice = f"Mend its middleware or prompt section, or raise {self.ctx.id}.stall."
            return Result.of(
                session, "", SeamlineError("TIMEOUT", f"a plugin held up the turn for {stall:g} s. {advice}")
            )
        finally:
            timer.cancel()
            session.lead.memo(self, _State).sent.pop(session, None)
        cost, model = self.settings(session).cost, session.history.model
        is_unchecked = cost and result.usage.cost is None and not result.error and session is session.lead
        if is_unchecked and model not in self.warned_of:  # No further step came, which would have been refused.
            self.warned_of.add(model)
            logger.warning("--max-cost could not apply: %s", _unknown_cost(cost or 0))
        return result

    async def step(self, step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        config, state = self.settings(step.session), step.session.memo(self, _State)
        self._check(step.session.lead.history.turn_usage, config)
        failures = list(islice(_failed_steps(step.session.history.messages), config.repeats))
        if len(failures) == config.repeats and len(set(failures)) == 1:
            advice = "Give it a hint, in another message or with --continue."
            message = f"the model made the same failing call {config.repeats} times. {advice}"
            raise SeamlineError("REPEATED_CALL", message)
        state.is_reply_capped = False
        try:
            async with asyncio.timeout(config.seconds and state.began + config.seconds - time.monotonic()) as timeout:
                reply = await next(step)
        except TimeoutError:
            if not timeout.expired():
                raise
            message = f"the turn has used its {config.seconds:g} s. Raise {self.ctx.id}.seconds."
            raise SeamlineError("BUDGET", message) from None
        if reply.finish == "length" and state.is_reply_capped:
            limits = [
                name for name, on in (("--max-cost", config.cost), (f"{self.ctx.id}.tokens", config.tokens)) if on
            ]
            raise SeamlineError("BUDGET", f"the reply was cut off at the turn's limit. {_GO_ON} {' or '.join(limits)}.")
        return reply

    def before_sending(self, request: Request) -> Request:
        """Refuses a prompt that the turn cannot afford, and limits the reply of a step to what is left."""
        session = cast(Session | None, request.session)
        if not (session and ((config := self.settings(session)).cost or config.tokens) and session.history.turn):
            return request
        lead, prompt = session.lead, self.ctx.llm.estimate_usage(request)
        sent = lead.memo(self, _State).sent
        spent = lead.history.turn_usage if lead.history.turn_start else Usage(cost=0.0)  # As for /compact.
        self._check(spent, config)
        for other, (its_prompt, before) in sent.items():
            if other is not session and other.history.usage is before:  # Its reply has not been counted yet.
                spent += replace(its_prompt, cost=its_prompt.cost or 0)
        reply_tokens = self._reply_tokens(request, prompt, spent, config)
        sent[session] = prompt, session.history.usage
        capped = self._capped(request, reply_tokens) if request.is_step else request
        session.memo(self, _State).is_reply_capped |= capped is not request
        return capped

    def _check(self, spent: Usage, config: Config) -> None:
        if config.tokens and spent.total >= config.tokens:
            message = f"the turn has used its {config.tokens:,} tokens. Raise {self.ctx.id}.tokens."
            raise SeamlineError("BUDGET", message)
        if config.cost and spent.cost is None:
            raise SeamlineError("BUDGET", _unknown_cost(config.cost))
        if config.cost and (spent.cost or 0) >= config.cost:
            message = f"the turn has cost ${spent.cost:.4f}, and its limit is ${config.cost:g}."
            raise SeamlineError("BUDGET", f"{message} {_GO_ON} --max-cost.")

    def _reply_tokens(self, request: Request, prompt: Usage, spent: Usage, config: Config) -> float:
        """How long a reply the turn can afford after this prompt. Raises if it cannot afford the prompt."""
        tokens = (config.tokens or math.inf) - spent.total - prompt.total
        if tokens <= 0:
            message = f"the next prompt has about {prompt.total:,} tokens, and the turn has used {spent.total:,}"
            raise SeamlineError("BUDGET", f"{message} of its {config.tokens:,}. Raise {self.ctx.id}.tokens.")
        if not (config.cost and (prices := self.ctx.llm.model(request.route, request.model).cost)):
            return tokens
        if (left := config.cost - (spent.cost or 0) - (prompt.cost or 0)) <= 0:
            message = f"the next prompt may cost ${prompt.cost:.4f}, and the turn has cost ${spent.cost:.4f}"
            raise SeamlineError("BUDGET", f"{message} of its ${config.cost:g}. To go on, raise --max-cost.")
        each = prices.of(Usage(prompt.total, 1)) - prices.of(Usage(prompt.total))
        return min(tokens, left / each) if each else tokens

    def _capped(self, request: Request, tokens: float) -> Request:
        model = self.ctx.llm.model(request.route, request.model)
        usual = request.max_tokens or model.max_tokens or SAFE_OUTPUT_LIMIT
        if tokens >= usual or "max_tokens" not in self.ctx.llm.capabilities(request.route, request.model).options:
            return request
        grain = 1 << max(0, int(tokens).bit_length() - 3)  # Or every step would log its header anew.
        budget = model.setting_for(request.thinking) if request.thinking else None
        least = SHORTEST_REPLY + (budget if type(budget) is int else 0)  # The limit must leave room for that.
        limit = max(int(tokens) // grain * grain, least)
        return replace(request, max_tokens=limit) if limit < usual else request


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    limits = Limits(ctx, config)
    ctx.on("agent/turn", limits.turn)
    ctx.on("agent/step", limits.step)
    ctx.llm.before_sending(limits.before_sending)


def _unknown_cost(limit: float) -> str:
    cause = "The model has no price, the server gave no usage, or a tool reported none"
    return (
        f"what this turn has cost is unknown, so it cannot be held to ${limit:g}. {cause}. Mend that, or limit tokens."
    )


def _failed_steps(messages: Sequence[Message]) -> Iterator[tuple[str, ...]]:
    """The calls and errors of the latest steps, backwards, for as long as every call failed."""
    errors: list[str] = []
    for message in reversed(messages):
        if message.tool_calls:
            yield (*errors, *(call.name + call.arguments for call in message.tool_calls))
            errors = []
        elif any(isinstance(block, ToolResult) and block.is_error for block in message.content):
            errors.append(message.text)
        else:
            return
