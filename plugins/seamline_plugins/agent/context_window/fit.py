"""Learns the model's real context window, and shortens each tool result that is too long for a small window."""

import sys
from collections.abc import Awaitable, Callable
from dataclasses import replace

from seamline import Context, hookimpl
from seamline.agent import Step
from seamline.llm import Reply, Text, ToolResult
from seamline.tools import Call
from seamline_plugins._shared.result_size import max_result_characters
from seamline_plugins.agent.context_window.tracker import WindowTracker

inject = ["agent", "llm", "tools"]

NOTE_CHARACTERS = 500  # A tool that sizes its own result may add notes to it, and is not shortened again.


def shorten(result: ToolResult, limit: int) -> ToolResult:
    """Leave out the middle of the result's text, since the end often has an error or a tool's own advice."""
    texts = [block.text for block in result.content if isinstance(block, Text)]
    if sum(map(len, texts)) <= limit + NOTE_CHARACTERS:
        return result
    text = "\n".join(texts)
    start, end = limit * 3 // 4, len(text) - limit // 4
    note = (
        f"\n[Characters {start + 1:,} to {end:,} of {len(text):,} were left out, since your context window is small. "
        "To see them, ask for a smaller part.]\n"
    )
    others = (block for block in result.content if not isinstance(block, Text))
    return replace(result, content=(Text(text[:start] + note + text[end:]), *others))


@hookimpl
def apply(ctx: Context) -> None:
    async def learn_window(step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        tracker = WindowTracker.of(ctx.llm, step.session)
        await tracker.before_request(step.template)
        reply = await next(step)
        await tracker.after_reply()
        return reply

    async def fit_result(call: Call, next: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        await WindowTracker.of(ctx.llm, call.session).after_reply()
        return shorten(await next(call), max_result_characters(call.session, sys.maxsize))

    ctx.on("agent/step", learn_window)
    ctx.on("tools/call", fit_result)
