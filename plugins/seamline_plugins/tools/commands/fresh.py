from seamline import Context
from seamline.sessions import Session
from seamline_plugins.tools.commands.output import Output
from seamline_plugins.tools.commands.results import check_size, kept_if_cancelled, result, shown


async def run_in_new_shell(ctx: Context, session: Session, command: str, timeout: float) -> str:
    check_size(command)
    await ctx.shell.authorize(session, command)
    with kept_if_cancelled(output := Output()):
        status = await ctx.shell.run(session, command, timeout=timeout, on_output=output.add)
    return result(await shown(ctx.fs, session, output), status, timeout)
