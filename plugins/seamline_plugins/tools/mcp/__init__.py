"""Offers the tools and prompts of MCP servers. Needs the `mcp` extra, which is imported only at start."""

import posixpath
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seamline import Context, Finding, hookimpl, require_extra
from seamline._util.shell_lines import script_files
from seamline.sessions import Session
from seamline_plugins.tools.mcp.config import Config
from seamline_plugins.tools.mcp.instructions import Instructions
from seamline_plugins.tools.mcp.login import offer_logins
from seamline_plugins.tools.mcp.powers import argv_of, mcp_powers
from seamline_plugins.tools.mcp.servers import load_servers
from seamline_plugins.tools.mcp.toolset import Toolset, offer_prompts, run_toolsets, server_prefixes

inject = ["tools", "subprocess", "sessions", "agent", "slash", "user"]


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("mcp", "mcp")
    servers = load_servers(config, ctx)
    for name, each in servers.written.items():
        if name in servers:  # Otherwise a variable is not set, but a review must still see the server's scripts.
            each = each._replace(settings=servers[name].model_dump())
        folder = str(each.settings.get("cwd") or "")
        ctx.add_sources(posixpath.join(folder, script) for script in script_files(shlex.join(argv_of(each))))
    ctx.declare_powers(lambda: mcp_powers(ctx, config, servers))
    toolsets = [Toolset(ctx, name, prefix, servers[name]) for name, prefix in server_prefixes(servers).items()]
    for toolset in toolsets:
        ctx.tools.claim(f"{toolset.prefix}*")
    Instructions.add(ctx, lambda session: toolsets)
    offer_prompts(ctx, lambda session: toolsets)
    ctx.user.mark_as_middleware(listed=False)  # A profile need not have a user.
    offer_logins(ctx, toolsets)
    ctx.warn_if(lambda: None if toolsets else "it has no server. Add one under servers, or set file.")

    @ctx.lifespan
    @asynccontextmanager
    async def connect() -> AsyncIterator[None]:
        # The servers are shared by all sessions, so they run in an unstored session of their own.
        async with ctx.sessions.open(cwd=ctx.cwd, stored=False) as session, run_toolsets(toolsets, session):
            yield

    @ctx.doctor
    async def doctor(session: Session) -> AsyncIterator[Finding]:
        for toolset in toolsets:
            yield toolset.finding()
