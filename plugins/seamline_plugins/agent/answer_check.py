"""Keeps a reply that is no answer from ending a turn. The model is asked again, and then the turn fails."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from pydantic import Field

from seamline import Context, PluginConfig, SeamlineError, hookimpl
from seamline._util import NO_REPLY, logger
from seamline.agent import Step
from seamline.llm import Reply, Text
from seamline_plugins._shared.notices import Notices
from seamline_plugins._shared.text_calls import is_text_call

inject = ["agent"]

_CONTINUE = "Continue: call a tool, or give the user your answer."
# By fault: what the user reads, and what the model reads.
_MESSAGES = {
    "empty": ("was empty", f"Your reply was empty. {_CONTINUE}"),
    "reasoning": ("had reasoning and no answer", f"Your reply had only reasoning, which is no answer. {_CONTINUE}"),
    "text call": (
        "had a tool call written as text",
        "You wrote a tool call as text, so nothing was run. Make a real tool call. If you only meant to show that "
        "text to the user, answer again with the text in a code block, and say what it is.",
    ),
}


class Config(PluginConfig):
    retries: int = Field(2, ge=0, description="How many times in a row the model is asked again.")


class _Faults:
    count = 0


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    async def check_answer(step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        reply, faults = await next(step), step.session.memo(check_answer, _Faults)
        if not (fault := reply.finish == "stop" and _find_fault(reply, step)):
            faults.count = 0
            return reply
        problem, correction = _MESSAGES[fault]
        faults.count = 1 if step.number == 1 else faults.count + 1
        if faults.count > config.retries:
            advice = "Check that the server is set up for this model's tool calls, or choose another model."
            raise SeamlineError("NO_ANSWER", f"the model's reply {problem}, so the task may be unfinished. {advice}")
        logger.info("The model's reply %s, so the model is asked again.", problem)
        Notices.of(step.session, "answer-check").add("answer", correction)
        return replace(reply, finish="tool-calls")  # This makes the loop take another step.

    ctx.on("agent/step", check_answer)


def _find_fault(reply: Reply, step: Step) -> str | None:
    if reply.message.text.strip() in ("", NO_REPLY):  # A small model may imitate that placeholder.
        return "reasoning" if any(not isinstance(block, Text) for block in reply.message.content) else "empty"
    return "text call" if is_text_call(reply.message.text, step.request) else None
