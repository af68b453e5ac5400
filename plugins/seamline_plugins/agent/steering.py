"""Passes messages sent during a turn to the model at its next step. Without this row, they start the next turn."""

from collections.abc import Awaitable, Callable

from seamline import Context, hookimpl
from seamline.agent import Step
from seamline.dialogue import Dialogue
from seamline.llm import Reply

inject = ["agent"]


@hookimpl
def apply(ctx: Context) -> None:
    ctx.on("agent/step", _steer)


async def _steer(step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
    if dialogue := Dialogue.of(step.session):
        await dialogue.steer()
    return await next(step)
