"""Keeps the credentials that rows know of out of tool results, and so out of requests and logs.

A search may come upon a key in a profile, and `ps` shows the one of --api-key.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from seamline import Context, hookimpl
from seamline.llm import Text, ToolResult
from seamline.tools import Call, ToolError

EVENT = "tool/masked"
MARK = "<masked credential>"
SHORTEST = 20  # A shorter one is a dummy, such as local servers take, and may well stand in the user's code.


@hookimpl
def apply(ctx: Context) -> None:
    async def mask(call: Call, next: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        if call.session.history.recall(EVENT) and MARK in str(call.input):
            raise ToolError(f"{MARK} stands for a key, which would be lost. Use edit, and leave the key out of it.")
        result = await next(call)
        keys = [key for key in ctx.credentials() if len(key) >= SHORTEST and key in result.text]
        if not keys:
            return result
        call.session.append(EVENT, {"id": call.id})
        content = [Text(_masked(block.text, keys)) if isinstance(block, Text) else block for block in result.content]
        return replace(result, content=content)

    ctx.on("tools/call", mask)


def _masked(text: str, keys: list[str]) -> str:
    for key in sorted(keys, key=len, reverse=True):  # One may hold another.
        text = text.replace(key, MARK)
    return text
