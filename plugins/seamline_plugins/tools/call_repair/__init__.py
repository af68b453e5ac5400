"""Repairs a tool call whose name or arguments are wrong, but can mean only one thing."""

from collections.abc import Mapping

from seamline import Context, hookimpl
from seamline.llm import ToolCall
from seamline.tools import Tool

inject = ["tools"]


@hookimpl
def apply(ctx: Context) -> None:
    def repair(call: ToolCall, tools: Mapping[str, Tool]) -> ToolCall:
        from seamline_plugins.tools.call_repair.calls import repair_call

        return repair_call(call, tools)

    ctx.tools.add_repair(repair)
