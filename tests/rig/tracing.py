"""Helpers that run a turn with the `otel` overlay."""

from rig.agent import plugin, scripted

TURN, CHAT = "invoke_agent seamline", "chat m"  # The names of spans.


def with_tools(*functions):
    return plugin(lambda ctx: [ctx.tools.tool(each, read_only=True) for each in functions], "tools")


async def run_traced(*replies, task="go", patch=(), **keywords):
    harness, _ = scripted(*replies, patch=[*patch, "otel"], **keywords)
    async with harness:
        return await harness.run(task)
