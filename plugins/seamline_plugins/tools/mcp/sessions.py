"""MCP servers for one session alone, such as those that an editor names. Only then does it need the `mcp` extra."""

from collections.abc import Mapping
from typing import Any

from seamline import Context, Finding, SeamlineError, hookimpl, require_extra
from seamline._util import logger
from seamline.sessions import Session
from seamline_plugins.tools.mcp.config import Server, complaint
from seamline_plugins.tools.mcp.toolset import RemoteTool, Toolset, prefixes, running

inject = ["tools", "subprocess"]


class McpSessions:
    ctx: Context

    async def connect(self, session: Session, servers: Mapping[str, Mapping[str, Any]]) -> list[Finding]:
        """Give a session, once, the tools of `servers` until it closes. Each has the settings of `mcp-client`.

        Those that cannot be used are left out, with a finding each.
        """
        toolsets: dict[str, Toolset] = {}
        problems = []
        for name, settings in servers.items():
            try:
                require_extra("mcp", "mcp")
                prefix = prefixes([*toolsets, name])[name]
                toolsets[name] = _Lent(self.ctx, name, prefix, Server.complete(settings), session, toolsets)
            except (SeamlineError, ValueError) as error:
                text = f'the MCP server "{name}" cannot be used:'
                cause = error.message if isinstance(error, SeamlineError) else complaint(error)
                problems.append(Finding("problem", text, cause))
                logger.warning("Going on without its tools, since %s %s", text, cause)
        await session.resource(self, lambda: running(toolsets.values(), session))
        return problems + [toolset.failure for toolset in toolsets.values() if toolset.failure]


class _Lent(Toolset):
    def __init__(
        self, ctx: Context, name: str, prefix: str, server: Server, session: Session, peers: Mapping[str, Toolset]
    ) -> None:
        super().__init__(ctx, name, prefix, server)
        self.origin = "It was named by the client that opened this session."
        self.session = session
        self.peers = peers

    def publish(self, old: Mapping[str, RemoteTool]) -> None:
        """A loan takes the place of the row's last, so it holds the tools of every server."""
        tools = {name: tool for each in self.peers.values() for name, tool in each.tools.items()}
        self.ctx.tools.lend(self.session, tools)


provides = {"mcp_sessions": McpSessions}


@hookimpl
def apply(ctx: Context) -> None:
    ctx.mcp_sessions.ctx = ctx
