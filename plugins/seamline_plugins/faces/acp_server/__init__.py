"""An agent for editors, over the Agent Client Protocol. Needs the `acp` extra, which is imported only to run."""

import sys

from seamline import Context, Invocation, SeamlineError, hookimpl, require_extra
from seamline._util import logger
from seamline_plugins.faces.acp_server.middleware import Taps, editors_prompt

inject = ["agent", "sessions", "llm", "tools", "fs", "user", "mcp_sessions"]


@hookimpl
def apply(ctx: Context) -> None:
    require_extra("acp", "acp")
    taps = Taps(ctx.fs)
    ctx.user.register(["editor"], taps)
    ctx.on("tools/call", taps.note_call)
    ctx.on("fs/write", taps.note_write)
    ctx.agent.add_prompt(editors_prompt)

    @ctx.face
    async def run(invocation: Invocation) -> int:
        if invocation.task or invocation.resume or invocation.resume_latest or invocation.fork or invocation.schema:
            raise SeamlineError("USAGE", "the ACP agent takes no task, session or schema. The editor gives it work.")
        if sys.stdin.isatty():
            logger.info("This waits for an editor on stdin. Name it in the editor's settings.")
        from seamline_plugins.faces.acp_server.server import serve

        await serve(ctx, taps.threads, invocation.stdout)
        return 0
