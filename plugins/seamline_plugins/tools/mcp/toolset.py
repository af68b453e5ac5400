"""Registers one MCP server's tools and prompts under valid names, and updates them when the server's lists change."""

from __future__ import annotations

import asyncio
import hashlib
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from seamline import Context, Finding, SeamlineError
from seamline._util import logger
from seamline.llm import ToolResult, ToolSpec
from seamline.sessions import Permit, Session
from seamline.text import counted, one_line, to_json
from seamline.tools import Call, ToolError
from seamline_plugins.tools.mcp.config import NeedsLogin, Server, ServerFailure
from seamline_plugins.tools.mcp.prompts import PromptCommand

if TYPE_CHECKING:
    from seamline_plugins.tools.mcp.client import ServerClient
    from seamline_plugins.tools.mcp.listing import ListedTool, Listing
    from seamline_plugins.tools.mcp.login import ServerLogin

MANY_TOOLS = 50
QUIET_SECONDS = 3  # After this long, tell the user which server is slow to start.
MAX_NAME_LENGTH = 64  # Vendors accept a letter, then up to 63 letters, digits, _ or -.
MAX_SERVER_NAME_LENGTH = 32
_HASH_DIGITS = 8


class RemoteTool:
    def __init__(self, toolset: Toolset, listed: ListedTool) -> None:
        self.toolset = toolset
        self.description, self.parameters, self.read_only, self._send = listed

    async def run(self, call: Call) -> ToolResult:
        """Ask for approval, then call the tool. A server's claim that a tool is read-only does not skip approval."""
        arguments = to_json(call.input).decode()
        await call.session.permit(Permit("tool", call.name, "MCP tools need approval", detail=arguments))
        assert self.toolset.client
        try:
            return await self.toolset.client.request(call.session, lambda sdk_client: self._send(sdk_client, call))
        except ServerFailure as error:
            raise ToolError(f'The MCP server "{self.toolset.name}" {error.cause} {error.fix}'.rstrip()) from None


class Toolset:
    def __init__(self, ctx: Context, name: str, prefix: str, server: Server) -> None:
        self.ctx = ctx
        self.name = name
        self.prefix = prefix
        self.server = server
        ctx.secrets.add_settings(server.model_dump())  # The settings may come from a file or an editor.
        self.origin = f"It is a server of the row {ctx.id}."
        self.client: ServerClient | None = None
        self.login: ServerLogin | None = None
        self.tools: dict[str, RemoteTool] = {}
        self.commands: dict[str, PromptCommand] = {}
        self.instructions = ""
        self.filtered = 0  # How many tools `include` and `exclude` leave out.
        self.failure: Finding | None = None

    async def start(self, session: Session) -> None:
        from seamline_plugins.tools.mcp.client import ServerClient

        self.client = ServerClient(self.ctx, self.name, self.server, session, self.update)
        self.client.login = self.login
        await self.connect()

    async def connect(self) -> None:
        """Connect, or record why that failed. After a login, this is called again."""
        assert self.client
        waiting = f'Waiting for the MCP server "{self.name}" to start.'
        notice = asyncio.get_running_loop().call_later(QUIET_SECONDS, logger.info, waiting)
        try:
            await self.client.connect()
            self.failure = None
        except ServerFailure as error:
            text = f'the MCP server "{self.name}" {error.cause}'
            fix = error.fix if isinstance(error, NeedsLogin) else f"{error.fix} {self.origin}".lstrip()
            if self.server.required:
                raise SeamlineError("START", f"{text} {fix}") from None
            self.failure = Finding("problem", text, fix)
            logger.warning("Continuing without its tools, because %s %s", text, error.fix)
        finally:
            notice.cancel()

    async def stop(self) -> None:
        if self.client:
            await self.client.close()
        self.commands = {}
        self.set_tools({})

    def update(self, listing: Listing) -> None:
        assert self.client
        source = self.ctx.tools.prefix + self.prefix.removesuffix("__")
        names = tool_names(listing.prompts, MAX_NAME_LENGTH).items()
        self.commands = {f"{source}:{name}": PromptCommand(self.client, listing.prompts[own]) for own, name in names}
        self.instructions = listing.instructions
        self.set_tools(listing.tools)

    def set_tools(self, listed: dict[str, ListedTool]) -> None:
        wanted = {name: each for name, each in listed.items() if self.server.is_included(name)}
        names = tool_names(wanted, MAX_NAME_LENGTH - len(self.ctx.tools.prefix + self.prefix))
        old = self.tools
        self.tools = {self.prefix + names[name]: RemoteTool(self, each) for name, each in wanted.items()}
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
        text = f"{self.name}: {counted(len(specs), 'tool')}, about {tokens:,} tokens"
        if self.filtered:
            text += f"; {self.filtered} filtered out"
        if self.commands:
            text += f"; {counted(len(self.commands), 'prompt')}: {one_line(' '.join(f'/{n}' for n in self.commands))}"
        fix = f"Choose its tools with {self.ctx.id}.servers.{self.name}.include, by the server's own names."
        if not (specs or self.commands) or len(specs) > MANY_TOOLS:
            return Finding("warning", text, fix)
        return Finding("ok", text)


@asynccontextmanager
async def run_toolsets(toolsets: Collection[Toolset], session: Session) -> AsyncIterator[None]:
    starts = [asyncio.create_task(toolset.start(session)) for toolset in toolsets]
    try:
        await asyncio.gather(*starts)  # Wait for all, so that the first request always has the same tools.
        yield
    finally:
        for start in starts:
            start.cancel()
        await asyncio.gather(*starts, *(toolset.stop() for toolset in toolsets), return_exceptions=True)


def offer_prompts(ctx: Context, toolsets: Callable[[Session | None], Iterable[Toolset]]) -> None:
    ctx.slash.add_source(
        lambda session: {name: run for each in toolsets(session) for name, run in each.commands.items()}
    )


def server_prefixes(servers: Iterable[str]) -> dict[str, str]:
    """Return each server's tool prefix. No prefix starts with another, so the rule `calc__*` means one server."""
    owners: dict[str, str] = {}
    for server in servers:
        sanitized = re.sub("_+", "_", _sanitize(server)).strip("_")
        if not sanitized[:1].isalpha():
            sanitized = f"mcp_{sanitized}".rstrip("_")
        if len(sanitized) > MAX_SERVER_NAME_LENGTH:
            sanitized = _with_hash(sanitized, server, MAX_SERVER_NAME_LENGTH)
        prefix = f"{sanitized}__"
        if prefix in owners:
            message = f'the tools of "{owners[prefix]}" and "{server}" would both be {prefix}*. Rename one server.'
            raise SeamlineError("DUPLICATE_ADAPTER", message)
        owners[prefix] = server
    return {server: prefix for prefix, server in owners.items()}


def tool_names(tools: Iterable[str], max_length: int) -> dict[str, str]:
    """Map each of a server's tool names to a valid, unique name. The same tools always get the same names."""
    sanitized = {tool: _sanitize(tool) for tool in tools}
    uses = Counter(sanitized.values())
    return {
        tool: name
        if len(name) <= max_length and (name == tool or uses[name] == 1)
        else _with_hash(name, tool, max_length)
        for tool, name in sanitized.items()
    }


def _sanitize(name: str) -> str:
    return re.sub("[^A-Za-z0-9_-]", "_", name)


def _with_hash(sanitized: str, original: str, max_length: int) -> str:
    digest = hashlib.sha256(original.encode(errors="replace")).hexdigest()[:_HASH_DIGITS]
    return f"{sanitized[: max(0, max_length - _HASH_DIGITS - 1)].rstrip('_')}_{digest}"
