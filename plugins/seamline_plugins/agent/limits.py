"""Ends a turn that repeats a failing call, or that goes over its tokens, cost or time. The session can be resumed."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import islice

from pydantic import Field

from seamline import Context, PluginConfig, SeamlineError, hookimpl
from seamline.agent import Step
from seamline.llm import Message, Reply, ToolResult

inject = ["agent"]


class Config(PluginConfig):
    repeats: int = Field(5, ge=2, description="Steps in a row with the same calls, all failing in the same way.")
    tokens: int | None = Field(None, ge=1, description="Of a turn, in and out. Checked before each request.")
    cost: float | None = Field(None, gt=0, description="Of a turn, in US dollars. Checked before each request.")
    seconds: float | None = Field(None, gt=0, description="Of a turn.")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    settings = ctx.agent.carry(config, *Config.model_fields)

    async def limit(step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        history, config = step.session.history, settings(step.session)
        spent = step.session.lead.history.turn_usage
        if config.tokens and spent.total >= config.tokens:
            raise SeamlineError("BUDGET", f"the turn has used its {config.tokens:,} tokens. Raise {ctx.id}.tokens.")
        if config.cost:
            _check_cost(spent.cost, config.cost)
        failures = list(islice(_failed_steps(history.messages), config.repeats))
        if len(failures) == config.repeats and len(set(failures)) == 1:
            advice = "Give it a hint, in another message or with --continue."
            message = f"the model made the same failing call {config.repeats} times. {advice}"
            raise SeamlineError("REPEATED_CALL", message)
        if not (config.seconds and history.turn_start):
            return await next(step)
        try:
            async with asyncio.timeout(config.seconds - (time.time() - history.turn_time / 1000)) as timeout:
                return await next(step)
        except TimeoutError:
            if not timeout.expired():
                raise
            raise SeamlineError(
                "BUDGET", f"the turn has used its {config.seconds:g} s. Raise {ctx.id}.seconds."
            ) from None

    ctx.on("agent/step", limit)


def _check_cost(spent: float | None, limit: float) -> None:
    if spent is None:
        advice = (
            "The model has no price, the server gave no usage, or a tool reported none. Mend that, or limit tokens."
        )
        raise SeamlineError(
            "BUDGET", f"what this turn has cost is unknown, so it cannot be held to ${limit:g}. {advice}"
        )
    if spent >= limit:
        advice = "Go on with another message or --continue, or raise --max-cost."
        raise SeamlineError("BUDGET", f"the turn has cost ${spent:.4f}, and its limit is ${limit:g}. {advice}")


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
