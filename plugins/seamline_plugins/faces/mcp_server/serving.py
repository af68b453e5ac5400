"""The tools as an MCP server. All its clients share one session, whose log has every call."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server

from seamline import Context, __version__
from seamline.llm import Image, Text, ToolCall, ToolResult
from seamline.sessions import Session
from seamline.text import to_json, well_formed


@asynccontextmanager
async def server_for(ctx: Context, workspace: str) -> AsyncIterator[Server[Any]]:
    async with AsyncExitStack() as exits:
        served = _Served(ctx, workspace, exits)
        yield Server("seamline", version=__version__, on_list_tools=served.list_tools, on_call_tool=served.call_tool)


class _Served:
    def __init__(self, ctx: Context, workspace: str, exits: AsyncExitStack) -> None:
        self.ctx = ctx
        self.workspace = workspace
        self.exits = exits
        self.numbers = itertools.count(1)
        self.session: Session | None = None
        self.opening = asyncio.Lock()

    async def list_tools(self, request: object, params: object) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=spec.name,
                description=spec.description,
                input_schema={"type": "object"} | spec.parameters,
                annotations=types.ToolAnnotations(read_only_hint=self.ctx.tools.is_read_only(spec.name)),
            )
            for spec in self.ctx.tools.specs()
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(self, request: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        call = ToolCall(f"mcp_{next(self.numbers)}", params.name, to_json(params.arguments or {}).decode())
        async with self.opening:  # On first use, since clients start their servers whether or not they need them.
            self.session = self.session or await self.exits.enter_async_context(
                self.ctx.sessions.open(cwd=self.workspace)
            )
        result = await self._run(self.session, call)
        return types.CallToolResult(content=list(map(_content, result.content)), is_error=bool(result.is_error))

    async def _run(self, session: Session, call: ToolCall) -> ToolResult:
        session.log_call(call)
        await (session.flush() if self.ctx.tools.is_read_only(call.name) else session.sync())
        running = asyncio.create_task(self.ctx.tools.call(session, call))
        try:
            session.log_result(result := await asyncio.shield(running))
        except asyncio.CancelledError:
            # The SDK cancels again at every await, which would cut short the killing of a command.
            running.cancel()
            session.log_interruption(call.id)
            raise
        await session.flush()
        return result


def _content(block: Text | Image) -> types.ContentBlock:
    if isinstance(block, Image):
        return types.ImageContent(data=block.data, mime_type=block.media_type)
    return types.TextContent(text=well_formed(block.text))
