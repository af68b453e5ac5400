"""The face for editors, which speaks the Agent Client Protocol (ACP). Needs the `acp` extra."""

import sys

from seamline import Context, Invocation, SeamlineError, hookimpl, require_extra
from seamline._util import logger
from seamline_plugins.faces.acp_server.middleware import EditorBridge, editor_prompt

inject = ["agent", "sessions", "llm", "tools", "fs", "user", "slash", "mcp_sessions"]


@hookimpl
def apply(ctx: Context) -> None:
    require_extra("acp", "acp")
    bridge = EditorBridge(ctx.fs)
    ctx.user.register(["editor"], bridge)
    ctx.on("tools/call", bridge.track_call)
    ctx.on("fs/write", bridge.record_diff)
    ctx.agent.add_prompt(editor_prompt)

    @ctx.face
    async def run(invocation: Invocation) -> int:
        if invocation.task or invocation.resume or invocation.resume_latest or invocation.fork or invocation.schema:
            raise SeamlineError("USAGE", "the ACP agent takes no task, session or schema. The editor gives it work.")
        if sys.stdin.isatty():
            logger.info("Waiting for an editor on stdin. Add this command to the editor's settings.")
        from seamline_plugins.faces.acp_server.server import serve

        await serve(ctx, bridge.open_sessions, invocation.stdout)
        return 0
