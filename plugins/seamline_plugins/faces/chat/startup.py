"""How a chat begins: from the command line, or from the chat before a reload."""

import os

from rich.text import Text

from seamline import Context, Invocation, SeamlineError, __version__
from seamline_plugins.faces.chat.commands import Commands
from seamline_plugins.faces.chat.drawing.rows import ACCENT, NOTICE, QUIET, styled, wrapped
from seamline_plugins.faces.chat.session import Carried, Seat
from seamline_plugins.faces.chat.setup import is_shipped, model_origin
from seamline_plugins.faces.chat.terminal.screen import Screen


async def arrive(ctx: Context, invocation: Invocation, screen: Screen, seat: Seat, commands: Commands) -> list[str]:
    """Open the session. Gives the lines to act on first."""
    if isinstance(invocation.carried, Carried):
        return await _carry_on(invocation.carried, screen, seat)
    resume = await ctx.sessions.latest(ctx.cwd) if invocation.resume_latest else invocation.resume
    is_old = resume is not None or invocation.fork is not None
    await seat.open(resume=resume, fork=invocation.fork, stored=is_old)
    title = Text.assemble(
        ("Seamline", f"bold {ACCENT}"), styled(f" {__version__} · {_homely(seat.session.cwd)}", QUIET)
    )
    screen.out.write(wrapped(title, screen.out.width))
    if is_old:
        await commands.recap()
    lines = [invocation.task] if invocation.task else []
    if obstacle := seat.dialogue.obstacle():
        if not is_old and is_shipped(model_origin(invocation.dump())):
            screen.say("No model is set up yet. Choose one, and it becomes your default.", "")
            return ["/setup", *lines]
        screen.say(f"{obstacle}\n/model chooses another model.", NOTICE)
    return lines


async def _carry_on(carried: Carried, screen: Screen, seat: Seat) -> list[str]:
    screen.say(carried.news)
    screen.editor.give_back(carried.draft)
    try:
        await seat.open(resume=carried.session, stored=carried.session is not None)
    except SeamlineError as error:  # The new config may keep its sessions elsewhere.
        screen.fail(error)
        await seat.open(stored=False)
        screen.say("This is a new session.")
    try:
        if carried.model:
            seat.dialogue.choose_model(carried.model)
        seat.dialogue.choose_thinking(carried.thinking)
    except SeamlineError as error:
        screen.fail(error)
    return carried.lines


def _homely(path: str) -> str:
    home = os.path.expanduser("~")
    return "~" + path.removeprefix(home) if f"{path}/".startswith(f"{home}/") else path
