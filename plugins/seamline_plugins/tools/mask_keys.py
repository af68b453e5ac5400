"""Keeps the credentials that rows know of out of tool results, and so out of requests and logs.

A search may come upon a key in a profile, and `ps` shows the one of --api-key.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from seamline import Context, hookimpl
from seamline.llm import Text, ToolResult
from seamline.tools import Call, ToolError

inject = ["tools"]

EVENT = "tool/masked"
MARK = "<masked credential>"


@hookimpl
def apply(ctx: Context) -> None:
    async def mask(call: Call, next: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        session = call.session.root  # A subagent may pass the mark on to its caller, or get it from there.
        if session.history.recall(EVENT) and MARK in str(call.input) and not ctx.tools.is_read_only(call.name):
            raise ToolError(f"{MARK} stands for a key, which would be lost. Use edit, and leave the key out of it.")
        result = await next(call)
        if ctx.masked(result.text, MARK) == result.text:
            return result
        session.append(EVENT, {"id": call.id})
        content = [Text(ctx.masked(each.text, MARK)) if isinstance(each, Text) else each for each in result.content]
        return replace(result, content=content)

    ctx.on("tools/call", mask)
