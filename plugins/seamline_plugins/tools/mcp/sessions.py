"""Connects MCP servers for one session, as an editor may request. The `mcp` extra is needed only then."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field

from seamline import Context, Finding, Grants, PluginConfig, Power, SeamlineError, hookimpl, require_extra
from seamline._util import logger
from seamline._util.powers.matching import covers
from seamline.powers import host_of
from seamline.sessions import Session
from seamline_plugins.tools.mcp.config import Server, format_error
from seamline_plugins.tools.mcp.instructions import Instructions
from seamline_plugins.tools.mcp.toolset import RemoteTool, Toolset, offer_prompts, run_toolsets, server_prefixes

inject = ["tools", "subprocess", "agent", "slash", "user"]


class Config(PluginConfig):
    hosts: Annotated[list[str] | None, Grants()] = Field(
        None, description="The hosts that a server's URL may have, such as *.example.com. By default, any."
    )


class McpSessions:
    ctx: Context
    config: Config

    async def connect(self, session: Session, servers: Mapping[str, Mapping[str, Any]]) -> list[Finding]:
        """Offer the tools and prompts of `servers` to a session until it closes. Call this once for a session.

        Each server has the settings of `mcp-client`. Returns a finding for each server that cannot be used.
        """
        toolsets = self._own_toolsets(session)
        problems = []
        for name, settings in servers.items():
            try:
                require_extra("mcp", "mcp")
                prefix = server_prefixes([*toolsets, name])[name]
                self._check_host(server := Server.from_settings(settings))
                toolsets[name] = _SessionToolset(self.ctx, name, prefix, server, session, toolsets)
            except (SeamlineError, ValueError) as error:
                text = f'the MCP server "{name}" cannot be used:'
                cause = error.message if isinstance(error, SeamlineError) else format_error(error)
                problems.append(Finding("problem", text, cause))
                logger.warning("Continuing without its tools, because %s %s", text, cause)
        await session.resource(self, lambda: run_toolsets(toolsets.values(), session))
        return problems + [toolset.failure for toolset in toolsets.values() if toolset.failure]

    def toolsets(self, session: Session | None) -> list[Toolset]:
        """Return the servers of a session. A subagent also has its callers' servers."""
        owners = (session, *session.ancestors) if session else ()
        return [toolset for owner in owners for toolset in self._own_toolsets(owner).values()]

    def _own_toolsets(self, session: Session) -> dict[str, Toolset]:
        return session.memo((self, Toolset), dict)

    def powers(self) -> Iterator[Power]:
        tools = "*__*"
        yield Power("tool", tools, "asks")
        yield Power("code", "any MCP server that an editor names", tools=(), through="subprocess")
        yield from (power._replace(tools=[tools]) for power in self._allowed_hosts())

    def _allowed_hosts(self) -> list[Power]:
        if (hosts := self.config.hosts) is None:
            return [Power("network", setting="hosts")]
        return [Power("network", host.lower(), setting=("hosts", index)) for index, host in enumerate(hosts)]

    def _check_host(self, server: Server) -> None:
        host = host_of(server.url or "")
        if server.url and not any(covers(allowed, Power("network", host)) for allowed in self._allowed_hosts()):
            raise ValueError(f"{self.ctx.id}.hosts does not list {host.removeprefix('http://')}. Add it there")


class _SessionToolset(Toolset):
    def __init__(
        self, ctx: Context, name: str, prefix: str, server: Server, session: Session, peers: Mapping[str, Toolset]
    ) -> None:
        super().__init__(ctx, name, prefix, server)
        self.origin = "It was named by the client that opened this session."
        self.session = session
        self.peers = peers

    def publish(self, old: Mapping[str, RemoteTool]) -> None:
        """Lend the tools of all the session's servers, because `lend` replaces all that this row lent before."""
        tools = {name: tool for each in self.peers.values() for name, tool in each.tools.items()}
        self.ctx.tools.lend(self.session, tools)


provides = {"mcp_sessions": McpSessions}


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    ctx.mcp_sessions.ctx, ctx.mcp_sessions.config = ctx, config
    ctx.declare_powers(ctx.mcp_sessions.powers)
    Instructions.add(ctx, ctx.mcp_sessions.toolsets)
    offer_prompts(ctx, ctx.mcp_sessions.toolsets)
    ctx.user.mark_as_middleware(listed=False)  # A profile need not have a user.
