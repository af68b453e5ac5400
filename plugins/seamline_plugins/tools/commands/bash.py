"""The bash tool. It asks for a permit, and runs the command through `shell`."""

import asyncio
import zlib
from typing import Annotated

from pydantic import Field

from seamline import Context, hookimpl
from seamline.sessions import Session
from seamline.tools import ToolError
from seamline_plugins.tools.commands.output import Output

inject = ["tools", "shell", "fs"]

MAX_COMMAND_BYTES = 120_000  # Linux limits one argument to 128 KiB.


@hookimpl
def apply(ctx: Context) -> None:
    @ctx.tools.tool
    async def bash(session: Session, command: str, timeout: Annotated[float, Field(gt=0, le=86_400)] = 120) -> str:
        """Run a command in a new shell, in the workspace, with no input. `timeout` is in seconds."""
        if len(command.encode(errors="replace")) > MAX_COMMAND_BYTES:
            raise ToolError(f"The command is over {MAX_COMMAND_BYTES:,} bytes. Write it to a file, and run that.")
        await ctx.shell.authorize(session, command)
        output = Output()
        try:
            status = await ctx.shell.run(session, command, timeout=timeout, on_output=output.add)
        except asyncio.CancelledError as cancelled:
            cancelled.add_note(f"Its output so far:\n{output.text()}")
            raise
        text = output.text(await save(session, output) if output.is_cut else None)
        if status is None:
            raise ToolError(f"{text}\n[Stopped after {timeout:g} s. If it needs longer, raise timeout.]".lstrip("\n"))
        if status:
            ending = f"Exit status {status}" if status > 0 else f"Ended by signal {-status}"
            raise ToolError(f"{text}\n[{ending}.]".lstrip("\n"))
        return text or "[No output.]"

    async def save(session: Session, output: Output) -> str | None:
        try:
            path = f"{await ctx.fs.scratch(session)}/output-{zlib.crc32(output.start):08x}.log"  # The same in a replay.
            await ctx.fs.write(session, path, bytes(output.start))
        except OSError:  # The command has run, and its result matters more than this copy.
            return None
        return path
