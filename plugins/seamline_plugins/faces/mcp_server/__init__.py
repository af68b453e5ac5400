"""Serves every tool of the profile over MCP, under the profile's approval rules. Needs the `mcp` extra."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Literal

from pydantic import Field

from seamline import Context, Finding, Invocation, Power, SeamlineError, hookimpl, require_extra
from seamline.powers import escape_path
from seamline.serving import ListenConfig
from seamline.sessions import Session
from seamline.text import counted
from seamline_plugins._shared.listening import listening_powers

inject = ["tools", "sessions"]


class Config(ListenConfig):
    transport: Literal["stdio", "http"] = Field("stdio", description="`http` serves streamable HTTP at /mcp.")
    workspace: Path | None = Field(None, description="The folder that the tools work in. By default, the current one.")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("mcp", "mcp")

    @ctx.face
    async def run(invocation: Invocation) -> int:
        if invocation.task or invocation.resume or invocation.resume_latest or invocation.fork:
            raise SeamlineError("USAGE", "the MCP server takes no task and no session. Its client calls the tools.")
        workspace = _workspace(ctx, config)
        from seamline_plugins.faces.mcp_server.server import ToolServer, serve_http, serve_stdio

        async with AsyncExitStack() as exits:
            server = ToolServer(ctx, workspace, exits).mcp
            if config.transport == "http":
                await serve_http(server, config, ctx)
            else:
                await serve_stdio(server, invocation.stdout)
        return 0

    @ctx.doctor
    async def check(session: Session) -> AsyncIterator[Finding]:
        if config.transport == "http":
            config.listen(ctx.id).close()
        tools = counted(len(ctx.tools.routes), "tool")
        yield Finding("ok", f"it would serve {tools} over {config.transport}, in {_workspace(ctx, config)}")

    ctx.declare_powers(lambda: _powers(config))


def _powers(config: Config) -> Iterator[Power]:
    if config.transport == "http":
        yield from listening_powers(config, "transport")
    if config.workspace:
        folder = escape_path(config.workspace)
        yield Power("read", folder, setting="workspace", tools=["*"])
        yield Power("write", folder, setting="workspace", tools=["*"])


def _workspace(ctx: Context, config: Config) -> str:
    advice = f"Name the folder to work in: --set {ctx.id}.workspace=FOLDER"
    if config.workspace is None and ctx.cwd in ("/", os.path.realpath(os.path.expanduser("~"))):
        # Desktop clients start their servers there. Tools could then change all of the user's files without approval.
        cause = f"the server was started in {ctx.cwd}, which is too broad for a workspace."
        raise SeamlineError("USAGE", f"{cause} {advice}")
    if not os.path.isdir(workspace := os.path.realpath(config.workspace or ctx.cwd)):
        raise SeamlineError("USAGE", f"the workspace {workspace} is not a folder. {advice}")
    return workspace
