"""One server's tools in the registry, kept in step with the server's own list."""

from __future__ import annotations

import asyncio
import hashlib
import re
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from seamline import Context, Finding, SeamlineError
from seamline._util import logger
from seamline.llm import ToolResult, ToolSpec
from seamline.sessions import Permit, Session
from seamline.text import counted, to_json
from seamline.tools import Call, ToolError
from seamline_plugins.tools.mcp.config import Server, ServerFailure

if TYPE_CHECKING:
    from seamline_plugins.tools.mcp.client import Link
    from seamline_plugins.tools.mcp.listing import Listed

MANY_TOOLS = 50
QUIET_SECONDS = 3  # After this, the user is told what the start waits for.
LONGEST = 64
LONGEST_SERVER = 32
_DIGITS = 8


@dataclass
class RemoteTool:
    description: str
    parameters: dict[str, Any]
    read_only: bool
    send: Callable[[Call], Awaitable[ToolResult]]

    async def run(self, call: Call) -> ToolResult:
        """A server's word that a tool only reads is no reason to skip the approval."""
        arguments = to_json(call.input).decode()
        await call.session.permit(Permit("tool", call.name, "MCP tools need approval", detail=arguments))
        return await self.send(call)


class Toolset:
    def __init__(self, ctx: Context, name: str, prefix: str, server: Server) -> None:
        self.ctx = ctx
        self.name = name
        self.prefix = prefix
        self.server = server
        ctx.secrets.add_settings(server.model_dump())  # They may come from a file or an editor.
        self.origin = f"It is a server of the row {ctx.id}."
        self.link: Link | None = None
        self.tools: dict[str, RemoteTool] = {}
        self.filtered = 0
        self.failure: Finding | None = None

    async def start(self, session: Session) -> None:
        from seamline_plugins.tools.mcp.client import Link

        self.link = Link(self.name, self.server, self.ctx.subprocess, session, self.offer)
        waiting = f'Waiting for the MCP server "{self.name}" to start.'
        notice = asyncio.get_running_loop().call_later(QUIET_SECONDS, logger.info, waiting)
        try:
            await self.link.connect()
        except ServerFailure as error:
            text = f'the MCP server "{self.name}" {error.what}'
            fix = f"{error.fix} {self.origin}"
            if self.server.required:
                raise SeamlineError("START", f"{text} {fix}") from None
            self.failure = Finding("problem", text, fix)
            logger.warning("Going on without its tools, since %s %s", text, error.fix)
        finally:
            notice.cancel()

    async def stop(self) -> None:
        if self.link:
            await self.link.close()
        self.offer({})

    def offer(self, listed: dict[str, Listed]) -> None:
        wanted = {name: each for name, each in listed.items() if self.server.offers(name)}
        names = tool_names(wanted, LONGEST - len(self.ctx.tools.prefix + self.prefix))
        old, self.tools = self.tools, {self.prefix + names[name]: self._tool(each) for name, each in wanted.items()}
        self.filtered = len(listed) - len(wanted)
        self.publish(old)

    def publish(self, old: Mapping[str, RemoteTool]) -> None:
        self.ctx.tools.unregister(old)
        for route, tool in self.tools.items():
            self.ctx.tools.register([route], tool)

    def finding(self) -> Finding:
        if self.failure:
            return self.failure
        specs = [ToolSpec(name, tool.description, tool.parameters) for name, tool in self.tools.items()]
        tokens = sum(spec.rough_tokens() for spec in specs)
        text = f"{self.name}: {counted(len(specs), 'tool')}, about {tokens:,} tokens in every request"
        if self.filtered:
            text += f"; {self.filtered} filtered out"
        fix = f"Choose its tools with {self.ctx.id}.servers.{self.name}.include, by the server's own names."
        if not specs or len(specs) > MANY_TOOLS:
            return Finding("warning", text, fix)
        return Finding("ok", text)

    def _tool(self, listed: Listed) -> RemoteTool:
        async def send(call: Call) -> ToolResult:
            assert self.link
            try:
                return await self.link.use(lambda client: listed.call(client, call))
            except ServerFailure as error:
                raise ToolError(f'The MCP server "{self.name}" {error.what} {error.fix}'.rstrip()) from None

        return RemoteTool(listed.description, listed.parameters, listed.read_only, send)


@asynccontextmanager
async def running(toolsets: Collection[Toolset], session: Session) -> AsyncIterator[None]:
    starts = [asyncio.create_task(toolset.start(session)) for toolset in toolsets]
    try:
        await asyncio.gather(*starts)  # All of them, so that the first request has the same tools every time.
        yield
    finally:
        for start in starts:
            start.cancel()
        await asyncio.gather(*starts, *(toolset.stop() for toolset in toolsets), return_exceptions=True)


def prefixes(servers: Iterable[str]) -> dict[str, str]:
    """None begins with another, so a rule such as `calc__*` means one server."""
    owners: dict[str, str] = {}
    for server in servers:
        plain = re.sub("_+", "_", _plain(server)).strip("_")
        if not plain[:1].isalpha():
            plain = f"mcp_{plain}".rstrip("_")
        if len(plain) > LONGEST_SERVER:
            plain = _alias(plain, server, LONGEST_SERVER)
        prefix = f"{plain}__"
        if prefix in owners:
            message = f'the tools of "{owners[prefix]}" and "{server}" would both be {prefix}*. Rename one server.'
            raise SeamlineError("DUPLICATE_ADAPTER", message)
        owners[prefix] = server
    return {server: prefix for prefix, server in owners.items()}


def tool_names(tools: Iterable[str], room: int) -> dict[str, str]:
    """For each of the server's names, one of at most `room` characters."""
    plain = {tool: _plain(tool) for tool in tools}
    uses = Counter(plain.values())
    return {
        tool: name if len(name) <= room and (name == tool or uses[name] == 1) else _alias(name, tool, room)
        for tool, name in plain.items()
    }


def _plain(name: str) -> str:
    return re.sub("[^A-Za-z0-9_-]", "_", name)


def _alias(plain: str, original: str, room: int) -> str:
    digest = hashlib.sha256(original.encode(errors="replace")).hexdigest()[:_DIGITS]
    return f"{plain[: max(0, room - _DIGITS - 1)].rstrip('_')}_{digest}"
