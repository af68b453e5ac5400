"""The terminal chat, which is what `seamline` runs when it has no task."""

import os

from seamline import Context, Invocation, SeamlineError, hookimpl
from seamline.dialogue import INJECT
from seamline_plugins.faces.chat.config import BUILT_IN_COMMANDS, Config

__all__ = ["Config", "apply", "inject"]

inject = [*INJECT, "fs"]


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    def describe_hidden_commands() -> str | None:
        hidden = ", ".join(f"/{name}" for name in ctx.slash.routes if name in BUILT_IN_COMMANDS)
        return f"the built-in {hidden} hides a plugin's command. Rename that command." if hidden else None

    ctx.warn_if(describe_hidden_commands)

    async def run(invocation: Invocation) -> int:
        if invocation.json or invocation.schema is not None:
            raise SeamlineError("USAGE", "--json and --schema are for scripts. Use them with --profile headless.")
        if not (os.isatty(0) and invocation.stdout.isatty()):
            advice = 'In a script or a pipe, give a task to the headless profile: seamline "TASK"'
            raise SeamlineError("USAGE", f"the chat needs a terminal for its input and output. {advice}")
        from seamline_plugins.faces.chat.chat import Chat

        await Chat(ctx, config, invocation).run()
        return 0

    ctx.face(run, ask_trust=True)
