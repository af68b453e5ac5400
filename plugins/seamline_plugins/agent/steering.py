"""Gives the model, at its next step, what the user has sent during the turn. Otherwise that starts the next turn."""

from collections.abc import Awaitable, Callable

from seamline import Context, SeamlineError, hookimpl
from seamline.agent import Step
from seamline.dialogue import Dialogue
from seamline.llm import Reply

inject = ["agent"]


@hookimpl
def apply(ctx: Context) -> None:
    async def steered(step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        while (dialogue := Dialogue.of(step.session)) and dialogue.queue:
            id = min(dialogue.queue)
            try:  # It stays queued meanwhile, so that a cancellation gives it back.
                await ctx.agent.steer(step.session, dialogue.queue[id])
            except SeamlineError:
                dialogue.withdraw(id)
                raise
            dialogue.withdraw(id)
        return await next(step)

    ctx.on("agent/step", steered)
